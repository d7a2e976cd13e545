"""Operators whose indices come from data."""

from __future__ import annotations

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.kernel import scalar
from relayvm.ops.core import (
    Array,
    Index,
    Integers,
    NestBuilder,
    Scalar,
    Tensor,
    as_index,
    case,
    checked,
    checked_index,
    compute,
    normalize_axis,
    op,
    require,
    same_size,
    select,
)
from relayvm.ops.shape import reshaped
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
    result = np.empty(
        data.shape[:axis] + indices.shape[batch_dims:] + data.shape[axis + 1 :], data.dtype
    )
    numpy_mode = {"fast": "raise"}.get(mode, mode)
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
        return data[(*i[:at], position, *i[end:])]

    return compute(data.shape[:at] + indices.shape[shared:] + data.shape[at + 1 :], element)


@op(
    reference=lambda condition, dtype: np.argwhere(condition),
    samples=[case("bool[n]"), case("i32[n, m] in -1..2", dtype="int64"), case("bool[]")],
)
def argwhere(condition: Tensor, *, dtype: str = "int32") -> Tensor:
    """The indices of the elements that are not zero, one to a row."""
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
