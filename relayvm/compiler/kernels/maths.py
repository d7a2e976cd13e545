"""float32 functions written in the kernel language, so that they vectorise.

LLVM would call the C library once for each lane. `tools/fit_maths.py` makes the coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from relayvm.kernel.scalar import (
    Apply,
    Literal,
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
_TANH = (0.125000003, 0.00781244292, 0.000325695109, 1.00053947e-05, 3.11076618e-07)
_ERF = (
    *(0.0705237007, 0.042275306, 0.0092906797, 0.000135679632),
    *(0.000261077977, 7.46509943e-05, -1.69041136e-05, 2.96499156e-06),
)

# The logarithm of 2 in two parts. The first has so few bits that its multiples are exact.
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
_LN2_LOW = math.log(2) - _LN2_HIGH

# Adding this rounds a float to an integer, and leaves that integer in the low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


def fused(a: Operand, b: Operand, c: Operand) -> Scalar:
    return apply("multiply_add", a, b, c)


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    result = as_scalar(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fused(result, x, coefficient)
    return result


def _reduced_exp(x: Scalar, rounded: Scalar, rounder: float) -> Scalar:
    """exp(x) over the power of 2 that `rounded` holds."""
    whole = rounded - rounder
    r = fused(whole, -_LN2_LOW, fused(whole, -_LN2_HIGH, x))
    return polynomial(r, (1, 1, *_EXP))


def _decay(x: Scalar) -> Scalar:
    rounded = fused(x, 1 / math.log(2), _ROUNDER + 127)
    scale = reinterpret(reinterpret(rounded, "int32") << 23, "float32")
    return select(x < math.log(2.0**-126), 0, _reduced_exp(x, rounded, _ROUNDER + 127) * scale)


def _exp(x: Scalar) -> Scalar:
    # Underflowing is slow, and masked softmax rows are full of it, so those lanes compute exp(0).
    is_zero = x < -104
    x = select(is_zero, 0, minimum(x, 89))
    rounded = fused(x, 1 / math.log(2), _ROUNDER)
    result = _reduced_exp(x, rounded, _ROUNDER)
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
    fraction = fused(s, fused(s * s, polynomial(s * s, _LOG), -f), f)
    whole = select(is_denormal, power - 24, power).astype("float32")
    result = fused(whole, _LN2_HIGH, fused(whole, _LN2_LOW, fraction))
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def _saturating(x: Scalar, coefficients: Sequence[float], offset: int, limit: float) -> Scalar:
    """An odd function that has reached 1 by `limit`, as u / (u + offset).

    u + 1 is a polynomial's sixteenth power. It grows so fast that its errors vanish as the result
    nears 1, where GELU subtracts it from 1.
    """
    match x:
        case Apply("divide", (dividend, Literal(value=divisor))) if 1 <= abs(divisor) <= 16:
            x = dividend * (1 / divisor)  # Less exact by half a bit, which is lost in the rest.
    size = minimum(abs(x), limit)
    # u is kept scaled up, lest a tiny one lose bits.
    scale = 16.0
    u = size * polynomial(size, [scale * coefficient for coefficient in coefficients])
    for _ in range(4):
        u, scale = u * (u + 2 * scale), scale * scale
    return apply("copysign", u / (u + offset * scale), x)


INLINE_FLOAT32: dict[str, Callable[[Scalar], Scalar]] = {
    "exp": _exp,
    "decay": _decay,
    "log": _log,
    "tanh": lambda x: _saturating(x, _TANH, 2, 10),
    "erf": lambda x: _saturating(x, _ERF, 1, 4.5),
}


def before_half_precision(x: Scalar) -> Scalar:
    """`x` as a float32. A float64 is rounded to odd, lest it be rounded twice."""
    narrow = x.astype("float32")
    if x.dtype != "float64":
        return narrow
    back = narrow.astype("float64")
    toward_zero = reinterpret(narrow, "int32") - (abs(back) > abs(x)).astype("int32")
    return reinterpret(toward_zero | (~equal(back, x)).astype("int32"), "float32")


def bfloat16_bits(x: Scalar) -> Scalar:
    """The nearest bfloat16 to a float32, as a uint16."""
    bits = reinterpret(x, "uint32")
    nearest = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
    return select(equal(x, x), nearest, (bits >> 16) | 0x40).astype("uint16")
