"""Operators on corresponding elements, and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import ml_dtypes

from relayvm import dtypes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.operands import as_scalar, constant, in_floats
from relayvm.frontend.recipes.activations import UNARY
from relayvm.frontend.recipes.bits import same_bits
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.core import normalize_axis, require_choice
from relayvm.ops.helpers import cast_to, in_dtype, in_shape, widened

# What to add to the bits of a float64 so that clearing its fraction rounds it to a power of 2.
_FRACTION = (1 << 52) - 1
_CARRIES = {"down": 0, "nearest": 1 << 51, "up": _FRACTION}

# ONNX Runtime casts a float to these by way of a wider integer, so one that is out of range wraps.
_WRAPPED_FROM = {**dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32"), "uint32": "int64"}


def _unary(op_type: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(op_type)
    def convert(x: Expr) -> Expr:
        return operator(x)


def _binary(op_type: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(op_type)
    def convert(a: Expr, b: Expr, *, broadcast: bool = False, axis: int | None = None) -> Expr:
        """Before opset 7, a node could say at which axis of `a` those of `b` begin."""
        return operator(a, from_axis(b, a, axis) if broadcast and axis is not None else b)


def from_axis(part: Expr, whole: Expr, axis: int) -> Expr:
    """`part`, in the shape that broadcasts it along the axes of `whole` from `axis` on."""
    after = whole.rank - normalize_axis(axis, whole.rank) - part.rank
    return in_shape(part, (*part.shape, *[1] * after))


def _variadic(op_type: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(op_type)
    def convert(block: Builder, /, first: Expr, *others: Expr) -> Expr:
        return reduce(lambda a, b: operator(block.emit(a), b), others, first)


for _name, _operator in UNARY.items():
    _unary(_name, _operator)
_unary("BitwiseNot", ops.bitwise_not)
_unary("Erf", lambda x: in_floats(ops.erf, x))
_unary("IsNaN", ops.isnan)
_unary("Not", ops.logical_not)
_unary("Sign", ops.sign)

_binary("Add", ops.add)
_binary("And", ops.logical_and)
_binary("BitwiseAnd", ops.bitwise_and)
_binary("BitwiseOr", ops.bitwise_or)
_binary("BitwiseXor", ops.bitwise_xor)
_binary("Div", ops.divide)
_binary("Equal", ops.equal)
_binary("Greater", ops.greater)
_binary("GreaterOrEqual", ops.greater_equal)
_binary("Less", ops.less)
_binary("LessOrEqual", ops.less_equal)
_binary("Mul", ops.multiply)
_binary("Or", ops.logical_or)
_binary("Sub", ops.subtract)
_binary("Xor", ops.logical_xor)

_variadic("Max", ops.maximum)
_variadic("Min", ops.minimum)
_variadic("Sum", ops.add)


@converts("Mean")
def mean(block: Builder, /, first: Expr, *others: Expr) -> Expr:
    total = reduce(lambda a, b: block.emit(a) + widened(b), others, widened(first))
    return in_dtype(total / (1 + len(others)), first.dtype)


@converts("Identity")
def identity(x: Expr) -> Expr:
    return x


@converts("Cast", since=6)
def cast(x: Expr, *, to: int, saturate: bool = True, round_mode: str = "up") -> Expr:
    """`saturate` and `round_mode` concern only the 8-bit floats."""
    return _cast(x, dtype_of(to), saturate, round_mode)


@converts("CastLike")
def cast_like(x: Expr, like: Expr, *, saturate: bool = True, round_mode: str = "up") -> Expr:
    return _cast(x, like.dtype, saturate, round_mode)


@converts("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    return same_bits(x, dtype_of(to))


@converts("BitShift")
def bit_shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    if direction not in ("LEFT", "RIGHT"):
        raise ParseError(f'direction must be "LEFT" or "RIGHT", but is "{direction}"')
    return ops.left_shift(x, y) if direction == "LEFT" else ops.right_shift(x, y)


@converts("IsInf")
def is_inf(x: Expr, *, detect_negative: bool, detect_positive: bool) -> Expr:
    is_wanted = ops.where(x < 0, bool(detect_negative), bool(detect_positive))
    return ops.logical_and(ops.isinf(x), is_wanted)


@converts("Where")
def where(condition: Expr, x: Expr, y: Expr) -> Expr:
    return ops.where(condition, x, y)


@converts("Mod")
def mod(a: Expr, b: Expr, *, fmod: bool) -> Expr:
    return ops.trunc_mod(a, b) if fmod else ops.floor_mod(a, b)


def _power(base: Expr, exponent: Expr) -> Expr:
    if base.dtype not in dtypes.FLOATS and exponent.dtype in dtypes.FLOATS:
        return ops.power(base.astype("float64"), exponent.astype("float64")).astype(base.dtype)
    if isinstance(exponent, Constant) and exponent.data.size == 1 and exponent.rank <= base.rank:
        exponent = as_scalar(exponent)  # So that a square becomes a product.
    wide = base if exponent.dtype == base.dtype else widened(base)
    return in_dtype(ops.power(wide, in_dtype(exponent, wide.dtype)), base.dtype)


_binary("Pow", _power)


@converts("Clip")
def clip(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    if x.dtype in dtypes.FLOATS:  # A bound that is left out is finite.
        largest = float(ml_dtypes.finfo(dtypes.to_numpy(x.dtype)).max)  # type: ignore[no-untyped-call]
        min, max = min or constant(-largest, x.dtype), max or constant(largest, x.dtype)
    if min is not None:
        x = ops.maximum(x, in_dtype(as_scalar(min), x.dtype))
    if max is not None:
        x = ops.minimum(x, in_dtype(as_scalar(max), x.dtype))
    return x


def saturating_cast(x: Expr, dtype: str) -> Expr:
    """`x` as `dtype`. If that is a narrow float, what is too large becomes its greatest value."""
    if dtype not in dtypes.NARROW_FLOATS:
        return cast_to(x, dtype)
    wide = x if x.dtype == "float64" else cast_to(x, "float32")
    return ops.clip(wide, *dtypes.limits(dtype)).astype(dtype)


def _cast(x: Expr, dtype: str, saturate: bool, round_mode: str) -> Expr:
    """A cast as ONNX Runtime does it, to short integers and 8-bit floats too."""
    if dtype == "float8_e8m0fnu":
        require_choice(round_mode, list(_CARRIES), "round_mode")
        wide = ops.abs_(cast_to(x, "float64"))
        bits = ops.reinterpret(wide, "int64") + _CARRIES[round_mode]
        power = ops.reinterpret(ops.bitwise_and(bits, ~_FRACTION), "float64")
        x = ops.where(ops.isnan(wide), wide, power)
    if x.dtype in dtypes.FLOATS and dtype in _WRAPPED_FROM:
        x = cast_to(x, _WRAPPED_FROM[dtype])
    return saturating_cast(x, dtype) if saturate else cast_to(x, dtype)
