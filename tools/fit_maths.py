"""Fits the coefficients in relayvm/compiler/kernels/maths.py, and prints them.

Each is a weighted least-squares fit at Chebyshev points, reweighted toward the minimax solution.
"""

import math

import numpy as np


def show(name, x, y, tolerance, degree):
    """Print the polynomial whose distance from `y` is least in units of `tolerance`."""
    weights = np.ones_like(x)
    for _ in range(300):
        fitted = np.polynomial.Polynomial.fit(x, y, degree, w=np.sqrt(weights) / tolerance)
        error = np.abs(fitted(x) - y) / tolerance
        weights = weights * (error + 1e-3 * error.max())
        weights /= weights.mean()
    listed = ", ".join(f"{coefficient:.9g}" for coefficient in fitted.convert().coef)
    print(f"_{name} = ({listed})  # relative error {error.max():.1e}")


def points(low, high):
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)) / 2


r = points(-math.log(2) / 2, math.log(2) / 2)
show("EXP", r, (np.expm1(r) - r) / r**2, np.exp(r) / r**2, 4)

s = points(0, 3 - 2 * math.sqrt(2))
show("LOG", s**2, (2 * np.arctanh(s) - 2 * s) / s**3, 2 / s**2, 2)


def show_saturating(name, function, complement, offset, limit, degree):
    """`function` is u / (u + offset), where u is (1 + x P(x)) ** 16 - 1."""
    x = points(0, limit)
    u = offset * np.vectorize(function)(x) / np.vectorize(complement)(x)
    root = np.expm1(np.log1p(u) / 16)
    sensitivity = offset / (u * (u + offset)) * 16 * (1 + root) ** 15 * x
    show(name, x, root / x, np.minimum(1 / sensitivity, 1e4), degree)


show_saturating("TANH", math.tanh, lambda x: 2 / (math.exp(2 * x) + 1), 2, 10, 4)
show_saturating("ERF", math.erf, math.erfc, 1, 4.5, 7)
