"""float32 functions written in the kernel language, so that they vectorise.

LLVM would call the C library once for each lane. `tools/fit_maths.py` makes the coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from relayvm.kernel.scalar import (
    Operand,
    Scalar,
    apply,
    as_scalar,
    equal,
    minimum,
    reinterpret,
    select,
)

_EXP = (0.499999935, 0.166665207, 0.0416683874, 0.00836870983, 0.00138146131)
_LOG = (0.666667764, 0.399775416, 0.298717276)
_TANH_ABOVE = (0.999999979, 0.13381019, 0.00349558021, 2.06089536e-05, 1.33544889e-08)
_TANH_BELOW = (1, 0.467143346, 0.0258769521, 0.000328562192, 7.7764863e-07)
_ERF_ABOVE = (1.12837914, 0.193545294, 0.0531017496, 0.00388334523, 0.000284564614, 1.98676492e-06)
_ERF_BELOW = (1, 0.504857607, 0.115350071, 0.0152072562, 0.00118556886, 3.7419923e-05)

# The logarithm of 2 in two parts. The first has so few bits that its multiples are exact.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
_LN2_LOW = math.log(2) - _LN2_HIGH

# Adding this rounds a float to an integer, and leaves that integer in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


def _fused(a: Operand, b: Operand, c: Operand) -> Scalar:
    return apply("multiply_add", a, b, c)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result = as_scalar(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _fused(result, x, coefficient)
    return result


def _exp(x: Scalar) -> Scalar:
    # Underflowing is slow, and masked softmax rows are full of it, so those lanes compute exp(0).
    is_zero = x < -104
    x = select(is_zero, 0, minimum(x, 89))
    rounded = _fused(x, 1 / math.log(2), _ROUNDER)
    whole = rounded - _ROUNDER
    r = _fused(whole, -_LN2_LOW, _fused(whole, -_LN2_HIGH, x))
    result = _fused(_polynomial(r, _EXP), r * r, r) + 1
    # Scaling in two halves reaches infinity and the denormals with no special case.
    power = reinterpret(rounded, "int32") - (_ROUNDER_BITS - 2 * 127)
    for exponent in (power >> 1, power - (power >> 1)):
        result = result * reinterpret(exponent << 23, "float32")
    return select(is_zero, 0, result)


def _log(x: Scalar) -> Scalar:
    is_denormal = x < 2.0**-126
    bits = reinterpret(select(is_denormal, x * 2.0**24, x), "int32")
    power = (bits - 0x3F3504F3) >> 23  # Those are the bits of the square root of a half.
    f = reinterpret(bits - (power << 23), "float32") - 1
    s = f / (f + 2)
    # log(1 + f) is 2 atanh(s), and 2s is f - fs, which keeps the leading term exact.
    fraction = _fused(s, _fused(s * s, _polynomial(s * s, _LOG), -f), f)
    whole = select(is_denormal, power - 24, power).astype("float32")
    result = _fused(whole, _LN2_HIGH, _fused(whole, _LN2_LOW, fraction))
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _saturating(x: Scalar, above: Sequence[float], below: Sequence[float], limit: int) -> Scalar:
    """An odd function that has reached 1 by `limit`."""
    size, square = abs(x), x * x
    ratio = size * _polynomial(square, above) / _polynomial(square, below)
    return apply("copysign", select(size >= limit, 1, minimum(ratio, 1)), x)


INLINE_FLOAT32: dict[str, Callable[[Scalar], Scalar]] = {
    "exp": _exp,
    "log": _log,
    "tanh": lambda x: _saturating(x, _TANH_ABOVE, _TANH_BELOW, 9),
    "erf": lambda x: _saturating(x, _ERF_ABOVE, _ERF_BELOW, 4),
}


def narrow_to_odd(x: Scalar) -> Scalar:
    """A float64 as a float32 that rounds on to half precision as the original would."""
    narrow = x.astype("float32")
    back = narrow.astype("float64")
    toward_zero = reinterpret(narrow, "int32") - (abs(back) > abs(x)).astype("int32")
    return reinterpret(toward_zero | (~equal(back, x)).astype("int32"), "float32")


def bfloat16_bits(x: Scalar) -> Scalar:
    """The nearest bfloat16 to a float32, as a uint16."""
    bits = reinterpret(x, "uint32")
    nearest = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return select(equal(x, x), nearest, (bits >> 16) | 0x40).astype("uint16")
