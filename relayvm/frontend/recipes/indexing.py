"""Reading and writing at indices that come from data, and finding such indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant, move_axis
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import indexing
from relayvm.ops.creation import from_sizes, full, iota, ones, zeros
from relayvm.ops.elementwise import isnan, where
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.indexing import scatter_nd, take
from relayvm.ops.reduction import all_, any_
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.ops.sorting import group_rows
from relayvm.sizes import Size


def from_start(indices: Expr) -> Expr:
    """`indices`, for a framework in which a negative one is an error, and not from the end."""
    known = indices.tensor_type.values
    if indices.dtype in dtypes.UNSIGNED or (known and all(sizes.prove(i >= 0) for i in known)):
        return indices
    return indexing.non_negative(indices)


def coordinates_first(indices: Expr) -> Expr:
    """Most frameworks list coordinates along the last axis, and Relay along the first."""
    return move_axis(indices, -1, 0)


def positions(block: Builder, mask: Expr) -> Expr:
    """The indices at which a vector is not zero."""
    found = block.emit(indexing.argwhere(mask, "int64"))
    return in_shape(found, found.shape[:1])


def look_up(table: Expr, ids: Expr) -> Expr:
    """The rows of a table. An id that has none, a negative one included, fails the run."""
    return indexing.take(table, from_start(ids), 0, mode="raise")


class Distinct(NamedTuple):
    values: Expr
    first: Expr  # Where each value first appears.
    inverse: Expr  # Which value each slice of the data has.
    counts: Expr


def distinct(
    block: Builder, x: Expr, axis: int, *, in_order: bool, nans_differ: bool = False
) -> Distinct:
    """The distinct slices on an axis: sorted if `in_order`, or else as they first appear."""
    slices = move_axis(x, axis, 0)
    rows = in_shape(slices, [slices.shape[0], sizes.product(slices.shape[1:])])
    if nans_differ and x.dtype in dtypes.FLOATS:
        own = expand_dims(iota(rows.shape[0], "float64"), 1)
        marks = where(any_(isnan(rows), 1, True), own, 0)
        rows = concatenate([in_dtype(rows, "float64"), marks], 1)
    first, inverse, total, counts = block.fields(group_rows(rows, in_order, "int64"))
    count = block.read_size(total, "distinct", signed=False)
    first, counts = (take(padded, iota(count), axis=0) for padded in (first, counts))
    return Distinct(take(x, first, axis=axis), first, inverse, counts)


# A scatter whose indices are settled: it takes the data, the updates and Relay's reduction.
Write: TypeAlias = Callable[[Expr, Expr, str], Expr]


def neutral(how: str, dtype: str) -> Expr:
    """The value that a reduction starts from."""
    lowest, highest = dtypes.limits(dtype)
    return constant({"add": 0, "mean": 0, "mul": 1, "min": highest, "max": lowest}[how], dtype)


def scatter_with(
    write: Write, data: Expr, updates: Expr, how: str, *, with_data: bool = True
) -> Expr:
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
