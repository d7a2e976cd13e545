"""Operators that order elements, search among ordered ones, or find the distinct ones."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant, take_one, with_axis
from relayvm.frontend.recipes.indexing import distinct
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr, Tuple
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes
from relayvm.ops.helpers import in_dtype
from relayvm.ops.indexing import take
from relayvm.ops.reduction import all_, sum_
from relayvm.ops.shape import expand_dims
from relayvm.ops.sorting import searchsorted, topk


@converts("TopKV2")
def top_k(block: Builder, /, x: Expr, k: Expr, *, sorted: bool, index_type: str) -> Expr:
    """The result is always sorted, which is one of the orders that `sorted=False` allows."""
    return topk(x, block.read_size(k, "k", signed=False), dtype=index_type, allowzero=True)


@converts("NthElement")
def nth_element(block: Builder, /, x: Expr, n: Expr, *, reverse: bool) -> Expr:
    position = block.read_size(n, "n", signed=False)
    first = topk(x, position + 1, ret_type="values", is_ascend=not reverse)
    return take_one(first, position, x.rank - 1)


@converts("InTopKV2")
def in_top_k(scores: Expr, targets: Expr, k: Expr) -> Expr:
    """Ties count as inside. A target out of range, or a score that is not finite, gives False."""
    own = take(scores, targets, axis=1, batch_dims=1)
    better = sum_((scores > expand_dims(own, 1)).astype(k.dtype), 1)
    is_class = ops.logical_and(targets >= 0, targets < from_sizes(scores.shape[1:], (), k.dtype))
    return ops.logical_and(ops.logical_and(is_class, all_(ops.isfinite(scores), 1)), better < k)


@converts("LowerBound")
def lower_bound(rows: Expr, values: Expr, *, out_type: str) -> Expr:
    return searchsorted(rows, values, dtype=out_type)


@converts("UpperBound")
def upper_bound(rows: Expr, values: Expr, *, out_type: str) -> Expr:
    return searchsorted(rows, values, right=True, dtype=out_type)


@converts("Bucketize")
def bucketize(x: Expr, *, boundaries: Sequence[float]) -> Expr:
    dtype = x.dtype if x.dtype in dtypes.FLOATS else "float32"
    return searchsorted(constant(boundaries, dtype), in_dtype(x, dtype), right=True)


@converts("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2")
def unique(block: Builder, /, x: Expr, axis: Expr | None = None, *, out_idx: str) -> Expr:
    def along(at: int) -> Expr:
        values, _, inverse, counts = distinct(block, x, at, in_order=False, nans_differ=True)
        return Tuple([values, in_dtype(inverse, out_idx), in_dtype(counts, out_idx)])

    return along(0) if axis is None or axis.shape == (0,) else with_axis(block, axis, x.rank, along)
