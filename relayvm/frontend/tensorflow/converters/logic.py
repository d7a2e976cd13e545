"""Comparison, logic, choosing, and operators on bits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from relayvm import dtypes
from relayvm.frontend.operands import constant
from relayvm.frontend.tensorflow.converters.elementwise import binary, unary
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_shape
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import expand_dims


def _width(x: Expr) -> int:
    return 8 * dtypes.itemsize(x.dtype)


def _count_ones(x: Expr) -> Expr:
    bits = ops.right_shift(expand_dims(x, x.rank), Constant(np.arange(_width(x), dtype=x.dtype)))
    return sum_(ops.bitwise_and(bits, 1).astype("uint8"), -1)


unary("Invert", ops.bitwise_not)
unary("IsFinite", ops.isfinite)
unary("IsInf", ops.isinf)
unary("IsNan", ops.isnan)
unary("LogicalNot", ops.logical_not)
unary("PopulationCount", _count_ones)

binary("BitwiseAnd", ops.bitwise_and)
binary("BitwiseOr", ops.bitwise_or)
binary("BitwiseXor", ops.bitwise_xor)
binary("Greater", ops.greater)
binary("GreaterEqual", ops.greater_equal)
binary("Less", ops.less)
binary("LessEqual", ops.less_equal)
binary("LogicalAnd", ops.logical_and)
binary("LogicalOr", ops.logical_or)

# TensorFlow holds a shift within the width.
binary("LeftShift", lambda x, y: ops.left_shift(x, ops.clip(y, 0, _width(x) - 1)))
binary("RightShift", lambda x, y: ops.right_shift(x, ops.clip(y, 0, _width(x) - 1)))


def _equality(op: str, operator: Callable[[Expr, Expr], Expr], *, if_unlike: bool) -> None:
    @converts(op)
    def convert(x: Expr, y: Expr, *, incompatible_shape_error: bool) -> Expr:
        """Sizes that turn out not to broadcast only at run time fail, since ranks are static."""
        pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
        known = [{a, b} - {1} for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
        if not incompatible_shape_error and any(len(lengths) > 1 for lengths in known):
            return constant(if_unlike, "bool")
        return operator(x, y)


_equality("Equal", ops.equal, if_unlike=False)
_equality("NotEqual", ops.not_equal, if_unlike=True)


@converts("ApproximateEqual")
def approximate_equal(x: Expr, y: Expr, *, tolerance: float) -> Expr:
    return ops.abs_(x - y) <= tolerance


@converts("SelectV2")
def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return ops.where(condition, then, otherwise)


@converts("Select")
def select_rows(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A vector of conditions chooses along the first axis."""
    if condition.rank == 1:
        condition = in_shape(condition, [*condition.shape, *[1] * (then.rank - 1)])
    return ops.where(condition, then, otherwise)
