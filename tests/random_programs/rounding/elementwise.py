"""Rules for operators on corresponding elements, which are tried at the ends of each interval."""

import itertools
from functools import reduce

import numpy as np

from relayvm import dtypes
from tests.random_programs.rounding.step import (
    LIBRARY_ULPS,
    NOT_ZERO,
    gap,
    is_float,
    magnitude,
    straddles_zero,
)


def _spread(step):
    """For a function that is monotone between the ends of each operand's interval."""
    if step.is_exact:
        return np.zeros(step.result.shape)
    ends = [
        (x - error, x + error) if is_float(x) and error.any() else (x,)
        for x, error in zip(step.wide, step.errors, strict=True)
    ]
    (middle,) = step.run(*step.wide)
    gaps = [gap(step.run(*corner)[0], middle) for corner in itertools.product(*ends)]
    is_undecided = reduce(np.logical_or, map(np.isinf, step.errors))
    return np.where(is_undecided, np.inf, reduce(np.maximum, gaps))


def pointwise(step):
    """It rounds nothing itself."""
    error = _spread(step)
    if step.name in ("equal", "not_equal"):
        reach, distance = sum(step.errors), np.abs(np.subtract(*step.wide, dtype=float))
        return [np.where((distance <= reach) & (reach != 0), np.inf, error)]
    if step.results[0].dtype == bool and step.name == "cast":
        return [np.where(straddles_zero(step, 0), np.inf, error)]
    if step.results[0].dtype.name in dtypes.NARROW:
        step.require_exact()
    return [error]


def _rounded(step, ulps, is_exact=False):
    spread, (ideal,) = _spread(step), step.run(*step.wide)
    is_sure = (spread == 0) & (is_exact | ~np.isfinite(ideal))
    error = np.where(is_sure, 0, spread + ulps * step.ulp * (magnitude(ideal) + spread) + NOT_ZERO)
    return step.settled(error, magnitude(ideal) + error)


def arithmetic(step):
    """Exact where nothing is rounded off. Elsewhere, a kernel may fuse it or keep more digits."""
    (ideal,) = step.run(*step.wide)
    is_exact = (ideal == step.result) & (ideal == ideal.astype("float32"))
    if step.name == "divide":  # It may become a product with the reciprocal.
        is_exact &= (np.abs(np.frexp(step.wide[1])[0]) == 0.5) | (step.wide[0] == 0)
    error = _rounded(step, 2, is_exact)
    return [np.where(straddles_zero(step, 1), np.inf, error) if step.name == "divide" else error]


def function(step):
    """Over a short interval, even one that turns there strays furthest at an end."""
    is_monotone = step.name not in ("sin", "cos", "cosh")
    error = _rounded(step, LIBRARY_ULPS) + _cancelled(step)
    return [error if is_monotone else np.where(step.errors[0] > 0.1, np.inf, error)]


def with_poles(step):
    step.require_exact()
    return [_rounded(step, LIBRARY_ULPS) + _cancelled(step)]


def _cancelled(step):
    """What a formula loses that subtracts numbers larger than its result."""
    if step.name == "sigmoid" and step.is_foreign:  # ONNX Runtime's is a half plus a fraction.
        return 2 * step.ulp
    if step.name in ("sin", "cos") and step.is_foreign and step.format.bits == 64:
        # Below 16, ONNX Runtime subtracts multiples of a pi / 2 that has only float64's digits.
        x = magnitude(step.wide[0])
        return np.where(x < 16, x * step.ulp / 4, 0)
    if step.name == "erfc":  # 1 - erf(x) up to 2.5, and then a multiple of exp(-x * x).
        x = step.wide[0]
        return 2.0**-52 * np.where(x < 2.5, 1, magnitude(x * x * step.result))
    return 2.0**-52 * 64 * np.isfinite(step.result) if step.name == "lgamma" else 0


def whole_quotient(step):
    """Undecided where the quotient is not whole but may round to be."""
    step.require_exact()
    quotient = np.divide(*step.wide)
    distance = np.abs(quotient - np.rint(quotient))
    is_close = (np.fmod(*step.wide) != 0) & (distance <= 2 * step.ulp * np.abs(quotient))
    is_tiny = (quotient != 0) & (np.abs(quotient) < float(step.format.smallest_normal))
    is_rounded = gap(step.result, step.run(*step.wide)[0]) != 0
    return [np.where(is_close | is_tiny | is_rounded, np.inf, 0)]
