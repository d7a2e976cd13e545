"""Arithmetic, logic and casts on corresponding elements. Operands are promoted as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relayvm import dtypes
from relayvm.errors import ParseError
from relayvm.frontend.operands import in_floats
from relayvm.frontend.recipes import special
from relayvm.frontend.recipes.activations import UNARY
from relayvm.frontend.recipes.bits import join_bits, same_bits, split_bits
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor, cast
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype, in_shape, widened


def unary(names: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(node: Node, /, x: Expr) -> Expr:
        return operator(in_dtype(x, node.dtype))


def binary(names: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(node: Node, /, a: Number, b: Number) -> Expr:
        return operator(as_tensor(a, node.dtype), as_tensor(b, node.dtype))


def _sign(x: Expr) -> Expr:
    """NaN has the sign 0."""
    return x if x.dtype == "bool" else ops.where(ops.isnan(x), 0, ops.sign(x))


def _signbit(x: Expr) -> Expr:
    return (ops.copysign(1, widened(x)) if x.dtype in dtypes.FLOATS else in_dtype(x, "float32")) < 0


def _times_log(log: Callable[[Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    def operator(x: Expr, y: Expr) -> Expr:
        is_zero = ops.logical_and(ops.equal(x, 0), ops.logical_not(ops.isnan(y)))
        return ops.where(is_zero, 0, x * log(y))

    return operator


def _ignoring_nan(pick: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: ops.where(ops.isnan(a), b, ops.where(ops.isnan(b), a, pick(a, b)))


for _name, _operator in UNARY.items():
    unary(_name.lower(), _operator)
unary("erf", ops.erf)
unary("erfc", ops.erfc)
unary("erfinv", special.erfinv)
unary("exp2", lambda x: ops.power(2, x))
unary("lgamma", ops.lgamma)
unary("log10", ops.log10)
unary("log2", ops.log2)
unary("rsqrt", ops.rsqrt)
unary("sign sgn", _sign)
unary("_neg_view", ops.negative)
unary("square", lambda x: x * x)
unary("trunc", ops.trunc)

binary("atan2", ops.atan2)
binary("copysign.Tensor copysign.Scalar", ops.copysign)
binary("fmax", _ignoring_nan(ops.maximum))
binary("fmin", _ignoring_nan(ops.minimum))
binary("fmod.Tensor fmod.Scalar", ops.trunc_mod)
binary("hypot", special.hypot)
binary("maximum max.other", ops.maximum)
binary("minimum min.other", ops.minimum)
binary("pow.Tensor_Tensor pow.Scalar", ops.power)
binary("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", ops.floor_mod)
binary("special_xlog1py", _times_log(ops.log1p))
binary("xlogy.Tensor", _times_log(ops.log))


def _factors(a: Number, b: Number, dtype: str) -> tuple[Expr, Expr]:
    """A single number scales half precision without first being rounded to it."""
    if dtype in dtypes.HALVES and not (isinstance(b, Expr) and (b.rank or b.dtype == dtype)):
        return widened(as_tensor(a, dtype)), as_tensor(b, "float32")
    return as_tensor(a, dtype), as_tensor(b, dtype)


def scaled(x: Expr, factor: Number) -> Expr:
    return x if factor == 1 else x * as_tensor(factor, x.dtype)


@converts("add.Tensor", "add.Scalar")
def add(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr:
    dtype = "uint8" if node.dtype == "bool" else node.dtype
    return as_tensor(a, dtype) + scaled(as_tensor(b, dtype), alpha)


@converts("sub.Tensor", "sub.Scalar")
def sub(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr:
    return as_tensor(a, node.dtype) - scaled(as_tensor(b, node.dtype), alpha)


@converts("rsub.Tensor", "rsub.Scalar")
def rsub(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr:
    return sub(node, b, a, alpha)


@converts("mul.Tensor", "mul.Scalar")
def mul(node: Node, /, a: Number, b: Number) -> Expr:
    return (ops.logical_and if node.dtype == "bool" else ops.multiply)(*_factors(a, b, node.dtype))


@converts("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode", "true_divide.Tensor")
def div(node: Node, /, a: Number, b: Number, *, rounding_mode: str | None = None) -> Expr:
    operators: dict[str | None, Callable[[Expr, Expr], Expr]] = {
        None: ops.divide,
        "trunc": ops.trunc_divide,
        "floor": _floor_divide,
    }
    if rounding_mode not in operators:
        raise ParseError(f'rounding_mode must be "trunc" or "floor", but is "{rounding_mode}"')
    return operators[rounding_mode](*_factors(a, b, node.dtype))


@converts("floor_divide")
def floor_divide(node: Node, /, a: Number, b: Number) -> Expr:
    return div(node, a, b, rounding_mode="floor")


def _floor_divide(a: Expr, b: Expr) -> Expr:
    """As in Python, the quotient goes with the remainder: 1 // 0.1 is 9, though 1 / 0.1 is 10."""
    if a.dtype not in dtypes.FLOATS:
        return ops.floor_divide(a, b)
    a, b = widened(a), widened(b)
    rest = ops.trunc_mod(a, b)
    is_over = ops.logical_and(ops.not_equal(rest, 0), ops.logical_xor(rest < 0, b < 0))
    quotient = ops.round_even((a - rest) / b) - is_over.astype(a.dtype)
    return ops.where(ops.equal(b, 0), a / b, quotient)


