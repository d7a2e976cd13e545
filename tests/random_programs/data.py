"""Random tensors. Most hold small whole numbers, whose sums are exact in any order."""

import math

import ml_dtypes
import numpy as np

from relayvm import dtypes

STYLES = {"whole": 10, "quarters": 3, "special": 5, "real": 1, "wide": 0.5, "regions": 0.5}

_SPECIAL = (np.nan, np.inf, -np.inf, -0.0, 0.0, 2.0**15, -(2.0**-14))
_SEAMS = (1, 1, 0.5, 2, 0.5**0.5, 2**0.5, 2**0.5 - 1, 4.5, 10, 20, 40, 80, 6000, 1.5e6, 2**28, 1e30)
_NO_DATA = (np.nan, np.inf, -np.inf, 0.0, 0.0, -9999.0, -9999.0, 65535.0, 1e20, -3.4028234e38)


def draw(rng, shape, dtype, style="whole", within=None):
    """`within` is a half-open range, for what an operator needs of an index or a scale."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    drawn = _floats if dtype in (*dtypes.FLOATS, *dtypes.NARROW_FLOATS) else _integers
    with np.errstate(over="ignore"):
        return np.asarray(drawn(rng, shape, dtype, style, within)).astype(dtypes.to_numpy(dtype))


def _floats(rng, shape, dtype, style, within):
    if within:
        low, high = math.ceil(4 * within[0]), math.ceil(4 * within[1])
        has_quarters = -(2**30) < low < high < 2**30
        return rng.integers(low, high, shape) / 4 if has_quarters else rng.uniform(*within, shape)
    if style == "near overflow" or (style == "wide" and dtype in dtypes.HALVES):
        return _near_overflow(rng, shape, float(ml_dtypes.finfo(dtypes.to_numpy(dtype)).max))
    if style in ("seams", "any exponent"):
        drawn = _at_seams if style == "seams" else _of_any_exponent
        return _sprinkled(rng, np.array(drawn(rng, shape, np.finfo(dtype))), _SPECIAL)
    if style in _INEXACT:
        return _INEXACT[style](rng, np.array(rng.standard_normal(shape)))
    values = rng.integers(-9, 10, shape) / 4 if style == "quarters" else rng.integers(-3, 4, shape)
    return _sprinkled(rng, np.array(values, float), _SPECIAL if style == "special" else ())


def _near_overflow(rng, shape, most):
    """Near the limit, or so that squares or short sums are."""
    scale = rng.choice([most, most / 8, 1.5 * math.sqrt(most)])
    return _sprinkled(rng, np.array(scale * rng.uniform(-1, 1, shape)), (most, -most))


def _of_any_exponent(rng, shape, info):
    return np.ldexp(rng.uniform(-1, 1, shape), rng.integers(info.minexp - 20, info.maxexp, shape))


def _at_seams(rng, shape, info):
    """At or near where an elementary function overflows, turns, or changes its formula."""
    limits = np.log(np.array([info.max, info.smallest_normal, info.smallest_subnormal], float))
    seams = [*limits, limits[0] + math.log(2), *_SEAMS]
    steps = rng.choice([math.pi / 4, math.log(2) / 2], shape) * (
        10 ** rng.uniform(0, 7, shape) // 1
    )
    values = np.where(rng.random(shape) < 0.6, rng.choice(seams, shape), steps)
    nudges = rng.integers(-2, 3, shape) * float(info.eps) ** rng.choice([1, 1, 0.5, 0.2], shape)
    return values * (1 + nudges) * rng.choice([-1, 1], shape)


def _with_regions(rng, values):
    """Boxes of one value, as where a satellite saw nothing. Most span a long axis, the channels."""
    for _ in range(rng.integers(1, 3) if values.size else 0):
        box = [
            slice(None)
            if length >= 32 and rng.random() < 0.7
            else slice(start := rng.integers(length), start + rng.integers(1, 7))
            for length in values.shape
        ]
        values[tuple(box)] = rng.choice(_NO_DATA)
    return values


def _with_a_stuck_channel(rng, values):
    """One slice along the longest axis holds one large value, as from a broken sensor."""
    if values.size:
        channels = np.moveaxis(values, np.argmax(values.shape), 0)
        channels[rng.integers(len(channels))] = rng.choice([-9999.0, 65535.0])
    return values


def _scaled(rng, values):
    """Each slice along one axis is in units of its own."""
    axis = rng.integers(values.ndim)
    shape = [length if at == axis else 1 for at, length in enumerate(values.shape)]
    return values * 10 ** rng.uniform(-3, 3, shape)


# Each makes its data from normally distributed values.
_INEXACT = {
    "real": lambda rng, x: x,
    "wide": lambda rng, x: x * 10 ** rng.uniform(-6, 6, x.shape),
    "regions": _with_regions,
    "spikes": lambda rng, x: _sprinkled(rng, x, (30.0, -300.0, 1e4, 1e9, np.nan, np.inf)),
    "stuck": _with_a_stuck_channel,
    "sparse": lambda rng, x: x * (rng.random(x.shape) < 0.05),
    "scaled": _scaled,
    "pruned": lambda rng, x: x * (rng.random(x.shape) < rng.choice([0.1, 0.5])),
    "positive": lambda rng, x: np.abs(x),
    # Equal terms are all rounded the same way, so their errors add up instead of cancelling.
    "level": lambda rng, x: np.full(x.shape, rng.uniform(0.1, 1)),
    "near one": lambda rng, x: np.full(x.shape, 1 + rng.uniform(-1e-5, 1e-5)),
}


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
