"""Operators that gather and scatter at indices from data. Updates apply in row-major order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.ir.types import MAX_AXES
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar, as_index, as_scalar, checked, select
from relayvm.kernel.tensor import Index, Tensor, compute, unflatten
from relayvm.ops.core.operator import Integers, composite, op
from relayvm.ops.core.patterns import Scatter
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import (
    Array,
    broadcast_index,
    broadcast_shapes,
    checked_below,
    checked_index,
    looked_up,
    normalize_axis,
    replaced,
    require_positions,
    require_rank,
    require_shape,
)
from relayvm.ops.creation import iota, zeros
from relayvm.ops.elementwise import zeros_like
from relayvm.ops.reduction import max_
from relayvm.ops.shape import expand_dims, reshaped
from relayvm.sizes import Size


def _take_position(index: Scalar, extent: Size, mode: str) -> Size:
    if mode in ("raise", "fast"):
        return checked_index(index, extent)
    wide = checked(index.astype("int64"), extent > 0, "cannot take from an axis of size 0")
    if mode == "clip":
        return as_index(scalar.minimum(scalar.maximum(wide, 0), extent - 1))
    if mode == "wrap":
        rest = scalar.apply("remainder", wide, sizes.maximum(extent, 1))
        return as_index(select(rest < 0, rest + extent, rest))
    raise TypeCheckError(f'takes mode "clip", "wrap", "raise" or "fast", but got "{mode}"')


def _take_reference(
    data: Array, indices: Array, axis: int | None, batch_dims: int, mode: str
) -> Array:
    if axis is None:
        data, axis = data.ravel(), 0
    axis, batch_dims = axis % data.ndim, batch_dims + indices.ndim * (batch_dims < 0)
    result = np.empty(replaced(data.shape, axis, *indices.shape[batch_dims:]), data.dtype)
    numpy_mode = {"fast": "raise"}.get(mode, mode)
    if mode == "wrap" and data.shape[axis]:
        indices = indices.astype(np.int64) % data.shape[axis]  # NumPy wraps one length at a time.
    for batch in np.ndindex(data.shape[:batch_dims]) if result.size else ():
        result[batch] = np.take(data[batch], indices[batch], axis - batch_dims, mode=numpy_mode)  # type: ignore[call-overload]
    return result


@op(
    reference=_take_reference,
    samples=[
        case("f32[n, 9]", "i64[m, 2] in -n..n", axis=0, mode="raise"),
        case("f32[3, n]", "i32[m] in -9..9", axis=1),
        case("i8[n, 2]", "i64[m] in -9..9", mode="wrap"),
        case("f32[n, 4, 2]", "i32[n, m] in 0..4", axis=1, batch_dims=1),
        case("f32[4]", "i64[] in 4..9", axis=0, mode="raise"),
    ],
)
def take(
    data: Tensor,
    indices: Integers,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "clip",
) -> Tensor:
    """The slices of `data` at `indices` along an axis, or its elements if there is no axis.

    Mode "clip" clamps an index and "wrap" takes it modulo the size. "raise" and "fast" count a
    negative one from the end, and fail the run on one that is out of range.
    """
    if axis is None:
        data, axis = reshaped(data, [data.size]), 0
    at = normalize_axis(axis, data.rank)
    shared = batch_dims + indices.rank * (batch_dims < 0)
    require(0 <= shared <= min(at, indices.rank), f"cannot share {batch_dims} batch axes")
    for a, b in zip(data.shape[:shared], indices.shape, strict=False):
        same_size(a, b, "batch sizes")
    end = at + indices.rank - shared

    def element(i: Index) -> Scalar:
        position = _take_position(indices[i[:shared] + i[at:end]], data.shape[at], mode)
        return looked_up(data, (*i[:at], position, *i[end:]))

    return compute(replaced(data.shape, at, *indices.shape[shared:]), element)


def require_within(indices: Tensor, data: Tensor, axis: int) -> None:
    """`indices` names positions on one axis of `data`, and must fit inside it on the others."""
    require_rank(indices, data.rank, "indices")
    for other, (count, extent) in enumerate(zip(indices.shape, data.shape, strict=True)):
        if other != axis:
            message = f"has {{}} indices on axis {other}, whose size is {{}}"
            require(count <= extent, message, count, extent)


def along_axis(indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index that reads `indices` on one axis, and its own position on the others."""
    return replaced(list(np.indices(indices.shape)), axis % indices.ndim, indices)


