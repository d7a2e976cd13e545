"""Operators that write to positions which come from data. Updates apply in row-major order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Buffer
from relayvm.ops.core import (
    Array,
    Index,
    Integers,
    NestBuilder,
    Scalar,
    Tensor,
    case,
    checked_index,
    composite,
    normalize_axis,
    op,
    replaced,
    require,
    require_rank,
    same_size,
    unflatten,
)
from relayvm.ops.creation import iota, zeros
from relayvm.ops.elementwise import zeros_like
from relayvm.ops.indexing import along_axis, coordinate_count, coordinates, require_within
from relayvm.ops.reduction import max_
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size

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


def _require_shape(updates: Tensor, shape: Sequence[Size]) -> None:
    require_rank(updates, len(shape), "updates")
    for axis, (found, wanted) in enumerate(zip(updates.shape, shape, strict=True)):
        same_size(found, wanted, f"sizes for the updates and their targets on axis {axis}")


def _copy(nest: NestBuilder, data: Tensor, result: Buffer, outer: Index) -> None:
    with nest.loops(data.shape[len(outer) :]) as inner:
        nest.store(result, outer + inner, data[outer + inner])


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
    _require_shape(updates, indices.shape)

    # No update leaves its position on the axes before `axis`, so those make independent tasks.
    nest = NestBuilder()
    result = nest.output(data.shape, data.dtype)
    cost = sizes.product(data.shape[axis:]) + 4 * sizes.product(indices.shape[axis:])
    outer = unflatten(nest.tasks(sizes.product(data.shape[:axis]), cost), data.shape[:axis])
    _copy(nest, data, result, outer)
    has_updates = sizes.product(i < n for i, n in zip(outer, indices.shape, strict=False))
    with nest.if_(has_updates), nest.loops(indices.shape[axis:]) as inner:
        source = outer + inner
        target = replaced(source, axis, checked_index(indices[source], data.shape[axis]))
        nest.store(result, target, combine(result[target], updates[source]))
    return nest.result(result)


def _scatter_nd_reference(data: Array, indices: Array, updates: Array, mode: str) -> Any:
    index = (
        np.zeros(indices.shape[1:], int),
        *indices,
    )  # A new axis serves rows of no coordinates.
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
    _require_shape(updates, indices.shape[1:] + data.shape[count:])

    nest = NestBuilder()
    result = nest.output(data.shape, data.dtype)
    _copy(nest, data, result, ())
    with nest.loops(indices.shape[1:]) as outer:
        found = coordinates(indices, outer, data.shape[:count])
        target = tuple(nest.index(position) for position in found)
        with nest.loops(data.shape[count:]) as inner:
            combined = combine(result[target + inner], updates[outer + inner])
            nest.store(result, target + inner, combined)
    return nest.result(result)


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
def invert_permutation(block: BlockBuilder, /, data: Expr) -> Expr:
    """The vector that holds `i` at position `data[i]`."""
    require(data.rank == 1, f"needs a vector, but got rank {data.rank}")
    return scatter_elements(zeros_like(data), data, iota(data.shape[0], data.dtype))
