"""Operators whose indices come from data, or that find indices in it."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import dtypes, sizes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import (
    as_scalar,
    constant,
    move_axis,
    normalize_axis,
    take_one,
    with_dtype,
    with_shape,
)
from relayvm.ir.expr import Expr
from relayvm.ops import creation, detection, indexing, scatter, sorting
from relayvm.ops.creation import from_sizes, iota, ones
from relayvm.ops.elementwise import floor_divide, floor_mod, where
from relayvm.ops.shape import broadcast_to, expand_dims, transpose
from relayvm.ops.unique import group_rows


@converts("Gather")
def gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return indexing.take(data, indices, axis=axis, mode="raise")


@converts("GatherElements")
def gather_elements(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return indexing.gather(data, indices, axis=axis)


def _coordinates_first(indices: Expr) -> Expr:
    """ONNX lists coordinates along the last axis, and Relay along the first."""
    return transpose(indices, (-1, *range(indices.rank - 1)))


@converts("GatherND")
def gather_nd(data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return indexing.gather_nd(data, _coordinates_first(indices), batch_dims=batch_dims)


def _scattered(
    write: Callable[[Expr, Expr, str], Expr], data: Expr, updates: Expr, reduction: str
) -> Expr:
    """`write(data, updates, how)`, for one of ONNX's reductions."""
    if reduction != "mean":
        return write(data, updates, "update" if reduction == "none" else reduction)
    # ONNX's mean weighs all of an element's updates alike, and Relay's does not.
    counts = write(ones(data.shape, "int64"), ones(updates.shape, "int64"), "add")
    if data.dtype in dtypes.FLOATS:
        totals = write(data.astype("float64"), updates.astype("float64"), "add")
        return (totals / counts.astype("float64")).astype(data.dtype)
    wide = "uint64" if data.dtype in dtypes.UNSIGNED else "int64"
    totals = write(data.astype(wide), updates.astype(wide), "add")
    return floor_divide(totals, counts.astype(wide)).astype(data.dtype)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str = "none"
) -> Expr:
    def write(target: Expr, values: Expr, how: str) -> Expr:
        return scatter.scatter_elements(target, indices, values, axis, how)

    return _scattered(write, data, updates, reduction)


@converts("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    def write(target: Expr, values: Expr, how: str) -> Expr:
        return scatter.scatter_nd(target, _coordinates_first(indices), values, how)

    return _scattered(write, data, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    cache: Expr, update: Expr, write_indices: Expr | None = None, *, axis: int, mode: str
) -> Expr:
    axis = normalize_axis(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ParseError('axis must not be the batch axis, and mode must be "linear" or "circular"')
    positions = expand_dims(iota(update.shape[axis]), 1, update.rank - 1 - axis)
    if write_indices is not None:
        positions += expand_dims(write_indices, 1, update.rank - 1)
    if mode == "circular":
        positions = floor_mod(positions, from_sizes([cache.shape[axis]]))
    return scatter.scatter_elements(cache, broadcast_to(positions, update.shape), update, axis)


@converts("OneHot", since=9)
def one_hot(
    block: Builder, node: Node, /, indices: Expr, depth: Expr, values: Expr, *, axis: int
) -> Expr:
    length = block.read_size(with_dtype(depth, "int64"), "depth", signed=False)
    positions = with_dtype(indices, "int64")
    if node.opset >= 11:
        positions = where(positions < 0, positions + from_sizes([length]), positions)
    pair = block.expect(values, [2])
    return creation.one_hot(positions, take_one(pair, 1), take_one(pair, 0), length, axis)


def _flat_unless(data: Expr, axis: int | None) -> tuple[Expr, int]:
    """Without an axis, an operator works on all of the elements in a row."""
    if axis is None:
        return with_shape(data, [sizes.product(data.shape)]), 0
    return data, normalize_axis(axis, data.rank)


@converts("Compress")
def compress(block: Builder, /, data: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    data, axis = _flat_unless(data, axis)
    chosen = block.emit(indexing.argwhere(condition, "int64"))
    return indexing.take(data, with_shape(chosen, chosen.shape[:1]), axis=axis, mode="raise")


@converts("Unique")
def unique(block: Builder, /, x: Expr, *, sorted: bool, axis: int | None = None) -> list[Expr]:
    x, axis = _flat_unless(x, axis)
    slices = move_axis(x, axis, 0)
    rows = with_shape(slices, [slices.shape[0], sizes.product(slices.shape[1:])])
    first, inverse, total, counts = block.fields(group_rows(rows, bool(sorted), "int64"))
    count = block.read_size(total, "distinct", signed=False)
    first, counts = (indexing.take(padded, iota(count), axis=0) for padded in (first, counts))
    return [indexing.take(x, first, axis=axis), first, inverse, counts]


@converts("NonZero")
def non_zero(x: Expr) -> Expr:
    return transpose(indexing.argwhere(x, "int64"))


@converts("TopK")
def top_k(
    block: Builder, /, x: Expr, k: Expr, *, axis: int, largest: bool = True, sorted: bool = True
) -> Expr:
    """The result is always sorted, which is one of the orders that `sorted=0` allows."""
    count = block.read_size(k, "k", signed=False)
    return sorting.topk(x, count, axis, is_ascend=not largest, dtype="int64", allowzero=True)


@converts("NonMaxSuppression")
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    limit: Expr | None = None,
    iou_threshold: Expr | None = None,
    score_threshold: Expr | None = None,
    *,
    center_point_box: bool,
) -> Expr:
    zero = constant(0, "float32")
    return detection.select_boxes(
        boxes,
        scores,
        as_scalar(limit or constant(0, "int64")),
        as_scalar(iou_threshold or zero),
        as_scalar(score_threshold or zero),
        center_point_box=bool(center_point_box),
        use_score_threshold=score_threshold is not None,
    )
