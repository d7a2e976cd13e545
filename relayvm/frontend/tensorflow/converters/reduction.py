"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable

from relayvm import dtypes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import with_axes, with_axis
from relayvm.frontend.recipes.reductions import Rule, euclidean_norm, over, running, through_floats
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import cumulative, reduction
from relayvm.ops.elementwise import isnan, where


def _reduction(op: str, rule: Rule) -> None:
    @converts(op)
    def convert(block: Builder, /, x: Expr, axes: Expr, *, keep_dims: bool) -> Expr:
        return with_axes(block, axes, x.rank, lambda chosen: rule(x, chosen, keep_dims))


_reduction("All", over(reduction.all_))
_reduction("Any", over(reduction.any_))
_reduction("EuclideanNorm", through_floats(euclidean_norm))
_reduction("Max", over(reduction.max_))
_reduction("Mean", over(reduction.mean))
_reduction("Min", over(reduction.min_))
_reduction("Prod", over(reduction.prod))
_reduction("Sum", over(reduction.sum_))


@converts("L2Loss")
def l2_loss(x: Expr) -> Expr:
    return reduction.sum_(x * x) / 2


def _position(op: str, operator: Callable[..., Expr], worst: float) -> None:
    @converts(op)
    def convert(block: Builder, /, x: Expr, axis: Expr, *, output_type: str) -> Expr:
        """TensorFlow passes over a NaN, where Relay would choose it."""
        x = block.emit(where(isnan(x), worst, x)) if x.dtype in dtypes.FLOATS else x
        return with_axis(block, axis, x.rank, lambda at: operator(x, at, dtype=output_type))


_position("ArgMax", reduction.argmax, -math.inf)
_position("ArgMin", reduction.argmin, math.inf)


def _running(op: str, operator: Callable[..., Expr]) -> None:
    @converts(op)
    def convert(block: Builder, /, x: Expr, axis: Expr, *, exclusive: bool, reverse: bool) -> Expr:
        def along(chosen: int) -> Expr:
            return running(operator, x, chosen, exclusive=exclusive, reverse=reverse)

        return with_axis(block, axis, x.rank, along)


_running("Cumprod", cumulative.cumprod)
_running("Cumsum", cumulative.cumsum)
_running("CumulativeLogsumexp", cumulative.logcumsumexp)