_POWERS: dict[float, Callable[[Expr], Expr]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: ops.sqrt,
    -0.5: ops.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@converts("pow.Tensor_Scalar")
def power(node: Node, /, x: Expr, exponent: Number) -> Expr:
    base = widened(in_dtype(x, node.dtype))
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](base)
    return ops.power(base, as_tensor(exponent, base.dtype))


@converts("fake_quantize_per_tensor_affine_cachemask")
def fake_quantize(x: Expr, scale: float, zero: int, low: int, high: int) -> list[Expr]:
    """The second output serves only gradients."""
    x, step = widened(x), as_tensor(scale, "float32")
    steps = ops.round_even(x * in_dtype(1 / step, x.dtype)).astype("float32")
    return [ops.clip(steps, low - zero, high - zero) * step]


@converts("round.decimals")
def round_decimals(x: Expr, *, decimals: int) -> Expr:
    unit = 10.0 ** abs(decimals)
    if decimals < 0:
        return in_floats(lambda x: ops.round_even(x / unit) * unit, x)
    return in_floats(lambda x: ops.round_even(x * unit) / unit, x)


@converts("clamp", "clamp.Tensor", "clip", "clamp_min", "clamp_min.Tensor", "hardtanh")
def clamp(node: Node, /, x: Expr, low: Number | None, high: Number | None = None) -> Expr:
    x = in_dtype(x, node.dtype)
    x = x if low is None else ops.maximum(x, as_tensor(low, node.dtype))
    return x if high is None else ops.minimum(x, as_tensor(high, node.dtype))


@converts("clamp_max", "clamp_max.Tensor")
def clamp_max(node: Node, /, x: Expr, high: Number) -> Expr:
    return clamp(node, x, None, high)


@converts("lerp.Scalar", "lerp.Tensor")
def lerp(start: Expr, end: Expr, weight: Number) -> Expr:
    """Measured from the nearer end, so that both ends are exact."""
    start, end = widened(start), widened(end)
    share, gap = as_tensor(weight, start.dtype), end - start
    return ops.where(ops.abs_(share) < 0.5, start + share * gap, end - (1 - share) * gap)


def _comparison(name: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(f"{name}.Tensor", f"{name}.Scalar")
    def convert(node: Node, /, a: Number, b: Number) -> Expr:
        dtype = node.common_dtype
        return operator(as_tensor(a, dtype), as_tensor(b, dtype))


def _test(name: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(name)
    def convert(x: Expr) -> Expr:
        return operator(x)


_comparison("eq", ops.equal)
_comparison("ge", ops.greater_equal)
_comparison("gt", ops.greater)
_comparison("le", ops.less_equal)
_comparison("lt", ops.less)
_comparison("ne", ops.not_equal)

_test("isfinite", ops.isfinite)
_test("isinf", ops.isinf)
_test("isnan", ops.isnan)
_test("signbit", _signbit)

unary("bitwise_not", ops.bitwise_not)
unary("logical_not", ops.logical_not)

binary("logical_and", ops.logical_and)
binary("logical_or", ops.logical_or)
binary("logical_xor", ops.logical_xor)


def _bitwise(name: str, method: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    scalar = "Tensor_Scalar" if "shift" in name else "Scalar"
    overloads = (f"bitwise_{name}.{kind}" for kind in ("Tensor", scalar, "Scalar_Tensor"))
    binary(f"{' '.join(overloads)} __{method}__.Tensor __{method}__.Scalar", operator)


_bitwise("and", "and", ops.bitwise_and)
_bitwise("or", "or", ops.bitwise_or)
_bitwise("xor", "xor", ops.bitwise_xor)
_bitwise("left_shift", "lshift", ops.left_shift)
_bitwise("right_shift", "rshift", ops.right_shift)


@converts("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(node: Node, /, condition: Expr, a: Number, b: Number) -> Expr:
    condition = in_dtype(condition, "bool")
    return ops.where(condition, as_tensor(a, node.dtype), as_tensor(b, node.dtype))


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(node: Node, /, x: Expr, mask: Expr, value: Number) -> Expr:
    return where(node, mask, value, x)


@converts("_to_copy", "to.dtype", "to.dtype_layout", "to.device", "type_as")
def to(node: Node, /, x: Expr, *how: Any, dtype: str | None = None, copy: bool = False) -> Expr:
    """However the dtype is asked for, the node states it."""
    return cast(x, node.dtype)


@converts("view.dtype")
def view_as_dtype(x: Expr, dtype: str) -> Expr:
    """The last axis grows or shrinks to hold the same bytes."""
    old, new = dtypes.itemsize(x.dtype), dtypes.itemsize(dtype)
    if old == new:
        return same_bits(x, dtype)
    *leading, length = x.shape
    if old > new:
        return in_shape(split_bits(x, dtype), [*leading, length * (old // new)])
    return join_bits(in_shape(x, [*leading, length // (new // old), new // old]), dtype)


converts("prims::convert_element_type")(cast)
