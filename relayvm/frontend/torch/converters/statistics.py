"""Medians, modes and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant, move_axis
from relayvm.frontend.recipes.indexing import combine_segments, from_start, segment_sizes
from relayvm.frontend.recipes.reshaping import flat
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor, at_least_1d, axis_of
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import reduction
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.cumulative import running_max
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.indexing import gather, take
from relayvm.ops.sorting import argsort
from relayvm.sizes import Size

# Each of these rules takes sorted rows, whose NaNs come last, and gives one position in each.


def _numbers_in(rows: Expr) -> Expr:
    return reduction.sum_(ops.logical_not(ops.isnan(rows)).astype("int64"), -1, True)


def _middle_of_numbers(rows: Expr) -> Expr:
    return ops.right_shift(ops.maximum(_numbers_in(rows) - 1, 0), 1)


def _middle_or_nan(rows: Expr) -> Expr:
    numbers = _numbers_in(rows)
    return ops.where(numbers < from_sizes([rows.shape[-1]]), numbers, _middle_of_numbers(rows))


def _end_of_longest_run(rows: Expr) -> Expr:
    places = iota(rows.shape[-1])
    is_new = ops.not_equal(rows, take(rows, places - 1, -1, mode="clip"))
    starts = running_max(ops.where(is_new, places, 0), -1)
    return reduction.argmax(places - starts, -1, True, dtype="int64")


def _order_statistic(name: str, choose: Callable[[Expr], Expr]) -> Callable[..., list[Expr]]:
    @converts(name)
    def convert(block: Builder, /, x: Expr, dim: int, keepdim: bool) -> list[Expr]:
        axis = axis_of(x, dim)
        rows = move_axis(at_least_1d(x), axis, -1)
        block.require(rows.shape[-1] > 0, f"{name.partition('.')[0]} needs an axis with elements")
        order = block.emit(argsort(rows, -1, dtype="int64"))
        place = gather(order, choose(block.emit(gather(rows, order, axis=-1))), axis=-1)
        shape = [*x.shape[:axis], *[1] * (keepdim and x.rank > 0), *x.shape[axis + 1 :]]
        return [in_shape(part, shape) for part in (gather(rows, place, axis=-1), place)]

    return convert


def _median(name: str, choose: Callable[[Expr], Expr]) -> None:
    along = _order_statistic(f"{name}.dim", choose)

    @converts(name)
    def of_all(block: Builder, /, x: Expr) -> Expr:
        """Of nothing it is NaN, or what casting that to an integer gives on x86."""
        lowest = dtypes.limits(x.dtype)[0] if x.dtype in ("int32", "int64") else 0
        nothing = constant(math.nan if x.dtype in dtypes.FLOATS else lowest, x.dtype)
        is_empty = sizes.equal(sizes.product(x.shape), 0)
        return block.branch(is_empty, lambda: nothing, lambda: along(block, flat(x), 0, False)[0])


_median("median", _middle_or_nan)
_median("nanmedian", _middle_of_numbers)
_order_statistic("mode", _end_of_longest_run)


@converts("histc")
def histogram(block: Builder, /, x: Expr, bins: int, low: Number, high: Number) -> Expr:
    """Equal bounds stand for the data's own, and if those are equal too they move 1 apart."""
    x = block.emit(flat(widened(x)))
    first, last = (as_tensor(bound, x.dtype) for bound in (low, high))
    if low == high:
        is_empty = from_sizes([sizes.equal(x.shape[0], 0)], (), "bool")
        first, last = (
            ops.where(is_empty, 0, reduction.min_(x)),
            ops.where(is_empty, 0, reduction.max_(x)),
        )
        margin = ops.equal(first, last).astype(x.dtype)
        first, last = first - margin, last + margin
    is_finite = ops.logical_and(ops.isfinite(first), ops.isfinite(last))
    block.require(ops.logical_and(is_finite, first < last), "a histogram needs a finite range")
    places = ops.minimum(((x - first) * bins / (last - first)).astype("int64"), bins - 1)
    is_inside = ops.logical_and(first <= x, x <= last)
    return segment_sizes(block, ops.where(is_inside, places, -1), bins, 1)


@converts("bincount")
def bincount(
    block: Builder, node: Node, /, x: Expr, weights: Expr | None, min_length: Size
) -> Expr:
    ids = block.emit(from_start(in_dtype(x, "int64")))
    needed = ops.maximum(reduction.max_(ids) + 1, from_sizes([min_length]))
    count = block.read_size(needed, "bins", signed=False)
    if weights is None:
        return segment_sizes(block, ids, count, 1)
    return combine_segments(block, in_dtype(weights, node.dtype), ids, count, "add")
