"""Combining values that land on the same place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, full, ones, zeros
from relayvm.ops.helpers import in_dtype, widened
from relayvm.ops.indexing import scatter_nd
from relayvm.ops.reduction import all_
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size

# A scatter whose indices are settled: it takes the data, the updates and Relay's reduction.
Write: TypeAlias = Callable[[Expr, Expr, str], Expr]


def neutral(how: str, dtype: str) -> Expr:
    """The value that a reduction starts from."""
    lowest, highest = dtypes.limits(dtype)
    return constant({"add": 0, "mean": 0, "mul": 1, "min": highest, "max": lowest}[how], dtype)


def scatter(write: Write, data: Expr, updates: Expr, how: str, *, with_data: bool = True) -> Expr:
    """`write`, where "mean" weighs all of an element's updates alike, as Relay's does not.

    Without `with_data`, an element that gets any update is made of its updates alone.
    """
    if not with_data:
        data = write(data, full(neutral(how, data.dtype), updates.shape), "update")
    if how != "mean":
        return write(data, updates, how)
    own = full(constant(with_data, "int64"), data.shape)
    counts = ops.maximum(write(own, ones(updates.shape, "int64"), "add"), 1)
    if data.dtype in dtypes.FLOATS:
        totals = write(data.astype("float64"), updates.astype("float64"), "add")
        return (totals / counts.astype("float64")).astype(data.dtype)
    wide = "uint64" if data.dtype in dtypes.UNSIGNED else "int64"
    totals = write(data.astype(wide), updates.astype(wide), "add")
    return ops.floor_divide(totals, counts.astype(wide)).astype(data.dtype)


def combine_segments(
    block: Builder, data: Expr, ids: Expr, count: Size, how: str, start: Expr | None = None
) -> Expr:
    """For each of `count` segments, the slices of `data` that have its id, combined.

    A slice with a negative id is left out. Halves are combined in float32, and stay in it.
    """
    ids = in_dtype(block.expect(ids, data.shape[: ids.rank]), "int64")
    rows = widened(merge_axes(data, 0, ids.rank))
    block.require(
        all_(ids < from_sizes([count])), "a segment id is not below the number of segments"
    )
    first = neutral(how, rows.dtype) if start is None else in_dtype(start, rows.dtype)
    # What is left out lands in an extra first row.
    targets = expand_dims(ops.maximum(flat(ids) + 1, 0), 0)
    combined = scatter_nd(full(first, [count + 1, *rows.shape[1:]]), targets, rows, how)
    return narrow(combined, 0, 1, count)


def segment_sizes(block: Builder, ids: Expr, count: Size, rank: int) -> Expr:
    """How often each id occurs, along the first of `rank` axes."""
    counts = combine_segments(block, ones(ids.shape, "int64"), ids, count, "add")
    return expand_dims(counts, 1, rank - 1)


def segments_or_zero(block: Builder, data: Expr, ids: Expr, count: Size, how: str) -> Expr:
    """The "mean", "min" or "max" of each segment, or 0 if it is empty."""
    combined = combine_segments(block, data, ids, count, "add" if how == "mean" else how)
    counts = segment_sizes(block, ids, count, combined.rank)
    if how == "mean":
        return combined / ops.maximum(counts, 1).astype(combined.dtype)
    return ops.where(counts > 0, combined, zeros((), combined.dtype))


def require_rising(block: Builder, values: Expr, message: str, *, strictly: bool = False) -> None:
    pairs = sizes.maximum(values.shape[0] - 1, 0)
    earlier, later = (narrow(values, 0, start, pairs) for start in (0, values.shape[0] - pairs))
    block.require(all_(earlier < later if strictly else earlier <= later), message)
