"""Operators whose indices come from data, or that find indices in it."""

from __future__ import annotations

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import as_scalar, constant, take_one
from relayvm.frontend.recipes.indexing import (
    Write,
    coordinates_first,
    distinct,
    from_start,
    positions,
    scatter_with,
)
from relayvm.frontend.recipes.reshaping import flat
from relayvm.ir.expr import Expr
from relayvm.ops import creation, detection, indexing, sorting
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.elementwise import floor_mod, where
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.shape import broadcast_to, expand_dims, transpose


@converts("Gather")
def gather(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return indexing.take(data, indices, axis=axis, mode="raise")


@converts("GatherElements")
def gather_elements(data: Expr, indices: Expr, *, axis: int) -> Expr:
    return indexing.gather(data, indices, axis=axis)


@converts("GatherND")
def gather_nd(data: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return indexing.gather_nd(data, coordinates_first(indices), batch_dims=batch_dims)


def _scattered(write: Write, data: Expr, updates: Expr, reduction: str) -> Expr:
    return scatter_with(write, data, updates, "update" if reduction == "none" else reduction)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    data: Expr, indices: Expr, updates: Expr, *, axis: int, reduction: str = "none"
) -> Expr:
    def write(target: Expr, values: Expr, how: str) -> Expr:
        return indexing.scatter_elements(target, indices, values, axis, how)

    return _scattered(write, data, updates, reduction)


@converts("ScatterND")
def scatter_nd(data: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    def write(target: Expr, values: Expr, how: str) -> Expr:
        return indexing.scatter_nd(target, coordinates_first(indices), values, how)

    return _scattered(write, data, updates, reduction)


@converts("TensorScatter")
def tensor_scatter(
    cache: Expr, update: Expr, write_indices: Expr | None = None, *, axis: int, mode: str
) -> Expr:
    axis = normalize_axis(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ParseError('axis must not be the batch axis, and mode must be "linear" or "circular"')
    places = expand_dims(iota(update.shape[axis]), 1, update.rank - 1 - axis)
    if write_indices is not None:
        places += expand_dims(from_start(write_indices), 1, update.rank - 1)
    if mode == "circular":
        places = floor_mod(places, from_sizes([cache.shape[axis]]))
    return indexing.scatter_elements(cache, broadcast_to(places, update.shape), update, axis)


@converts("OneHot", since=9)
def one_hot(block: Builder, /, indices: Expr, depth: Expr, values: Expr, *, axis: int) -> Expr:
    length = block.read_size(in_dtype(depth, "int64"), "depth", signed=False)
    places = in_dtype(indices, "int64")
    places = where(places < 0, places + from_sizes([length]), places)
    pair = block.expect(values, [2])
    return creation.one_hot(places, take_one(pair, 1), take_one(pair, 0), length, axis)


def _flat_unless(data: Expr, axis: int | None) -> tuple[Expr, int]:
    """Without an axis, an operator works on all of the elements in a row."""
    return (flat(data), 0) if axis is None else (data, normalize_axis(axis, data.rank))


@converts("Compress")
def compress(block: Builder, /, data: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    data, axis = _flat_unless(data, axis)
    return indexing.take(data, positions(block, condition), axis=axis, mode="raise")


@converts("Unique")
def unique(block: Builder, /, x: Expr, *, sorted: bool, axis: int | None = None) -> list[Expr]:
    x, axis = _flat_unless(x, axis)
    return list(distinct(block, x, axis, in_order=bool(sorted)))


@converts("NonZero")
def non_zero(x: Expr) -> Expr:
    """In ONNX Runtime a scalar has one coordinate."""
    return transpose(indexing.argwhere(in_shape(x, x.shape or [1]), "int64"))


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
