"""Comparison, logic, choosing, and operators on bits."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.torch.converters.elementwise import binary, unary
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype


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

unary("bitwise_not", ops.bitwise_not)
unary("logical_not", ops.logical_not)

binary("logical_and", ops.logical_and)
binary("logical_or", ops.logical_or)
binary("logical_xor", ops.logical_xor)
binary("bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar", ops.bitwise_and)
binary("bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar", ops.bitwise_or)
binary("bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar", ops.bitwise_xor)
binary("bitwise_left_shift.Tensor __lshift__.Tensor __lshift__.Scalar", ops.left_shift)
binary("bitwise_right_shift.Tensor __rshift__.Tensor __rshift__.Scalar", ops.right_shift)


@converts("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(node: Node, /, condition: Expr, a: Number, b: Number) -> Expr:
    condition = in_dtype(condition, "bool")
    return ops.where(condition, as_tensor(a, node.dtype), as_tensor(b, node.dtype))


@converts("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(node: Node, /, x: Expr, mask: Expr, value: Number) -> Expr:
    return where(node, mask, value, x)
