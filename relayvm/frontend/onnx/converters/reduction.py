"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import flip, with_axes, with_axis, with_dtype, with_shape
from relayvm.frontend.precision import in_floats, widened
from relayvm.ir.expr import Expr
from relayvm.ops import cumulative, elementwise, reduction
from relayvm.ops.determinant import det
from relayvm.ops.einsum import einsum

Axes = tuple[int, ...]
Rule = Callable[[Expr, Axes, bool], Expr]


def _over(operator: Callable[..., Expr]) -> Rule:
    """Relay reads no axes as all of them, and ONNX as none."""
    return lambda data, axes, keepdims: operator(data, axes, keepdims) if axes else data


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


def _log_sum_exp(data: Expr, axes: Axes, keepdims: bool) -> Expr:
    if not axes:
        return data
    peak = reduction.max_(data, axes, True)
    shift = elementwise.where(elementwise.isfinite(peak), peak, elementwise.zeros_like(peak))
    total = reduction.sum_(elementwise.exp(data - shift), axes, keepdims)
    return elementwise.log(total) + with_shape(shift, total.shape)


def _in_floats(rule: Rule) -> Rule:
    return lambda data, axes, keepdims: in_floats(lambda x: rule(x, axes, keepdims), data)


_sum = _over(reduction.sum_)

_reduction("ReduceL1", lambda x, *how: _sum(elementwise.abs_(x), *how))
_reduction("ReduceL2", _in_floats(lambda x, *how: elementwise.sqrt(_sum(x * x, *how))))
_reduction("ReduceLogSum", _in_floats(lambda x, *how: elementwise.log(_sum(x, *how))))
_reduction("ReduceLogSumExp", _in_floats(_log_sum_exp))
_reduction("ReduceMax", _over(reduction.max_))
_reduction("ReduceMean", _over(reduction.mean))
_reduction("ReduceMin", _over(reduction.min_))
_reduction("ReduceProd", _over(reduction.prod))
_reduction("ReduceSum", _sum)
_reduction("ReduceSumSquare", lambda x, *how: _sum(x * x, *how))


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
            def oriented(data: Expr) -> Expr:
                return flip(data, chosen) if reverse else data

            totals = operator(oriented(widened(x)), chosen, exclusive=bool(exclusive))
            return with_dtype(oriented(totals), x.dtype)

        return with_axis(block, axis, x.rank, along)


_running("CumProd", cumulative.cumprod)
_running("CumSum", cumulative.cumsum)


@converts("LogCumSumExp")
def log_cum_sum_exp(x: Expr, *, axis: int) -> Expr:
    return in_floats(lambda wide: cumulative.logcumsumexp(wide, axis), x)


@converts("Einsum")
def einsum_(*operands: Expr, equation: str) -> Expr:
    return einsum(operands, equation)


@converts("Det")
def det_(x: Expr) -> Expr:
    return det(x)
