"""Operators on corresponding elements.

All of them broadcast, and both sides of a binary one have one dtype. Those with no description have
NumPy's meanings. Integers wrap, and dividing one by 0 fails the run.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.kernel import scalar
from relayvm.kernel.narrow import convert
from relayvm.kernel.scalar import Literal, Scalar, apply, as_scalar, checked, function, select
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.operator import Floats, Integers, Numbers, Primitive, op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, elementwise


def _unary(
    name: str, rule: Callable[[Scalar], Scalar], reference: Callable[..., object], *inputs: str
) -> Primitive:
    def definition(data: Tensor) -> Tensor:
        return elementwise(rule, data)

    samples = [case(x) for x in inputs or ("f32[n, 9]", "f64[n]")]
    return op(name, reference=reference, samples=samples)(definition)


def _binary(
    name: str,
    rule: Callable[[Scalar, Scalar], Scalar],
    reference: Callable[..., object],
    *kinds: str,
    right: str = "",
) -> Primitive:
    def definition(lhs: Tensor, rhs: Tensor) -> Tensor:
        return elementwise(rule, lhs, rhs)

    first, *others = kinds or ("f32", "i64", "u8")
    samples = [case(f"{first}[n, 1]", f"{first}[m]{right}")]
    samples += [case(f"{kind}[n]", f"{kind}[n]{right}") for kind in others]
    return op(name, reference=reference, samples=samples)(definition)


def _from_library(name: str, reference: Callable[..., object], domain: str = "") -> Primitive:
    return _unary(name, function(name), reference, f"f32[n, 9]{domain}", f"f64[n]{domain}")


exp = _from_library("exp", np.exp, " in -20..20")
log = _from_library("log", np.log, " in 0..100")
expm1 = _from_library("expm1", np.expm1)
log1p = _from_library("log1p", np.log1p, " in -1..9")
log2 = _from_library("log2", np.log2, " in 0..100")
log10 = _from_library("log10", np.log10, " in 0..100")
sqrt = _from_library("sqrt", np.sqrt)
erf = _from_library("erf", np.vectorize(math.erf, otypes=[float]))
tanh = _from_library("tanh", np.tanh)
sin = _from_library("sin", np.sin)
cos = _from_library("cos", np.cos)
tan = _from_library("tan", np.tan)
sinh = _from_library("sinh", np.sinh)
cosh = _from_library("cosh", np.cosh)
asin = _from_library("asin", np.arcsin, " in -1..1")
acos = _from_library("acos", np.arccos, " in -1..1")
atan = _from_library("atan", np.arctan)
asinh = _from_library("asinh", np.arcsinh)
acosh = _from_library("acosh", np.arccosh, " in 1..50")
atanh = _from_library("atanh", np.arctanh, " in -1..1")
rsqrt = _unary("rsqrt", lambda x: 1 / scalar.sqrt(x), lambda x: 1 / np.sqrt(x))
rsqrt.__doc__ = "`1 / sqrt(data)`."


def logistic(x: Scalar) -> Scalar:
    return 1 / (1 + scalar.exp(-x))


sigmoid = _unary("sigmoid", logistic, lambda x: 1 / (1 + np.exp(-x.astype(float))))
sigmoid.__doc__ = "`1 / (1 + exp(-data))`."


def _rounding(
    name: str, rule: Callable[[Scalar], Scalar], reference: Callable[[Array], Array]
) -> Primitive:
    """An operator that rounds floats, and leaves integers as they are."""
    return _unary(
        name,
        lambda x: rule(x) if x.dtype in dtypes.FLOATS else x,
        lambda x: reference(x) if x.dtype.name in dtypes.FLOATS else x,
        "f32[n, 9]",
        "i32[n]",
    )


def round_away(x: Scalar) -> Scalar:
    whole = apply("trunc", x)
    return select(abs(x - whole) >= 0.5, whole + apply("copysign", 1, x), whole)


floor = _rounding("floor", scalar.floor, np.floor)
ceil = _rounding("ceil", scalar.ceil, np.ceil)
trunc = _rounding("trunc", function("trunc"), np.trunc)
round_ = _rounding("round", round_away, lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0]))
round_even = _rounding("round_even", function("round_even"), np.rint)
round_.__doc__ = "The nearest whole number. Halves go away from zero."
round_even.__doc__ = "The nearest whole number. Halves go to the even one."


def _sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x < 0, -as_scalar(1, x.dtype), x))


def _is_infinite(x: Scalar) -> Scalar:
    return scalar.equal(abs(x), math.inf) if x.dtype in dtypes.FLOATS else as_scalar(0, "bool")


abs_ = _unary("abs", abs, np.abs, "f32[n, 9]", "i32[n]")
sign = _unary("sign", _sign, np.sign, "f32[n, 9]", "i32[n]")
negative = _unary("negative", lambda x: -x, np.negative, "f32[n, 9]", "i64[n]")
copy = _unary("copy", lambda x: x, np.copy)
zeros_like = _unary("zeros_like", lambda x: as_scalar(0, x.dtype), np.zeros_like)
ones_like = _unary("ones_like", lambda x: as_scalar(1, x.dtype), np.ones_like)
logical_not = _unary("logical_not", lambda x: ~x.astype("bool"), np.logical_not, "bool[n]")
bitwise_not = _unary("bitwise_not", lambda x: ~x, np.invert, "i32[n]", "u8[n]")
isnan = _unary("isnan", scalar.is_nan, np.isnan)
isinf = _unary("isinf", _is_infinite, np.isinf)
isfinite = _unary("isfinite", lambda x: ~(scalar.is_nan(x) | _is_infinite(x)), np.isfinite)

add = _binary("add", lambda a, b: a + b, np.add, "f32", "i64", "u8", "f16", "bf16")
subtract = _binary("subtract", lambda a, b: a - b, np.subtract)
multiply = _binary("multiply", lambda a, b: a * b, np.multiply)
maximum = _binary("maximum", scalar.maximum, np.maximum)
minimum = _binary("minimum", scalar.minimum, np.minimum)
equal = _binary("equal", scalar.equal, np.equal, "i32", "f32", "bool")
not_equal = _binary("not_equal", lambda a, b: ~scalar.equal(a, b), np.not_equal, "i32", "f32")
less = _binary("less", lambda a, b: a < b, np.less)
less_equal = _binary("less_equal", lambda a, b: a <= b, np.less_equal)
greater = _binary("greater", lambda a, b: a > b, np.greater)
greater_equal = _binary("greater_equal", lambda a, b: a >= b, np.greater_equal)


def _logical(operation: str, reference: Callable[..., object]) -> Primitive:
    def rule(a: Scalar, b: Scalar) -> Scalar:
        return apply(operation, a.astype("bool"), b.astype("bool"))

    return _binary(f"logical_{operation}", rule, reference, "bool")


logical_and = _logical("and", np.logical_and)
logical_or = _logical("or", np.logical_or)
logical_xor = _logical("xor", np.logical_xor)
bitwise_and = _binary("bitwise_and", lambda a, b: a & b, np.bitwise_and, "i32", "u8")
bitwise_or = _binary("bitwise_or", lambda a, b: a | b, np.bitwise_or, "i32", "u8")
bitwise_xor = _binary("bitwise_xor", lambda a, b: a ^ b, np.bitwise_xor, "i32", "u8")
_SHIFTS = " in 0..40"
left_shift = _binary("left_shift", Scalar.__lshift__, np.left_shift, "i32", "u8", right=_SHIFTS)
right_shift = _binary("right_shift", Scalar.__rshift__, np.right_shift, "i32", "u8", right=_SHIFTS)


def _division(
    name: str, rule: Callable[[Scalar, Scalar], Scalar], reference: Callable[[Array, Array], Array]
) -> Primitive:
    """An operator that fails the run on an integer divisor of 0."""

    def checked_rule(a: Scalar, b: Scalar) -> Scalar:
        if b.dtype in dtypes.FLOATS or (isinstance(b, Literal) and b.value != 0):
            return rule(a, b)
        return rule(a, checked(b, ~scalar.equal(b, 0), "divides an integer by zero"))

    def checked_reference(a: Array, b: Array) -> Array:
        if b.dtype.kind in "iu" and not np.broadcast_arrays(a, b)[1].all():
            raise ZeroDivisionError("divides an integer by zero")
        return reference(a, b)

    made = _binary(name, checked_rule, checked_reference, "f32", "i64", "u8", right=" in 1..9")
    made.samples += (case("i32[n]", "i32[n] in -9..0"), case("i32[n]", "i32[] in 0..1"))
    return made


def _needs_adjusting(a: Scalar, b: Scalar) -> Scalar:
    """Whether rounding the quotient down differs from rounding it toward zero."""
    rest = apply("remainder", a, b)
    return ~scalar.equal(rest, 0) & ((rest < 0) ^ (b < 0))


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype in dtypes.FLOATS:
        return scalar.floor(a / b)
    return a / b - _needs_adjusting(a, b).astype(a.dtype)


def _floor_mod(a: Scalar, b: Scalar) -> Scalar:
    rest = apply("remainder", a, b)
    result = select(_needs_adjusting(a, b), rest + b, rest)
    return apply("copysign", result, b) if a.dtype in dtypes.FLOATS else result  # For a zero.


def _trunc_divide(a: Scalar, b: Scalar) -> Scalar:
    return apply("trunc", a / b) if a.dtype in dtypes.FLOATS else a / b


def _divide_reference(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b)


def _floor_divide_reference(a: Array, b: Array) -> Array:
    return np.asarray(a // b if a.dtype.kind in "iu" else np.floor(a / b))


def _trunc_divide_reference(a: Array, b: Array) -> Array:
    return _divide_reference(a, b) if a.dtype.kind in "iu" else np.trunc(a / b)


divide = _division("divide", lambda a, b: a / b, _divide_reference)
floor_divide = _division("floor_divide", _floor_divide, _floor_divide_reference)
trunc_divide = _division("trunc_divide", _trunc_divide, _trunc_divide_reference)
mod = _division("mod", function("remainder"), np.fmod)
trunc_mod = _division("trunc_mod", function("remainder"), np.fmod)
floor_mod = _division("floor_mod", _floor_mod, np.mod)
divide.__doc__ = "The quotient. Integers stay integers, and round toward zero."
trunc_divide.__doc__ = "The quotient, rounded toward zero."
mod.__doc__ = trunc_mod.__doc__ = "The remainder that has the sign of `lhs`, as in C."
floor_mod.__doc__ = "The remainder that has the sign of `rhs`, as in Python."


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    count = exponent.value if isinstance(exponent, Literal) else 0
    if count in (1, 2, 3, 4) and base.dtype == exponent.dtype:
        return math.prod([base] * (int(count) - 1), start=base)
    if base.dtype in dtypes.FLOATS:
        return apply("pow", base, exponent)
    # Squaring is exact where a float is not. Any even base has wrapped to 0 by the power 64.
    result, square = as_scalar(1, base.dtype), base
    for bit in range(8 * dtypes.itemsize(base.dtype)):
        result = select(((exponent >> bit) & 1).astype("bool"), result * square, result)
        square = square * square
    return select((exponent < 0) & ~scalar.equal(abs(base), 1), 0, result)


def _power_reference(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i":
        return np.asarray(np.power(base, exponent))
    fraction = (exponent < 0) & (np.abs(base) != 1)
    return np.where(fraction, 0, np.power(base, np.where(exponent < 0, exponent & 1, exponent)))


power = _binary("power", _power, _power_reference, "f32", "i32", right=" in -2..7")
power.samples += (case("f32[n]", np.float32(3)),)


@op(
    reference=lambda a, a_min, a_max: np.minimum(
        np.maximum(a, _bound(a_min, a.dtype.name)), _bound(a_max, a.dtype.name)
    ),
    samples=[case("f32[n, 9]", a_min=-1, a_max=0.5), case("i8[n]", a_min=0, a_max=1000.0)],
)
def clip(a: Numbers, *, a_min: float, a_max: float) -> Tensor:
    """`a`, held between two bounds."""
    low, high = _bound(a_min, a.dtype), _bound(a_max, a.dtype)
    return elementwise(lambda x: scalar.minimum(scalar.maximum(x, low), high), a)


def _bound(value: float, dtype: str) -> float:
    low, high = dtypes.limits(dtype)
    return min(max(value, low), high)


def _rounded_to_odd(data: Array) -> Array:
    """The float32 that rounds to any narrower float as the float64 `data` does."""
    near = data.astype("float32")
    toward_zero = near.view("uint32") - (abs(near) > abs(data))
    return np.asarray(toward_zero | (near != data)).view("float32")


def _cast_reference(data: Array, dtype: str) -> Array:
    if data.dtype.name in dtypes.NARROW and data.dtype.name != dtype:
        data = data.astype(float if data.dtype.name in dtypes.NARROW_FLOATS else int)
    elif data.dtype.name in dtypes.HALVES and dtype in dtypes.NARROW:
        data = data.astype(float)
    # Older releases of ml_dtypes round a float64 twice, and wrap a float that does not fit.
    if data.dtype == float and dtype in ("bfloat16", *dtypes.NARROW_FLOATS):
        data = _rounded_to_odd(data)
    elif data.dtype.name in dtypes.FLOATS and dtype in dtypes.NARROW_INTEGERS:
        low, high = dtypes.limits(dtype)
        data = np.where((low - 1 < data) & (data < high + 1), data, 0).astype(int)
    if data.dtype.name not in dtypes.FLOATS or dtype not in dtypes.INTEGERS:
        return data.astype(dtypes.to_numpy(dtype))
    low, high = dtypes.limits(dtype)
    wide = np.nan_to_num(data.astype(float))
    result = np.where((low < wide) & (wide < high), wide, 0).astype(dtype)
    result[wide <= low], result[wide >= high] = low, high
    return result


@op(
    reference=_cast_reference,
    samples=[
        case("f32[n] in -300..300", dtype="int8"),
        case("i64[n]", dtype="float32"),
        case("f32[n]", dtype="bool"),
        case("bool[n]", dtype="int32"),
        case("f64[n]", dtype="float16"),
        case("f32[n]", dtype="bfloat16"),
        case("bf16[n]", dtype="float64"),
        case("i8[n]", dtype="uint32"),
    ],
)
def cast(data: Tensor, *, dtype: str) -> Tensor:
    """`data` as another dtype. A float saturates as an integer, and NaN becomes 0."""
    return elementwise(lambda x: convert(x, dtype), data)


@op(
    reference=_cast_reference,
    samples=[case("f16[n]", dtype="float32"), case("f32[n]", dtype="bfloat16")],
)
def implicit_cast(data: Floats, *, dtype: str) -> Tensor:
    """Changes the stated dtype between float32 and half precision. Unlike `cast`, it never rounds.

    Importers use it where one foreign operator takes several steps.
    """
    is_allowed = {data.dtype, dtype} <= {*dtypes.HALVES, "float32"}
    require(is_allowed, f"cannot turn {data.dtype} into {dtype}")
    return elementwise(lambda x: x.astype(dtype), data)


@op(
    reference=lambda data, like: _cast_reference(data, like.dtype.name),
    samples=[case("f32[n]", "i32[2]")],
)
def cast_like(data: Tensor, dtype_like: Tensor) -> Tensor:
    """`data` in the dtype of `dtype_like`."""
    return elementwise(lambda x: convert(x, dtype_like.dtype), data)


@op(
    reference=lambda data, dtype: data.view(dtypes.to_numpy(dtype)),
    samples=[case("f32[n]", dtype="int32"), case("f16[n]", dtype="uint16")],
)
def reinterpret(data: Tensor, *, dtype: str) -> Tensor:
    """The same bits as another dtype of the same width."""
    is_plain = dtype in dtypes.ALL and "bool" not in (dtype, data.dtype)
    if not is_plain or dtypes.itemsize(dtype) != dtypes.itemsize(data.dtype):
        raise TypeCheckError(f"cannot read the bits of {data.dtype} as {dtype}")
    return elementwise(lambda x: scalar.reinterpret(x, dtype), data)


@op(
    reference=np.where,
    samples=[case("bool[n, 1, 1]", "f32[m, 1]", "f32[k]"), case("bool[n]", "i64[n]", "i64[]")],
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere."""
    return elementwise(select, condition, x, y)


