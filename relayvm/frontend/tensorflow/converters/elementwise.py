"""Arithmetic, comparison and logic on corresponding elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import with_dtype, with_shape
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops


def _unary(names: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(x: Expr) -> Expr:
        return operator(x)


def _binary(names: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(x: Expr, y: Expr) -> Expr:
        return operator(x, y)


_unary("Abs", ops.abs_)
_unary("Ceil", ops.ceil)
_unary("Cos", ops.cos)
_unary("Erf", ops.erf)
_unary("Erfc", lambda x: 1 - ops.erf(x))
_unary("Exp", ops.exp)
_unary("Floor", ops.floor)
_unary("Log", ops.log)
_unary("LogicalNot", ops.logical_not)
_unary("Neg", ops.negative)
_unary("Reciprocal Inv", lambda x: 1 / x)
_unary("Rsqrt", ops.rsqrt)
_unary("Sin", ops.sin)
_unary("Sqrt", ops.sqrt)
_unary("Square", lambda x: x * x)

_binary("Add AddV2", ops.add)
_binary("Div RealDiv", ops.divide)
_binary("Equal", ops.equal)
_binary("FloorDiv", ops.floor_divide)
_binary("FloorMod", ops.floor_mod)
_binary("Greater", ops.greater)
_binary("GreaterEqual", ops.greater_equal)
_binary("Less", ops.less)
_binary("LessEqual", ops.less_equal)
_binary("LogicalAnd", ops.logical_and)
_binary("LogicalOr", ops.logical_or)
_binary("Maximum", ops.maximum)
_binary("Minimum", ops.minimum)
_binary("Mul", ops.multiply)
_binary("NotEqual", ops.not_equal)
_binary("Pow", ops.power)
_binary("Sub", ops.subtract)


@converts("SquaredDifference")
def squared_difference(x: Expr, y: Expr) -> Expr:
    gap = x - y
    return gap * gap


@converts("AddN")
def add_n(block: Builder, /, terms: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: block.emit(a) + b, terms)


@converts("SelectV2")
def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return ops.where(condition, then, otherwise)


@converts("Select")
def select_rows(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A vector of conditions chooses along the first axis."""
    if condition.rank == 1:
        condition = with_shape(condition, [*condition.shape, *[1] * (then.rank - 1)])
    return ops.where(condition, then, otherwise)


@converts("Cast")
def cast(x: Expr, *, DstT: str) -> Expr:
    return with_dtype(x, supported(DstT))