@op(
    reference=lambda data, indices, axis: data[along_axis(indices, axis)],
    samples=[
        case("f32[n, m]", "i64[n, k] in -m..m", axis=1),
        case("i8[n, 5]", "i32[m, 3] in 0..n", axis=-2),
        case("f32[4]", "i64[n] in 4..9", axis=0),
    ],
)
def gather(data: Tensor, indices: Integers, *, axis: int) -> Tensor:
    """One element of `data` for each index, which replaces its own position on `axis`.

    A negative index counts from the end, and one that is out of range fails the run.
    """
    at = normalize_axis(axis, data.rank)
    require_within(indices, data, at)

    def element(i: Index) -> Scalar:
        return looked_up(data, replaced(i, at, checked_index(indices[i], data.shape[at])))

    return compute(indices.shape, element)


def coordinate_count(indices: Tensor, max_count: int, stated: int | None = None) -> int:
    """How many coordinates `indices` holds along its first axis."""
    require_rank(indices, 1, "indices", or_more=True)
    count = indices.shape[0]
    if stated is not None:
        count = same_size(count, stated, "numbers of coordinates")
    if not isinstance(count, int):
        raise TypeCheckError("needs to know the number of coordinates in an index when compiling")
    require(count <= max_count, f"has {count} coordinates for {max_count} axes")
    return count


def coordinates(indices: Tensor, at: Index, extents: Sequence[Size]) -> Index:
    """The checked index that runs along the first axis of `indices`."""
    return tuple(checked_index(indices[(c, *at)], extent) for c, extent in enumerate(extents))


def _gather_nd_reference(
    data: Array, indices: Array, batch_dims: int, index_rank: int | None
) -> Array:
    result = np.empty(indices.shape[1:] + data.shape[batch_dims + len(indices) :], data.dtype)
    if result.size:
        result[...] = data[(*np.indices(indices.shape[1:])[:batch_dims], *indices)]
    return result


@op(
    reference=_gather_nd_reference,
    samples=[
        case("f32[n, 4, 3]", "i64[1, m] in -n..n"),
        case("f32[5, 6]", "i32[2, n, m] in -5..5"),
        case("i8[n, 4, 4, m]", "i64[2, n, 3] in 0..4", batch_dims=1, index_rank=2),
        case("f32[4, 2]", "i64[2] in 4..9"),
    ],
)
def gather_nd(
    data: Tensor, indices: Integers, *, batch_dims: int = 0, index_rank: int | None = None
) -> Tensor:
    """The slices of `data` at the coordinates that run along the first axis of `indices`.

    A negative coordinate counts from the end, and one that is out of range fails the run.
    """
    end = batch_dims + coordinate_count(indices, data.rank - batch_dims, index_rank)
    outer = indices.shape[1:]
    require(0 <= batch_dims <= len(outer), f"cannot share {batch_dims} batch axes")
    for a, b in zip(data.shape[:batch_dims], outer, strict=False):
        same_size(a, b, "batch sizes")

    def element(i: Index) -> Scalar:
        found = coordinates(indices, i[: len(outer)], data.shape[batch_dims:end])
        return looked_up(data, i[:batch_dims] + found + i[len(outer) :])

    return compute(outer + data.shape[end:], element)


@op(
    reference=lambda condition, dtype: np.argwhere(condition),
    samples=[case("bool[n]"), case("i32[n, m] in -1..2", dtype="int64"), case("bool[]")],
)
def argwhere(condition: Tensor, *, dtype: str = "int32") -> Tensor:
    """The indices of the elements that are not zero, one to a row."""
    for length in condition.shape:
        require_positions(length, dtype)
    nest = NestBuilder()
    found = nest.output((condition.size, condition.rank), dtype)
    rows = nest.output((), "int64")
    count = nest.variable(0)
    with nest.loops(condition.shape) as index, nest.if_(condition[index].astype("bool")):
        row = nest.index(count)
        for axis, position in enumerate(index):
            nest.store(found, (row, axis), position)
        nest.assign(count, count + 1)
    nest.store(rows, (), count)
    return nest.result(found, rows=rows)


@op(
    reference=lambda inputs: inputs[0][inputs[1:]],
    samples=[
        case(["f32[4, 5, n]", "i64[m, 1] in -4..4", "i32[k] in 0..5"]),
        case(["i8[n]", "i64[m] in -n..n"]),
    ],
)
def adv_index(inputs: Sequence[Tensor]) -> Tensor:
    """NumPy's `data[a, b, ...]`, given a tuple of the data and its integer indices."""
    data, *indices = inputs
    require(0 < len(indices) <= data.rank, f"has {len(indices)} indices for {data.rank} axes")
    require(all(x.dtype in dtypes.INTEGERS for x in indices), "needs indices that are integers")
    outer = broadcast_shapes(*(x.shape for x in indices))

    def element(i: Index) -> Scalar:
        found = [x[broadcast_index(i[: len(outer)], x.shape, outer)] for x in indices]
        return looked_up(data, (*map(checked_index, found, data.shape), *i[len(outer) :]))

    return compute(outer + data.shape[len(indices) :], element)


