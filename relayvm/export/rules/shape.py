"""Rules for the operators that make tensors or rearrange their elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relayvm import sizes
from relayvm.export.graph import Value
from relayvm.export.rules.table import exports
from relayvm.export.scope import Scope
from relayvm.ir.types import TensorType, TupleType, Type
from relayvm.ops.core.shapes import normalize_axes
from relayvm.ops.nn.padding import fold_inside
from relayvm.ops.nn.windows import PerAxis
from relayvm.ops.reduction import Axes
from relayvm.ops.shape import permutation
from relayvm.ops.slices import slice_bounds
from relayvm.sizes import Size, Symbol

_RESHAPES = ("reshape", "contrib_reverse_reshape", "nn.checked_shape", "copy")

# ONNX does not check the sizes of these. They become no node, a Reshape that may have a -1, an
# Expand, which also stretches the shape to fit the data, or a Slice, which clamps its ends.
UNCHECKED = (*_RESHAPES, "broadcast_to", "vm.extend")


@exports(*_RESHAPES)
def reshape(scope: Scope, result: TensorType, data: Value, **_: Any) -> Value:
    return data if data.shape == result.shape else scope.reshape(data, result.sizes)


@exports("expand_dims")
def expand_dims(scope: Scope, _: Type, data: Value, *, axis: int, num_newaxis: int) -> Value:
    first = axis % (data.rank + 1)
    return scope.unsqueeze(data, *range(first, first + num_newaxis))


@exports("squeeze")
def squeeze(scope: Scope, _: Type, data: Value, *, axis: Axes) -> Value:
    ones = [position for position, dim in enumerate(data.shape) if dim == 1]
    axes = normalize_axes(ones if axis is None else axis, data.rank)
    return scope.op("Squeeze", data, scope.constant(axes)) if axes else data


@exports("transpose")
def transpose(scope: Scope, _: Type, data: Value, *, axes: Sequence[int] | None) -> Value:
    return scope.transpose(data, permutation(axes, data.rank))


@exports("broadcast_to")
def broadcast_to(scope: Scope, _: Type, data: Value, *, shape: Sequence[Size]) -> Value:
    return scope.expand(data, shape)


@exports("tile")
def tile(scope: Scope, result: TensorType, data: Value, *, reps: PerAxis) -> Value:
    counts = list(reps) if isinstance(reps, Sequence) else [reps]
    raised = scope.unsqueeze(scope.widened(data), *range(result.rank - data.rank))
    counts = [*[1] * (result.rank - len(counts)), *counts]
    return scope.op("Tile", raised, scope.vector(counts)) if counts else data


@exports("concatenate")
def concatenate(scope: Scope, _: Type, parts: Sequence[Value], *, axis: int) -> Value:
    return scope.op("Concat", *parts, axis=axis)


@exports("stack")
def stack(scope: Scope, _: Type, parts: Sequence[Value], *, axis: int) -> Value:
    return scope.op("Concat", *(scope.unsqueeze(part, axis) for part in parts), axis=axis)


@exports("vm.append")
def append(scope: Scope, _: Type, stack: Value, row: Value) -> Value:
    return extended(scope, stack, scope.unsqueeze(row, 0))


@exports("vm.extend")
def extend(scope: Scope, _: Type, stack: Value, rows: Value, *, start: Size) -> Value:
    kept = scope.op("Slice", stack, scope.constant([0]), scope.vector([start]))
    return extended(scope, kept, rows)


def extended(scope: Scope, stack: Value, rows: Value) -> Value:
    """An empty stack takes rows of any sizes."""
    count = scope.op("Shape", stack, dtype="int64", end=1)
    shape = scope.op("Concat", count, scope.op("Shape", rows, dtype="int64", start=1), axis=0)
    return scope.op("Concat", scope.op("Reshape", stack, shape, allowzero=1), rows, axis=0)


@exports("split")
def split(scope: Scope, result: TupleType, data: Value, *, axis: int, **_: Any) -> Sequence[Value]:
    lengths = [part.sizes[axis] for part in result.fields if isinstance(part, TensorType)]
    parts = [Value(data.dtype) for _ in lengths]
    return scope.graph.add("Split", [data, scope.vector(lengths)], parts, axis=axis)


@exports("strided_slice")
def strided_slice(
    scope: Scope,
    _: Type,
    data: Value,
    *,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None,
    axes: Sequence[int] | None,
    slice_mode: str,
) -> Value:
    axes = normalize_axes(range(data.rank) if axes is None else axes, data.rank)
    cuts = []
    bounds = slice_bounds(begin, end, strides, len(axes), slice_mode)
    for axis, (first, last, step) in zip(axes, bounds, strict=True):
        if not sizes.prove(step > 0):
            # Going backward from before the start, Python takes nothing and ONNX one element.
            is_empty = (step < 0) & (first + data.shape[axis] < 0)
            # ONNX Runtime would read the largest integer as the start of the axis.
            last = sizes.minimum(last, data.shape[axis])
            first, last = (sizes.select(is_empty, 0, bound) for bound in (first, last))
        cuts.append((first, last, axis, step))
    if not cuts:
        return data
    return scope.op("Slice", data, *map(scope.vector, zip(*cuts, strict=True)))


@exports("reverse")
def reverse(scope: Scope, _: Type, data: Value, *, axis: int) -> Value:
    return scope.op("Slice", data, *(scope.constant([x]) for x in (-1, -(2**63), axis, -1)))


@exports("nn.pad")
def pad(
    scope: Scope,
    _: Type,
    data: Value,
    pad_value: Value,
    *,
    pad_width: Sequence[tuple[Size, Size]],
    pad_mode: str,
) -> Value | None:
    widths = [pair[side] for side in (0, 1) for pair in pad_width]
    if pad_mode == "constant" and widths and all(sizes.prove(width >= 0) for width in widths):
        fill = scope.widened(scope.convert(pad_value, data.dtype))
        return scope.op("Pad", scope.widened(data), scope.vector(widths), fill)
    # Runtimes differ over negative widths, and over reflecting more than an axis holds.
    if pad_mode == "constant":
        return None
    for axis, (length, (before, after)) in enumerate(zip(data.shape, pad_width, strict=True)):
        if (before, after) != (0, 0):
            position, positions = Symbol("i"), scope.count_to(scope.size(before + length + after))
            each = Scope(scope.graph, scope.known | {position: positions})
            front, back = (sizes.maximum(-width, 0) for width in (before, after))
            kept = length - front - back  # What is removed is not repeated.
            sources = each.size(front + fold_inside(position - before - front, kept, pad_mode))
            data = scope.op(
                "Gather", data, each.expand(sources, [before + length + after]), axis=axis
            )
    return data


@exports("from_sizes")
def from_sizes(
    scope: Scope, _: Type, *, values: Sequence[Size], shape: Sequence[Size], dtype: str
) -> Value:
    if not shape:
        return scope.size(values[0])
    return scope.vector(values) if len(shape) == 1 else scope.reshape(scope.vector(values), shape)


@exports("iota")
def iota(scope: Scope, _: Type, *, length: Size, dtype: str) -> Value:
    return scope.count_to(scope.size(length))
