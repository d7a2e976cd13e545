"""Operators on corresponding elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from relayvm import dtypes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.operands import as_scalar, with_dtype
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops


def _unary(op_type: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(op_type)
    def convert(x: Expr) -> Expr:
        return operator(x)


def _binary(op_type: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(op_type)
    def convert(a: Expr, b: Expr) -> Expr:
        return operator(a, b)


def _variadic(op_type: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(op_type)
    def convert(block: Builder, /, first: Expr, *others: Expr) -> Expr:
        return reduce(lambda a, b: operator(block.emit(a), b), others, first)


_unary("Abs", ops.abs_)
_unary("Ceil", ops.ceil)
_unary("Cos", ops.cos)
_unary("Erf", ops.erf)
_unary("Exp", ops.exp)
_unary("Floor", ops.floor)
_unary("IsNaN", ops.isnan)
_unary("Log", ops.log)
_unary("Neg", ops.negative)
_unary("Not", ops.logical_not)
_unary("Relu", ops.relu)
_unary("Round", ops.round_even)
_unary("Sigmoid", ops.sigmoid)
_unary("Sin", ops.sin)
_unary("Sqrt", ops.sqrt)
_unary("Tanh", ops.tanh)

_binary("Add", ops.add)
_binary("And", ops.logical_and)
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


@converts("Identity")
def identity(x: Expr) -> Expr:
    return x


@converts("Cast", since=6)
def cast(x: Expr, *, to: int, saturate: bool = True, round_mode: str = "up") -> Expr:
    """`saturate` and `round_mode` concern only the 8-bit floats."""
    return with_dtype(x, dtype_of(to))


@converts("CastLike")
def cast_like(x: Expr, like: Expr, *, saturate: bool = True, round_mode: str = "up") -> Expr:
    return with_dtype(x, like.dtype)


@converts("Where")
def where(condition: Expr, x: Expr, y: Expr) -> Expr:
    return ops.where(condition, x, y)


@converts("Mod")
def mod(a: Expr, b: Expr, *, fmod: bool) -> Expr:
    return ops.trunc_mod(a, b) if fmod else ops.floor_mod(a, b)


@converts("Pow")
def power(base: Expr, exponent: Expr) -> Expr:
    if base.dtype not in dtypes.FLOATS and exponent.dtype in dtypes.FLOATS:
        return ops.power(base.astype("float64"), exponent.astype("float64")).astype(base.dtype)
    if isinstance(exponent, Constant) and exponent.data.size == 1 and exponent.rank <= base.rank:
        exponent = as_scalar(exponent)  # So that a square becomes a product.
    return ops.power(base, with_dtype(exponent, base.dtype))


@converts("Clip")
def clip(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    if min is not None:
        x = ops.maximum(x, with_dtype(as_scalar(min), x.dtype))
    if max is not None:
        x = ops.minimum(x, with_dtype(as_scalar(max), x.dtype))
    return x


@converts("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return ops.clip(x * alpha + beta, 0, 1)


@converts("Gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    if approximate != "none":
        raise ParseError(f'approximate must be "none" or "tanh", but is "{approximate}"')
    return x * 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))