@op(
    reference=lambda indices, shape: np.reshape(
        np.unravel_index(indices.ravel(), shape), (len(shape), *indices.shape)
    ),
    samples=[
        case("i32[n] in 0..27", "i32[3] in 3..9"),
        case("i64[] in 0..42", np.array([7, 6])),
        case("i64[n] in 4..9", np.array([2, 2])),
    ],
)
def unravel_index(indices: Integers, shape: Integers) -> Tensor:
    """The coordinates in `shape`, along a new first axis, of row-major positions."""
    require_rank(shape, 1, "a shape")
    (rank,) = shape.shape
    if not isinstance(rank, int):
        raise TypeCheckError("needs to know the length of its shape when compiling")
    require(rank <= MAX_AXES, "cannot take a shape of {} axes", rank)
    extents = [scalar.maximum(shape[axis].astype("int64"), 0) for axis in range(rank)]
    count = math.prod(extents, start=as_scalar(1, "int64"))

    def element(i: Index) -> Scalar:
        rest = checked_below(indices[i[1:]], count, "index {} is out of range for {} elements")
        for axis in range(1, rank):
            rest = select(i[0] < axis, rest / scalar.maximum(extents[axis], 1), rest)
        extent = scalar.maximum(shape[i[0]].astype("int64"), 1)
        return scalar.apply("remainder", rest, extent).astype(indices.dtype)

    return compute((rank, *indices.shape), element)


def _non_negative_reference(indices: Array) -> Array:
    if (indices < 0).any():
        raise IndexError(f"index {indices.min()} is negative")
    return indices


@op(
    reference=_non_negative_reference,
    samples=[case("i32[n, m] in 0..9"), case("i64[n] in -9..0"), case("u8[]")],
)
def non_negative(indices: Integers) -> Tensor:
    """`indices` as they are. A negative one fails the run."""

    def element(i: Index) -> Scalar:
        return checked(indices[i], indices[i] >= 0, "index {} is negative", indices[i])

    return compute(indices.shape, element)


_REDUCTIONS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "update": lambda old, new: new,
    "add": lambda old, new: old | new if old.dtype == "bool" else old + new,
    "mul": lambda old, new: old & new if old.dtype == "bool" else old * new,
    "mean": lambda old, new: (old + new) / 2,
    "min": scalar.minimum,
    "max": scalar.maximum,
}


def _reduction(name: str, data: Tensor, updates: Tensor) -> Callable[[Scalar, Scalar], Scalar]:
    if name not in _REDUCTIONS:
        raise TypeCheckError(f'combines by one of {", ".join(_REDUCTIONS)}, but got "{name}"')
    require(data.dtype == updates.dtype, f"cannot write {updates.dtype} into {data.dtype}")
    return _REDUCTIONS[name]


def _scatter_reference(data: Array, index: tuple[Array, ...], updates: Array, how: str) -> Array:
    result = data.copy()
    if how == "mean":
        for at in np.ndindex(updates.shape[: index[0].ndim]):
            target = tuple(part[at] for part in index)
            result[target] = (result[target] + updates[at]) / 2
    elif how == "update":
        result[index] = updates
    else:
        combine = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[how]
        combine.at(result, index, updates)
    return result


@op(
    reference=lambda data, indices, updates, axis, reduction: _scatter_reference(
        data, along_axis(indices, axis), updates, reduction
    ),
    samples=[
        *(
            case("f32[n, m]", "i64[n, k] in -m..m", "f32[n, k]", axis=1, reduction=reduction)
            for reduction in _REDUCTIONS
        ),
        case("i32[n, 5]", "i32[m, 3] in 0..n", "i32[m, 3]", reduction="add"),
        case("f32[4, n]", "i32[2, m] in 0..n", "f32[2, m]", axis=-1),
        case("f32[4]", "i64[n] in 4..9", "f32[n]"),
    ],
)
def scatter_elements(
    data: Tensor, indices: Integers, updates: Tensor, *, axis: int = 0, reduction: str = "update"
) -> Tensor:
    """`data` with each update at its own position, except on `axis`, where its index says.

    `reduction` is "update", "add", "mul", "min", "max", or "mean", which averages each update with
    what it finds. A negative index counts from the end, and one out of range fails the run.
    """
    axis = normalize_axis(axis, data.rank)
    combine = _reduction(reduction, data, updates)
    require_within(indices, data, axis)
    require_shape(updates, indices.shape, "updates")

    def place(source: Index) -> Index:
        return replaced(source, axis, checked_index(indices[source], data.shape[axis]))

    # No update leaves its position on the axes before `axis`, so those make independent tasks.
    nest = NestBuilder()
    result, cost = nest.updated(data), 4 * sizes.product(indices.shape[axis:]) + 1
    outer = unflatten(nest.tasks(sizes.product(data.shape[:axis]), cost), data.shape[:axis])
    has_updates = sizes.product(i < n for i, n in zip(outer, indices.shape, strict=False))
    with nest.if_(has_updates), nest.loops(indices.shape[axis:]) as inner:
        target = place(source := outer + inner)
        nest.store(result, target, combine(result[target], updates[source]))
    pattern = Scatter(result, updates, 0, place, slice(axis, axis + 1), combine)
    return nest.result(result, pattern=pattern)


