"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.operands import with_axes, with_shape
from relayvm.frontend.onnx.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction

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


_reduction("ReduceLogSumExp", _log_sum_exp)
_reduction("ReduceMax", _over(reduction.max_))
_reduction("ReduceMean", _over(reduction.mean))
_reduction("ReduceMin", _over(reduction.min_))
_reduction("ReduceProd", _over(reduction.prod))
_reduction("ReduceSum", _over(reduction.sum_))


def _position(op_type: str, operator: Callable[..., Expr]) -> None:
    @converts(op_type)
    def convert(data: Expr, *, axis: int, keepdims: bool, select_last_index: bool = False) -> Expr:
        last = bool(select_last_index)
        return operator(data, axis, bool(keepdims), select_last_index=last, dtype="int64")


_position("ArgMax", reduction.argmax)
_position("ArgMin", reduction.argmin)
