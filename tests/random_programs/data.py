"""Random tensors. Most hold small whole numbers, whose sums are exact in any order."""

import math

import numpy as np

from relayvm import dtypes

STYLES = {"whole": 10, "quarters": 3, "special": 5, "real": 1}

_SPECIAL = (np.nan, np.inf, -np.inf, -0.0, 0.0, 2.0**15, -(2.0**-14))


def draw(rng, shape, dtype, style="whole", within=None):
    """`within` is a half-open range, for what an operator needs of an index or a scale."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    drawn = _floats if dtype in (*dtypes.FLOATS, *dtypes.NARROW_FLOATS) else _integers
    return np.asarray(drawn(rng, shape, dtype, style, within)).astype(dtypes.to_numpy(dtype))


def _floats(rng, shape, dtype, style, within):
    if within:
        low, high = math.ceil(4 * within[0]), math.ceil(4 * within[1])
        has_quarters = -(2**30) < low < high < 2**30
        return rng.integers(low, high, shape) / 4 if has_quarters else rng.uniform(*within, shape)
    if style == "real":
        return rng.standard_normal(shape)
    values = rng.integers(-9, 10, shape) / 4 if style == "quarters" else rng.integers(-3, 4, shape)
    return _sprinkled(rng, np.array(values, float), _SPECIAL if style == "special" else ())


def _integers(rng, shape, dtype, style, within):
    least, most = dtypes.limits(dtype)
    reach = 3 if style == "whole" else 300
    low, high = within or (-reach, reach + 1)
    low, high = max(low, least), min(high, most + 1)
    values = np.array(rng.integers(low, max(high, low + 1), shape), dtypes.to_numpy(dtype))
    is_special = style == "special" and not within
    return _sprinkled(rng, values, (least, most, most - 1, most // 2 + 1) if is_special else ())


def _sprinkled(rng, values, choices):
    """Only a few, since one NaN can hide all else in a sum."""
    for _ in range(rng.integers(4) if values.size and choices else 0):
        values.flat[rng.integers(values.size)] = choices[rng.integers(len(choices))]
    return values