def _scatter_nd_reference(data: Array, indices: Array, updates: Array, mode: str) -> Any:
    # A new axis serves rows of no coordinates.
    index = (np.zeros(indices.shape[1:], int), *indices)
    return _scatter_reference(data[None], index, updates, mode)[0]


@op(
    reference=_scatter_nd_reference,
    samples=[
        *(
            case("f32[n, 3]", "i64[1, m] in -n..n", "f32[m, 3]", mode=mode)
            for mode in ("update", "add", "mul", "min", "max")
        ),
        case("i8[4, 5]", "i32[2, n, m] in -4..4", "i8[n, m]", mode="add"),
        case("f32[n]", "i64[0, m]", "f32[m, n]", mode="add"),
        case("bool[4, n]", "i32[1] in 0..4", "bool[n]"),
        case("f32[4]", "i64[1, n] in 4..9", "f32[n]"),
    ],
)
def scatter_nd(data: Tensor, indices: Integers, updates: Tensor, *, mode: str = "update") -> Tensor:
    """`data` with slices written at the coordinates that run along the first axis of `indices`.

    `mode` is "update", "add", "mul", "min" or "max". A negative coordinate counts from the end, and
    one that is out of range fails the run.
    """
    combine = _reduction(mode, data, updates)
    require_rank(indices, 1, "indices", or_more=True)
    count = coordinate_count(indices, data.rank, data.rank + indices.rank - 1 - updates.rank)
    require_shape(updates, indices.shape[1:] + data.shape[count:], "updates")

    nest = NestBuilder()
    result, place = nest.updated(data), partial(coordinates, indices, extents=data.shape[:count])
    with nest.loops(indices.shape[1:]) as outer:
        target = tuple(nest.index(position) for position in place(outer))
        for inner in nest.vectors(data.shape[count:]):
            combined = combine(result[target + inner], updates[outer + inner])
            nest.store(result, target + inner, combined)
    pattern = Scatter(
        result, updates, data.rank - count, place, slice(0, indices.rank - 1), combine
    )
    return nest.result(result, pattern=pattern)


def _segment_sum_reference(data: Array, ids: Array, num_segments: int | None) -> Array:
    count = ids.max(initial=-1) + 1 if num_segments is None else num_segments
    result = np.zeros((count, *data.shape[1:]), float if data.dtype.kind == "f" else data.dtype)
    np.add.at(result, ids, data)
    return result


@composite(
    reference=_segment_sum_reference,
    samples=[
        case("f32[n, m]", "i32[n] in 0..5"),
        case("i32[n]", "i64[n] in 0..3", num_segments=4),
    ],
)
def segment_sum(
    block: BlockBuilder, /, data: Expr, segment_ids: Expr, *, num_segments: Size | None = None
) -> Expr:
    """For each segment, the sum of the rows of `data` that have its id."""
    if num_segments is None:
        (last,) = block.read_sizes(max_(segment_ids.astype("int64")), "last")
        num_segments = sizes.maximum(last + 1, 0)
    # A large segment's total would round most of each float32 term away.
    rows = data.astype("float64" if data.dtype in dtypes.FLOATS else data.dtype)
    totals = zeros([num_segments, *data.shape[1:]], rows.dtype)
    return scatter_nd(totals, expand_dims(segment_ids, 0), rows, mode="add").astype(data.dtype)


def _invert_reference(data: Array) -> Array:
    result = np.zeros_like(data)
    result[data] = np.arange(len(data))
    return result


@composite(
    reference=_invert_reference,
    samples=[case(np.array([3, 4, 0, 2, 1], "int32")), case("i64[n] in 0..n")],
)
def invert_permutation(data: Expr) -> Expr:
    """The vector that holds `i` at position `data[i]`."""
    require(data.rank == 1, f"needs a vector, but got rank {data.rank}")
    return scatter_elements(zeros_like(data), data, iota(data.shape[0], data.dtype))
