"""The elementary functions of float32 and float64, in the kernel language so that they vectorise.

Each reduces its argument to a short range, and sums Taylor's series there. None relies on a fused
multiply-add. `maths` has faster forms of the few that networks use most.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from relayvm.compiler.kernels import maths
from relayvm.compiler.kernels.maths import fused, polynomial
from relayvm.kernel import scalar
from relayvm.kernel.scalar import (
    Apply,
    Scalar,
    apply,
    as_scalar,
    equal,
    guard,
    is_nan,
    maximum,
    minimum,
    reinterpret,
    select,
    sqrt,
)

IN_LIBRARY = "library_"  # Before an operation's name, it asks for the C library's function.

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
_HUGE = 2.0**28  # From here on, a square root of x * x + 1 is x.


class _Format(NamedTuple):
    integer: str
    digits: int  # Of the fraction.
    bias: int
    # The terms of each series.
    exp: int
    log: int
    sin: int
    atan: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a float to an integer, and leaves that integer in the low bits."""
        return float(3 << self.digits - 1)


_FORMATS = {
    "float32": _Format("int32", 23, 127, exp=8, log=4, sin=5, atan=9),
    "float64": _Format("int64", 52, 1023, exp=13, log=10, sin=8, atan=20),
}
_FOR_FLOAT32 = _FORMATS["float64"]._replace(
    exp=9, log=7
)  # Enough for a power that is then rounded.


