"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import sizes
from relayvm.frontend.builder import Builder, as_condition
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import in_floats, with_axes, with_axis
from relayvm.frontend.recipes.reductions import (
    Axes,
    Rule,
    euclidean_norm,
    log_sum_exp,
    over,
    running,
    through_floats,
    total,
)
from relayvm.ir.expr import Expr
from relayvm.ops import cumulative, elementwise, reduction
from relayvm.ops.linalg import det


def _reduction(op_type: str, rule: Rule) -> None:
    @converts(op_type)
    def convert(
        block: Builder,
        /,
        data: Expr,
        axes: Expr | None = None,
        *,
        keepdims: bool,
        noop_with_empty_axes: bool = False,
    ) -> Expr:
        def along(chosen: Axes) -> Expr:
            return rule(data, chosen, bool(keepdims))

        if axes is None or axes.shape == (0,):
            return along(() if noop_with_empty_axes else tuple(range(data.rank)))
        return with_axes(block, axes, data.rank, along)


def _mean(x: Expr, axes: Axes, keepdims: bool) -> Expr:
    """In ONNX Runtime the mean of nothing is 0."""
    mean = over(reduction.mean)(x, axes, keepdims)
    has_terms = sizes.product(x.shape[axis] for axis in axes) > 0
    return mean if sizes.prove(has_terms) else elementwise.where(as_condition(has_terms), mean, 0)


_reduction("ReduceL1", lambda x, *how: total(elementwise.abs_(x), *how))
_reduction("ReduceL2", through_floats(euclidean_norm))
_reduction("ReduceLogSum", through_floats(lambda x, *how: elementwise.log(total(x, *how))))
_reduction("ReduceLogSumExp", through_floats(log_sum_exp))
_reduction("ReduceMax", over(reduction.max_))
_reduction("ReduceMean", _mean)
_reduction("ReduceMin", over(reduction.min_))
_reduction("ReduceProd", over(reduction.prod))
_reduction("ReduceSum", total)
_reduction("ReduceSumSquare", lambda x, *how: total(x * x, *how))


def _position(op_type: str, operator: Callable[..., Expr]) -> None:
    @converts(op_type)
    def convert(data: Expr, *, axis: int, keepdims: bool, select_last_index: bool = False) -> Expr:
        last = bool(select_last_index)
        return operator(data, axis, bool(keepdims), select_last_index=last, dtype="int64")


_position("ArgMax", reduction.argmax)
_position("ArgMin", reduction.argmin)


def _running(op_type: str, operator: Callable[..., Expr]) -> None:
    @converts(op_type)
    def convert(block: Builder, /, x: Expr, axis: Expr, *, exclusive: bool, reverse: bool) -> Expr:
        def along(chosen: int) -> Expr:
            return running(operator, x, chosen, exclusive=bool(exclusive), reverse=bool(reverse))

        return with_axis(block, axis, x.rank, along)


_running("CumProd", cumulative.cumprod)
_running("CumSum", cumulative.cumsum)


@converts("LogCumSumExp")
def log_cum_sum_exp(x: Expr, *, axis: int) -> Expr:
    return in_floats(lambda wide: cumulative.logcumsumexp(wide, axis), x)


@converts("Det")
def det_(x: Expr) -> Expr:
    return det(x)
