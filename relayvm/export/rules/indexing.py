"""Rules for the operators whose indices come from data, or that find indices."""

from __future__ import annotations

import math
import sys
from typing import Any

from relayvm import dtypes, sizes
from relayvm.export.definitions import Grid
from relayvm.export.graph import Value
from relayvm.export.rules.table import exports
from relayvm.export.scope import Scope
from relayvm.ir.types import TensorType, Type
from relayvm.kernel.scalar import Variable
from relayvm.ops.core.ranking import sort_key
from relayvm.sizes import Size

_SCATTER_REDUCTIONS = {"update": "none", "add": "add", "mul": "mul", "min": "min", "max": "max"}


@exports("take")
def take(
    scope: Scope,
    _: Type,
    data: Value,
    indices: Value,
    *,
    axis: int | None,
    batch_dims: int,
    mode: str,
) -> Value | None:
    if batch_dims:
        return None
    extent = sizes.product(data.shape) if axis is None else data.shape[axis]
    positions = scope.cast(indices, "int64")
    if mode == "clip":
        positions = scope.clamp(positions, extent - 1)
    elif mode == "wrap":
        positions = scope.op("Mod", positions, scope.size(sizes.maximum(extent, 1)))
    return scope.op("Gather", scope.flat(data) if axis is None else data, positions, axis=axis or 0)


@exports("gather")
def gather(scope: Scope, _: Type, data: Value, indices: Value, *, axis: int) -> Value:
    return scope.op("GatherElements", data, scope.cast(indices, "int64"), axis=axis)


def _coordinates_last(scope: Scope, indices: Value) -> Value:
    """Relay lays coordinates along the first axis, and ONNX along the last."""
    return scope.transpose(scope.cast(indices, "int64"), [*range(1, indices.rank), 0])


@exports("gather_nd")
def gather_nd(
    scope: Scope, _: Type, data: Value, indices: Value, *, batch_dims: int, index_rank: int | None
) -> Value | None:
    if indices.shape[0] == 0:
        return None
    return scope.op("GatherND", data, _coordinates_last(scope, indices), batch_dims=batch_dims)


def _combinable(scope: Scope, value: Value) -> Value:
    """ONNX Runtime does no arithmetic on float16 as it scatters."""
    return scope.cast(value, "float32") if value.dtype == "float16" else scope.widened(value)


def _scattered(
    scope: Scope, op_type: str, data: Value, places: Value, updates: Value, how: str, **attrs: Any
) -> Value:
    def scatter(old: Value, new: Value, reduction: str) -> Value:
        inputs = _combinable(scope, old), places, _combinable(scope, new)
        return scope.op(op_type, *inputs, reduction=reduction, **attrs)

    result = scatter(data, updates, _SCATTER_REDUCTIONS[how])
    if how not in ("min", "max") or data.dtype not in dtypes.FLOATS:
        return result
    old, new = (scope.is_nan(x) for x in (data, updates))
    return scope.with_nan(scope.cast(scatter(old, new, "max"), "bool"), result)


@exports("scatter_elements")
def scatter_elements(
    scope: Scope, _: Type, data: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value | None:
    if reduction not in _SCATTER_REDUCTIONS:
        return None
    places = scope.cast(indices, "int64")
    return _scattered(scope, "ScatterElements", data, places, updates, reduction, axis=axis)


@exports("scatter_nd")
def scatter_nd(
    scope: Scope, _: Type, data: Value, indices: Value, updates: Value, *, mode: str
) -> Value | None:
    if mode not in _SCATTER_REDUCTIONS or indices.shape[0] == 0:
        return None
    return _scattered(scope, "ScatterND", data, _coordinates_last(scope, indices), updates, mode)


@exports("argwhere")
def argwhere(scope: Scope, _: Type, condition: Value, *, dtype: str) -> Value | None:
    if condition.rank == 0:
        return None
    return scope.transpose(
        scope.op("NonZero", scope.cast(condition, "bool"), dtype="int64"), [1, 0]
    )


def _sort_keys(scope: Scope, data: Value) -> Value:
    if data.dtype not in dtypes.FLOATS:
        return scope.ordered(data)
    if data.dtype != "float64":
        # NaN takes the place of infinity, which moves down.
        finite = scope.apply("minimum", scope.cast(data, "float64"), sys.float_info.max)
        return scope.select(scope.is_nan(data), scope.constant(math.inf, "float64"), finite)
    # No float64 is spare for infinity to move down to.
    grid, element = Grid(scope.graph, scope.known, {}), Variable("element", data.dtype)
    grid.values[element] = data
    return grid.value(sort_key(element))


def _ranked(scope: Scope, data: Value, axis: int, count: Size, is_ascend: bool) -> list[Value]:
    """The first `count` elements in order, and their indices."""
    keys = _sort_keys(scope, data)
    outputs, largest = [Value(keys.dtype), Value("int64")], int(not is_ascend)
    scope.graph.add("TopK", [keys, scope.vector([count])], outputs, axis=axis, largest=largest)
    return [scope.op("GatherElements", data, outputs[1], axis=axis), outputs[1]]


@exports("sort")
def sort(scope: Scope, _: Type, data: Value, *, axis: int, is_ascend: bool) -> Value:
    return _ranked(scope, data, axis, data.shape[axis], is_ascend)[0]


@exports("argsort")
def argsort(scope: Scope, _: Type, data: Value, *, axis: int, is_ascend: bool, dtype: str) -> Value:
    return _ranked(scope, data, axis, data.shape[axis], is_ascend)[1]


@exports("topk")
def topk(
    scope: Scope, result: Type, data: Value, *, axis: int, ret_type: str, is_ascend: bool, **_: Any
) -> list[Value]:
    first = (result.parts() or [result])[0]
    assert isinstance(first, TensorType)
    values, indices = _ranked(scope, data, axis, first.sizes[axis], is_ascend)
    return {"both": [values, indices], "values": [values], "indices": [indices]}[ret_type]


# NonMaxSuppression takes only float32.
@exports("vision.select_boxes", unless="float64")
def select_boxes(
    scope: Scope,
    _: Type,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    center_point_box: bool,
    use_score_threshold: bool,
) -> Value:
    if not use_score_threshold and (count := scores.shape[2]) != 0:
        # A NaN then comes first, but ONNX leaves its place open, so ranks stand for the scores.
        order = _ranked(scope, scores, 2, count, is_ascend=False)[1]
        scores = scope.apply("negative", _ranked(scope, order, 2, count, is_ascend=True)[1])
    boxes, scores, overlap, min_score = (
        scope.cast(x, "float32") for x in (boxes, scores, iou_threshold, score_threshold)
    )
    # ONNX takes only an overlap from 0 to 1, and one beyond either end acts as that end.
    overlap = scope.apply("minimum", scope.apply("maximum", overlap, 0), 1)
    limits = scope.cast(limit, "int64"), overlap, min_score if use_score_threshold else None
    flags = {"center_point_box": int(center_point_box)}
    return scope.op("NonMaxSuppression", boxes, scores, *limits, dtype="int64", **flags)