def _parts(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to `value`. All but the last have so few bits that multiples are exact."""
    parts = []
    for _ in range(count - 1):
        step = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // step * step))
        value -= Fraction(parts[-1])
    return [*parts, float(value)]


def _reduced(x: Scalar, step: Fraction, bits: int, parts: int) -> tuple[Scalar, Scalar]:
    """The nearest multiple of `step`, as an integer, and what is left of `x`."""
    format_ = _FORMATS[x.dtype]
    rounded = fused(x, float(1 / step), format_.rounder)
    for part in _parts(step, bits, parts):
        x = fused(rounded - format_.rounder, -part, x)
    zero = reinterpret(as_scalar(format_.rounder, x.dtype), format_.integer)
    return reinterpret(rounded, format_.integer) - zero, x


def _power_of_2(exponent: Scalar, dtype: str) -> Scalar:
    format_ = _FORMATS[dtype]
    return reinterpret((exponent + format_.bias) << format_.digits, dtype)


def _exp_parts(x: Scalar, format_: _Format | None = None) -> tuple[Scalar, Scalar]:
    """`k` and `e`, such that exp(x) is 2 ** k times 1 + e."""
    format_ = format_ or _FORMATS[x.dtype]
    power, r = _reduced(x, _LN2, format_.digits // 2 + 2, 2)
    series = polynomial(r, [1 / math.factorial(n) for n in range(2, format_.exp + 1)])
    return power, fused(r * r, series, r)


def _exp(x: Scalar) -> Scalar:
    if x.dtype == "float32":
        return scalar.exp(x)
    is_zero = x < -746  # Underflowing is slow, so those lanes compute exp(0).
    power, excess = _exp_parts(select(is_zero, 0, minimum(x, 710)))
    # Scaling in two halves reaches infinity and the denormals with no special case.
    half = reinterpret(reinterpret(power + 2048, "uint64") >> 1, "int64") - 1024
    result = (excess + 1) * _power_of_2(half, x.dtype) * _power_of_2(power - half, x.dtype)
    return select(is_zero, 0, result)


def _expm1(x: Scalar) -> Scalar:
    top = (_FORMATS[x.dtype].bias + 1.25) * math.log(2)
    power, excess = _exp_parts(minimum(maximum(x, -40), top))
    half = _power_of_2(power - 1, x.dtype)  # The whole may overflow where the result does not.
    return select(
        equal(power, 0), apply("copysign", excess, x), fused(half, excess, half - 0.5) * 2
    )


def _log_parts(x: Scalar, format_: _Format | None = None) -> tuple[Scalar, Scalar]:
    """A whole `k` and a small `f`, such that log(x) is k log(2) + f, for a positive, finite `x`."""
    format_ = format_ or _FORMATS[x.dtype]
    digits, unsigned = format_.digits, f"u{format_.integer}"
    is_denormal = x < 2.0 ** (1 - format_.bias)
    bits = reinterpret(select(is_denormal, x * 2.0**digits, x), unsigned)
    root, one, rounder = (
        reinterpret(as_scalar(each, x.dtype), unsigned) for each in (0.5**0.5, 1, format_.rounder)
    )
    biased = (bits + (one - root)) >> digits
    f = reinterpret(bits + one - (biased << digits), x.dtype) - 1
    s = f / (f + 2)
    series = polynomial(s * s, [2 / (2 * n + 3) for n in range(format_.log)])
    whole = reinterpret(biased + rounder, x.dtype) - (format_.rounder + format_.bias)
    # log(1 + f) is 2 atanh(s), and 2s is f - fs, which keeps the leading term exact.
    return select(is_denormal, whole - digits, whole), fused(s, fused(s * s, series, -f), f)


def _at_the_ends(x: Scalar, logarithm: Scalar) -> Scalar:
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), logarithm, special)


def _log(x: Scalar) -> Scalar:
    if x.dtype == "float32":
        return scalar.log(x)
    (whole, fraction), (high, low) = _log_parts(x), _parts(_LN2, 32, 2)
    return _at_the_ends(x, fused(whole, high, fused(whole, low, fraction)))


def _log2(x: Scalar) -> Scalar:
    whole, fraction = _log_parts(x)
    return _at_the_ends(x, fused(fraction, 1 / math.log(2), whole))


def _wide_log(x: Scalar) -> Scalar:
    """Of a float32, in float64, with digits enough for an exact result to round to itself."""
    whole, fraction = _log_parts(wide := x.astype("float64"), _FOR_FLOAT32)
    return _at_the_ends(wide, fused(whole, math.log(2), fraction))


def _log1p(x: Scalar) -> Scalar:
    total = x + 1
    lost = select((total > 0) & (total < math.inf), (x - (total - 1)) / total, 0)
    return select(equal(total, 1), x, _log(total) + lost)


def _pow(x: Scalar, y: Scalar) -> Scalar:
    """Of float32, with the special cases of C."""
    exponent = minimum(maximum(_wide_log(abs(x)) * y.astype("float64"), -110), 110)
    power, excess = _exp_parts(exponent, _FOR_FLOAT32)
    size = ((excess + 1) * _power_of_2(power, "float64")).astype("float32")
    size = select(equal(y, 0) | equal(x, 1) | (equal(x, -1) & ~is_nan(y)), 1, size)
    is_whole = equal(apply("trunc", y), y)
    is_odd = is_whole & ~equal(apply("trunc", y * 0.5), y * 0.5)
    signed = select(is_odd, apply("copysign", size, x), size)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _circular(name: str) -> Callable[[Scalar], Scalar]:
    """Too large an angle goes to float64, or from there to the C library."""

    def function(x: Scalar) -> Scalar:
        is_single, terms = x.dtype == "float32", _FORMATS[x.dtype].sin
        quadrant, r = _reduced(x, _HALF_PI, 12 if is_single else 33, 4)
        sines, cosines = (
            polynomial(r * r, [(-1) ** n / math.factorial(2 * n + odd) for n in range(1, count)])
            for odd, count in ((1, terms + (not is_single)), (0, terms + 1))
        )
        sine, cosine = fused(r * r * r, sines, r), fused(r * r, cosines, 1)
        quadrant += int(name == "cos")
        is_even = equal(quadrant & 1, 0)
        result = select(is_even, sine, cosine)
        if name == "tan":
            result /= select(is_even, cosine, -sine)
        else:
            result = select(equal(quadrant & 2, 0), result, -result)
        result = result if name == "cos" else select(equal(x, 0), x, result)
        wide = x.astype("float64")
        slow = apply(name, wide) if is_single else Apply(IN_LIBRARY + name, (x,), x.dtype)
        is_large = abs(x) > (6000 if is_single else 1.5e6)
        return select(is_large, guard(is_large, slow.astype(x.dtype), 0), result)

    return function


def _angle(a: Scalar, b: Scalar, is_left: Scalar | None = None) -> Scalar:
    """That of the point (b, a), or of (-b, a). Neither is negative, and their sum is finite."""
    is_steep = a > b
    low, high = select(is_steep, b, a), select(is_steep, a, b)
    is_middle = low > high * math.tan(math.pi / 8)
    t = select(is_middle, low - high, low) / select(is_middle, low + high, high)
    terms = range(1, _FORMATS[a.dtype].atan + 1)
    small = fused(t * t * t, polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in terms]), t)
    # So many eighths of a turn, and then the small angle onward or back.
    eighths, is_back = is_middle.astype(a.dtype), is_steep
    eighths = select(is_steep, 2 - eighths, eighths)
    if is_left is not None:
        eighths, is_back = select(is_left, 4 - eighths, eighths), is_back ^ is_left
    first, second = _parts(_HALF_PI / 2, 20, 2)
    return fused(eighths, first, fused(eighths, second, select(is_back, -small, small)))


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    a, b = abs(y), abs(x)
    is_large, is_alike = maximum(a, b) > 1e30, equal(a, b)
    # Two zeros lie on the axis, and two infinities on the diagonal.
    a, b = (
        select(is_alike, at_tie, select(is_large, each * 0.25, each))
        for each, at_tie in ((a, (a > 0).astype(a.dtype)), (b, as_scalar(1, a.dtype)))
    )
    is_left = reinterpret(x, _FORMATS[x.dtype].integer) < 0
    return apply("copysign", _angle(a, b, is_left), y)


def _other_side(x: Scalar) -> Scalar:
    return sqrt((1 - x) * (1 + x))


def _half_exp(size: Scalar, moderate: Scalar) -> Scalar:
    """`moderate`, or else half of exp(size), which may be finite where the whole is not."""
    root, is_large = _exp(size * 0.5), size > 80
    return select(is_large, guard(is_large, root * 0.5 * root, 0), moderate)


def _sinh(x: Scalar) -> Scalar:
    e = _expm1(abs(x))
    return apply("copysign", _half_exp(abs(x), (e + e / (e + 1)) * 0.5), x)


def _cosh(x: Scalar) -> Scalar:
    e = _exp(abs(x))
    return _half_exp(abs(x), (e + 1 / e) * 0.5)


def _tanh(x: Scalar) -> Scalar:
    e = _expm1(minimum(abs(x), 20) * 2)
    return apply("copysign", e / (e + 2), x)


def _log_of_sum(size: Scalar, excess: Scalar) -> Scalar:
    """log(1 + excess), where that is about log(2 size) if `size` is huge."""
    is_huge = size > _HUGE
    return _log1p(select(is_huge, size - 1, excess)) + is_huge.astype(size.dtype) * math.log(2)


def _asinh(x: Scalar) -> Scalar:
    a = abs(x)
    return apply("copysign", _log_of_sum(a, a + a * a / (1 + sqrt(fused(a, a, 1)))), x)


def _acosh(x: Scalar) -> Scalar:
    t = x - 1
    return select(x < 1, math.nan, _log_of_sum(x, t + sqrt(t * (t + 2))))


_BOTH: dict[str, Callable[..., Scalar]] = {
    **{name: _circular(name) for name in ("sin", "cos", "tan")},
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": _log2,
    "atan": lambda x: apply("copysign", _angle(minimum(abs(x), 1e30), as_scalar(1, x.dtype)), x),
    "atan2": _atan2,
    "asin": lambda x: apply("copysign", _angle(abs(x), _other_side(x)), x),
    "acos": lambda x: _angle(_other_side(x), abs(x), x < 0),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: apply("copysign", _log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x),
}
_FLOAT32_ONLY: dict[str, Callable[..., Scalar]] = {
    "log10": lambda x: (_wide_log(x) * (1 / math.log(10))).astype("float32"),
    "pow": _pow,
}
FUNCTIONS: dict[str, dict[str, Callable[..., Scalar]]] = {
    "float32": {**_BOTH, **maths.INLINE_FLOAT32, **_FLOAT32_ONLY},
    "float64": {**_BOTH, "exp": _exp, "decay": _exp, "log": _log, "tanh": _tanh},
}


def _remainder(a: Scalar, b: Scalar) -> Scalar:
    """With a quotient of up to 28 bits, each step in float64 is exact."""
    x, y = a.astype("float64"), b.astype("float64")
    quotient = apply("trunc", x / y)
    rest = apply("copysign", (x - quotient * y).astype("float32"), a)
    is_exact = (abs(quotient) < _HUGE) & (abs(b) < math.inf)
    return guard(is_exact, rest, Apply(f"{IN_LIBRARY}fmod", (a, b), "float32"))


def formula(node: Apply) -> Scalar | None:
    """The function in plainer operations, unless it is left to the C library."""
    if node.operation == "remainder" and node.dtype == "float32":
        return _remainder(*node.args)
    dtype = "float64" if node.dtype == "float64" else "float32"
    function = FUNCTIONS[dtype].get(node.operation)
    return function(*(arg.astype(dtype) for arg in node.args)) if function else None
