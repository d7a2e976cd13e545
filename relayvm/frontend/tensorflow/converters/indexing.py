"""Operators that read or write at indices, or find them. On the CPU none may be negative."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar, constant, with_axis
from relayvm.frontend.recipes.indexing import (
    combine_segments,
    coordinates_first,
    from_start,
    look_up,
    positions,
    require_rising,
    segment_sizes,
    segments_or_zero,
)
from relayvm.frontend.recipes.ranges import all_below
from relayvm.frontend.recipes.reshaping import expanded, flat, merge_axes
from relayvm.frontend.recipes.slicing import concatenate
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import indexing, sorting, sparse
from relayvm.ops.creation import from_sizes, full, iota, ones, zeros
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import take
from relayvm.ops.reduction import all_, max_
from relayvm.ops.shape import expand_dims

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Min": "min", "Max": "max"}


@converts("GatherV2")
def gather_along(block: Builder, /, x: Expr, indices: Expr, axis: Expr, *, batch_dims: int) -> Expr:
    chosen = from_start(indices)
    return with_axis(
        block, axis, x.rank, lambda at: indexing.take(x, chosen, at, batch_dims, "raise")
    )


@converts("Gather", "ResourceGather")
def gather(
    x: Expr, indices: Expr, *, validate_indices: bool, batch_dims: int = 0, dtype: str = ""
) -> Expr:
    shared = batch_dims + indices.rank * (batch_dims < 0)
    return indexing.take(x, from_start(indices), shared, shared, "raise")


@converts("GatherNd", "ResourceGatherNd")
def gather_nd(x: Expr, indices: Expr, *, dtype: str = "") -> Expr:
    return indexing.gather_nd(x, coordinates_first(from_start(indices)))


@converts("Where")
def where(condition: Expr) -> Expr:
    return indexing.argwhere(condition, "int64")


@converts("ListDiff")
def list_diff(block: Builder, /, x: Expr, y: Expr, *, out_idx: str) -> list[Expr]:
    if (x.rank, y.rank) != (1, 1):
        raise TypeCheckError(f"expected vectors, but got {x.checked_type} and {y.checked_type}")
    ordered = sorting.sort(y)
    is_absent = ops.equal(*(sorting.searchsorted(ordered, x, right) for right in (False, True)))
    kept = positions(block, ops.logical_or(is_absent, ops.not_equal(x, x)))
    return [indexing.take(x, kept, 0), in_dtype(kept, out_idx)]


@converts("UnravelIndex")
def unravel_index(indices: Expr, dims: Expr) -> Expr:
    return indexing.unravel_index(indices, dims)


def _written(x: Expr, indices: Expr, updates: Expr, how: str) -> Expr:
    """A vector of indices has one coordinate for each update."""
    rows = from_start(indices if indices.rank > 1 else expand_dims(indices, 1))
    return indexing.scatter_nd(x, coordinates_first(rows), updates, how)


@converts("ScatterNd")
def scatter_nd(block: Builder, /, indices: Expr, updates: Expr, shape: Expr) -> Expr:
    blank = zeros(block.read_sizes(shape, "n", signed=False), updates.dtype)
    return _written(blank, indices, updates, "add")


def _tensor_scatter(how: str, *names: str) -> None:
    @converts(*names)
    def convert(x: Expr, indices: Expr, updates: Expr) -> Expr:
        return _written(x, indices, updates, how)


_tensor_scatter("update", "TensorScatterUpdate")
_tensor_scatter("add", "TensorScatterAdd", "ScatterNdNonAliasingAdd")
_tensor_scatter("min", "TensorScatterMin")
_tensor_scatter("max", "TensorScatterMax")


@converts("TensorScatterSub")
def tensor_scatter_sub(x: Expr, indices: Expr, updates: Expr) -> Expr:
    return _written(x, indices, -updates, "add")


@converts("InvertPermutation")
def invert_permutation(block: Builder, /, x: Expr) -> Expr:
    inverse = indexing.invert_permutation(from_start(x))
    is_valid = all_(ops.equal(take(inverse, x, 0), iota(x.shape[0], x.dtype)))
    return block.checked(inverse, is_valid, "a value occurs twice in a permutation")


@converts("SparseToDense")
def sparse_to_dense(
    block: Builder,
    /,
    indices: Expr,
    output_shape: Expr,
    values: Expr,
    default: Expr,
    *,
    validate_indices: bool,
) -> Expr:
    shape = block.read_sizes(output_shape, "n", signed=False)
    rows = indices if indices.rank == 2 else expand_dims(flat(indices), 1)
    places = sparse.ravel_rows(rows, shape, sizes.product(shape))
    if validate_indices:
        require_rising(block, places, "the indices are out of order, or repeated", strictly=True)
    blank = full(as_scalar(default), [sizes.product(shape)])
    written = indexing.scatter_elements(blank, places, expanded(values, places.shape))
    return in_shape(written, shape)


def _histograms(block: Builder, rows: Expr, size: Expr, weights: Expr) -> Expr:
    """One for each row. Values beyond the last bin are left out, and no weights means ones."""
    width, (height, _) = block.read_size(size, "bins", signed=False), rows.shape
    bins, values = from_sizes([width]), in_dtype(from_start(rows), "int64")
    ids = ops.where(values < bins, values + expand_dims(iota(height), 1) * bins, -1)
    amounts = block.branch(
        sizes.equal(sizes.product(weights.shape), 0),
        lambda: ones(rows.shape, weights.dtype),
        lambda: in_shape(weights, rows.shape),
    )
    totals = combine_segments(block, amounts, ids, height * width, "add")
    return in_shape(totals, [height, width])


@converts("Bincount")
def bincount(block: Builder, /, x: Expr, size: Expr, weights: Expr) -> Expr:
    return flat(_histograms(block, expand_dims(flat(x), 0), size, weights))


@converts("DenseBincount")
def dense_bincount(
    block: Builder, /, x: Expr, size: Expr, weights: Expr, *, binary_output: bool
) -> Expr:
    used = zeros([0], weights.dtype) if binary_output else weights
    counts = _histograms(block, x, size, used) if x.rank == 2 else bincount(block, x, size, used)
    return ops.minimum(counts, 1) if binary_output else counts


@converts("DynamicPartition")
def partition(block: Builder, /, x: Expr, partitions: Expr, *, num_partitions: int) -> list[Expr]:
    ids = flat(block.expect(partitions, x.shape[: partitions.rank]))
    is_valid = all_below(ids, num_partitions)
    rows = block.checked(merge_axes(x, 0, partitions.rank), is_valid, "a partition is out of range")
    return [take(rows, positions(block, ops.equal(ids, part)), 0) for part in range(num_partitions)]


@converts("DynamicStitch", "ParallelDynamicStitch")
def stitch(block: Builder, /, indices: Sequence[Expr], parts: Sequence[Expr]) -> Expr:
    pairs = list(zip(indices, parts, strict=True))
    places = concatenate([flat(block.expect(i, part.shape[: i.rank])) for i, part in pairs], 0)
    rows = concatenate([merge_axes(part, 0, index.rank) for index, part in pairs], 0)
    last = ops.maximum(max_(places), constant(-1, places.dtype))
    blank = zeros([block.read_size(last + 1, "n", signed=False), *rows.shape[1:]], rows.dtype)
    return _written(blank, places, rows, "update")


@converts("SparseReshape")
def sparse_reshape(indices: Expr, shape: Expr, new_shape: Expr) -> Expr:
    return sparse.sparse_reshape(indices, shape, new_shape)


def _unsorted(name: str, how: str) -> None:
    @converts(f"UnsortedSegment{name}", f"Segment{name}V2")
    def convert(block: Builder, /, x: Expr, ids: Expr, num_segments: Expr) -> Expr:
        count, start = block.read_size(num_segments, "segments", signed=False), None
        if x.dtype in dtypes.FLOATS and how in ("min", "max"):
            # An empty segment gives the most extreme number, and not infinity.
            limits = ml_dtypes.finfo(dtypes.to_numpy(x.dtype))  # type: ignore[no-untyped-call]
            start = constant(limits.max if how == "min" else limits.min, x.dtype)
        return in_dtype(combine_segments(block, x, ids, count, how, start), x.dtype)


def _in_order(block: Builder, x: Expr, ids: Expr, num_segments: Expr | None, how: str) -> Expr:
    ids = block.emit(in_dtype(from_start(block.expect(ids, x.shape[:1])), "int64"))
    require_rising(block, ids, "the segment ids are not in order")
    needed = ops.maximum(max_(ids), -1) + 1 if num_segments is None else num_segments
    count = block.read_size(needed, "segments", signed=False)
    if how in ("add", "mul"):
        result = combine_segments(block, x, ids, count, how)
    elif how == "sqrt_n":
        totals = combine_segments(block, x, ids, count, "add")
        counts = ops.maximum(segment_sizes(block, ids, count, x.rank), 1)
        result = totals / ops.sqrt(counts.astype(totals.dtype))
    else:
        result = segments_or_zero(block, x, ids, count, how)
    return in_dtype(result, x.dtype)


def _sorted(name: str, how: str) -> None:
    @converts(f"Segment{name}")
    def convert(block: Builder, /, x: Expr, ids: Expr) -> Expr:
        return _in_order(block, x, ids, None, how)


def _sparse(name: str, how: str) -> None:
    @converts(f"SparseSegment{name}", f"SparseSegment{name}WithNumSegments")
    def convert(
        block: Builder,
        /,
        x: Expr,
        indices: Expr,
        ids: Expr,
        num_segments: Expr | None = None,
        *,
        sparse_gradient: bool = False,
    ) -> Expr:
        return _in_order(block, look_up(x, indices), ids, num_segments, how)


for _name, _how in _REDUCTIONS.items():
    _unsorted(_name, _how)
    _sorted(_name, _how)
_sorted("Mean", "mean")
_sparse("Sum", "add")
_sparse("Mean", "mean")
_sparse("SqrtN", "sqrt_n")