@op(
    "nn.relu",
    reference=lambda data: np.maximum(data, 0),
    samples=[case("f32[n, 9]"), case("i8[n]")],
)
def relu(data: Numbers) -> Tensor:
    """`data`, with 0 for what is negative."""
    return elementwise(lambda x: scalar.maximum(x, 0), data)


def _fixed_point_reference(data: Array, multiplier: int, shift: int) -> Array:
    exact = data.astype(object) * multiplier * Fraction(2) ** (shift - 31)
    return np.asarray((exact + Fraction(1, 2)) // 1).astype(np.int64)


@op(
    reference=_fixed_point_reference,
    samples=[
        case("i32[n] in -9999..9999", multiplier=1395864320, shift=2),
        case("i32[n]", multiplier=2**30, shift=-1),
    ],
)
def fixed_point_multiply(data: Integers, *, multiplier: int, shift: int) -> Tensor:
    """`data * multiplier * 2**(shift - 31)`, rounded to the nearest integer, with halves up."""
    require(-31 <= shift <= 30, f"needs a shift from -31 to 30, but got {shift}")
    dropped, half = 31 - shift, 2 ** (30 - shift)
    product = elementwise(lambda x: x.astype("int64") * multiplier, data)
    return elementwise(lambda x: ((x + half) >> dropped).astype(data.dtype), product)


_PAIRS = [case("f32[n, 1]", "f32[m]"), case("f64[n]", "f64[n]")]

# Stirling's series, by odd powers of 1 / x, and where it has become as exact as a float64.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_FROM = 10


@op(reference=np.arctan2, samples=_PAIRS)
def atan2(y: Floats, x: Floats) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return elementwise(function("atan2"), y, x)


@op(reference=np.copysign, samples=_PAIRS)
def copysign(lhs: Floats, rhs: Floats) -> Tensor:
    """The magnitude of `lhs` with the sign of `rhs`."""
    return elementwise(function("copysign"), lhs, rhs)


def _erf_for_narrow_floats(x: Scalar) -> Scalar:
    """`erf`, good to 1e-11 up to 2.5, without a float64 `erf`, which ONNX Runtime lacks."""
    near = scalar.maximum(x, -2.5)
    series = scalar.as_scalar(1, x.dtype)
    for n in range(30, 0, -1):
        series = series * (near * near) * (2 / (2 * n + 1)) + 1
    close = series * near * scalar.exp(-near * near) * (2 / math.sqrt(math.pi))
    return select(x < -2.5, scalar.erf(x.astype("float32")).astype(x.dtype), close)


def _erfc(given: Scalar) -> Scalar:
    x = given.astype("float64")
    erf = scalar.erf if given.dtype == "float64" else _erf_for_narrow_floats
    # Subtracting would leave no digits of the tail, where Laplace's continued fraction is quick.
    far = scalar.minimum(x, 30)
    square = far * far
    fraction = square + 36.5
    for k in range(18, 0, -1):
        fraction = square + (2 * k - 1.5) - k * (k - 0.5) / fraction
    tail = scalar.exp(-square) * (far / (fraction * math.sqrt(math.pi)))
    return select(x < 2.5, 1 - erf(x), tail).astype(given.dtype)


@op(
    reference=np.vectorize(math.erfc, otypes=[float]),
    samples=[case("f32[n, 9] in -4..9"), case("f64[n] in -4..25")],
)
def erfc(data: Floats) -> Tensor:
    """`1 - erf(data)`, with its precision kept where that is tiny."""
    return elementwise(_erfc, data)


def _log_gamma_of_positive(x: Scalar) -> Scalar:
    is_small = x < _STIRLING_FROM
    large = select(is_small, x + _STIRLING_FROM, x)
    skipped = math.prod((x + k for k in range(1, _STIRLING_FROM)), start=x)
    series, step = scalar.as_scalar(0, x.dtype), 1 / (large * large)
    for coefficient in reversed(_STIRLING):
        series = series * step + coefficient
    leading = (large - 0.5) * (scalar.log(large) - 1) + (math.log(math.tau) - 1) / 2
    return leading + series / large - select(is_small, scalar.log(skipped), 0)


def _log_gamma(x: Scalar) -> Scalar:
    positive = _log_gamma_of_positive(select(x < 0, 1 - x, abs(x)))
    sine = abs(apply("sin", math.pi * (x - apply("round_even", x))))
    result = select(x < 0, math.log(math.pi) - scalar.log(sine) - positive, positive)
    result = select(scalar.equal(x, 1) | scalar.equal(x, 2), 0, result)
    return select(scalar.equal(abs(x), math.inf), math.inf, result)


def _log_gamma_reference(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):  # The latter is a pole.
        return math.inf


@op(
    reference=np.vectorize(_log_gamma_reference, otypes=[float]),
    samples=[case("f32[n, 9] in -6..30"), case("f64[n] in -6..30")],
)
def lgamma(data: Floats) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return elementwise(lambda x: _log_gamma(x.astype("float64")).astype(x.dtype), data)
