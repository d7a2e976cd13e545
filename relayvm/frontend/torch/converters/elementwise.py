"""Arithmetic, comparison and logic on corresponding elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relayvm.frontend.operands import with_dtype
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops


def _unary(names: str, operator: Callable[[Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(node: Node, /, x: Expr) -> Expr:
        return operator(with_dtype(x, node.dtype))


def _binary(names: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(*names.split())
    def convert(node: Node, /, a: Number, b: Number) -> Expr:
        return operator(as_tensor(a, node.dtype), as_tensor(b, node.dtype))


def _comparison(name: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(f"{name}.Tensor", f"{name}.Scalar")
    def convert(node: Node, /, a: Number, b: Number) -> Expr:
        return operator(as_tensor(a, node.common_dtype), as_tensor(b, node.common_dtype))


_unary("abs", ops.abs_)
_unary("bitwise_not", ops.bitwise_not)
_unary("cos", ops.cos)
_unary("erf", ops.erf)
_unary("exp", ops.exp)
_unary("log", ops.log)
_unary("logical_not", ops.logical_not)
_unary("neg", ops.negative)
_unary("reciprocal", lambda x: 1 / x)
_unary("rsqrt", ops.rsqrt)
_unary("sin", ops.sin)
_unary("sqrt", ops.sqrt)

_binary("bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar", ops.bitwise_and)
_binary("bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar", ops.bitwise_or)
_binary("div.Tensor div.Scalar", ops.divide)
_binary("logical_and", ops.logical_and)
_binary("logical_or", ops.logical_or)
_binary("maximum", ops.maximum)
_binary("minimum", ops.minimum)
_binary("mul.Tensor mul.Scalar", ops.multiply)
_binary("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", ops.power)

_comparison("eq", ops.equal)
_comparison("ge", ops.greater_equal)
_comparison("gt", ops.greater)
_comparison("le", ops.less_equal)
_comparison("lt", ops.less)
_comparison("ne", ops.not_equal)


def _scaled(x: Number, alpha: Number, dtype: str) -> Expr:
    is_one = isinstance(alpha, int | float) and alpha == 1
    return as_tensor(x, dtype) if is_one else as_tensor(x, dtype) * as_tensor(alpha, dtype)


@converts("add.Tensor", "add.Scalar")
def add(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr:
    return as_tensor(a, node.dtype) + _scaled(b, alpha, node.dtype)


@converts("sub.Tensor", "sub.Scalar")
def sub(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr:
    return as_tensor(a, node.dtype) - _scaled(b, alpha, node.dtype)


@converts("rsub.Tensor", "rsub.Scalar")
def rsub(node: Node, /, a: Number, b: Number, alpha: Number = 1) -> Expr:
    return sub(node, b, a, alpha)


@converts("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(node: Node, /, condition: Expr, a: Number, b: Number) -> Expr:
    condition = with_dtype(condition, "bool")
    return ops.where(condition, as_tensor(a, node.dtype), as_tensor(b, node.dtype))


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(node: Node, /, x: Expr, mask: Expr, value: Number) -> Expr:
    return where(node, mask, value, x)


@converts("_to_copy", "to.dtype", "to.dtype_layout", "to.device", "to.other", "type_as")
def to(node: Node, /, x: Expr, *how: Any, dtype: str | None = None, copy: bool = False) -> Expr:
    """However the dtype is asked for, the node states it."""
    return with_dtype(x, node.dtype)
