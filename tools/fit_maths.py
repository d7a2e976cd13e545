"""Fits the coefficients in relayvm/compiler/maths.py, and prints them.

Each is a weighted least-squares fit at Chebyshev points, reweighted toward the minimax solution.
"""

import math

import numpy as np


def fit(x, y, tolerance, numerator, denominator=0):
    """P and Q, with Q(0) = 1, such that P(x) / Q(x) - y is least in units of `tolerance`."""
    powers = x[:, None] ** np.arange(max(numerator, denominator) + 1)
    system = np.hstack([powers[:, : numerator + 1], -y[:, None] * powers[:, 1 : denominator + 1]])
    scale = np.abs(system).max(axis=0)
    weights, below = np.ones_like(x), np.ones_like(x)
    for _ in range(300):
        row = np.sqrt(weights) / (tolerance * below)
        solution = np.linalg.lstsq(system / scale * row[:, None], y * row, rcond=None)[0] / scale
        p, q = solution[: numerator + 1], np.append(1, solution[numerator + 1 :])
        below = np.polyval(q[::-1], x)
        error = np.abs(np.polyval(p[::-1], x) / below - y) / tolerance
        weights = weights * (error + 1e-3 * error.max())
        weights /= weights.mean()
    return p, q, error.max()


def points(low, high):
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)) / 2


def show(name, p, q, error):
    print(f"# relative error {error:.1e}")
    for suffix, coefficients in [("", p)] if len(q) == 1 else [("_ABOVE", p), ("_BELOW", q)]:
        print(f"_{name}{suffix} = ({', '.join(f'{c:.9g}' for c in coefficients)})")


r = points(-math.log(2) / 2, math.log(2) / 2)
show("EXP", *fit(r, (np.expm1(r) - r) / r**2, np.exp(r) / r**2, 4))

s = points(0, 3 - 2 * math.sqrt(2))
show("LOG", *fit(s**2, (2 * np.arctanh(s) - 2 * s) / s**3, 2 / s**2, 2))

for name, function, limit, degrees in [
    ("TANH", math.tanh, 9, (4, 4)),
    ("ERF", math.erf, 4, (5, 5)),
]:
    x = points(0, limit)
    ratio = np.vectorize(function)(x) / x
    show(name, *fit(x**2, ratio, ratio, *degrees))
