"""Operators on tensors that are given as coordinates and values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.ops.core import (
    Array,
    Index,
    Integers,
    Scalar,
    Tensor,
    as_scalar,
    case,
    checked,
    composite,
    compute,
    op,
    require,
    require_rank,
    same_size,
)
from relayvm.ops.creation import from_sizes, full, zeros
from relayvm.ops.elementwise import equal, ones_like
from relayvm.ops.indexing import argwhere, take, unravel_index
from relayvm.ops.scatter import scatter_elements, scatter_nd
from relayvm.ops.shape import (
    broadcast_to,
    concatenate,
    expand_dims,
    reshape,
    resolve_at_run_time,
    transpose,
)
from relayvm.ops.sorting import argsort
from relayvm.sizes import Size


def _sparse_to_dense_reference(
    indices: Array, values: Array, default_value: Array, output_shape: Sequence[int]
) -> Array:
    result = np.full(output_shape, default_value)
    result[tuple(indices.T) if indices.ndim == 2 else indices] = values
    return result


@composite(
    reference=_sparse_to_dense_reference,
    samples=[
        case("i32[n, 2] in 0..4", "f32[n]", "f32[]", output_shape=(4, 5)),
        case("i64[n] in 0..9", "i8[]", np.int8(0), output_shape=(9,)),
        case("i32[] in 0..3", "f32[]", "f32[]", output_shape=(3,)),
    ],
)
def sparse_to_dense(
    block: BlockBuilder,
    /,
    sparse_indices: Expr,
    sparse_values: Expr,
    default_value: Expr,
    *,
    output_shape: Sequence[Size],
) -> Expr:
    """A tensor with a value at each row of coordinates, and `default_value` elsewhere."""
    require(sparse_indices.rank <= 2, "needs indices of rank 2 or less")
    is_rows = sparse_indices.rank == 2
    coordinates = transpose(sparse_indices) if is_rows else expand_dims(sparse_indices, 0)
    values = broadcast_to(sparse_values, coordinates.shape[1:])
    return scatter_nd(full(default_value, output_shape), coordinates, values)


@op(
    reference=lambda indices, shape, count: np.ravel_multi_index(tuple(indices.T), shape),
    samples=[case("i64[n, 2] in 0..3", shape=(3, 4), count=12)],
)
def ravel_rows(indices: Integers, *, shape: Sequence[Size], count: Size) -> Tensor:
    """The row-major position of each row of coordinates in `shape`, which must hold `count`."""
    require_rank(indices, 2, "indices")
    same_size(indices.shape[1], len(shape), "numbers of coordinates and axes")
    same_size(sizes.product(shape), count, "numbers of elements")

    def element(i: Index) -> Scalar:
        position = as_scalar(0, "int64")
        for axis, extent in enumerate(shape):
            at = indices[i[0], axis].astype("int64")
            message = "index {} is out of range for an axis of size {}"
            position = position * extent + checked(
                at, (at >= 0) & (at < extent), message, at, extent
            )
        return position

    return compute(indices.shape[:1], element)


def _sparse_reshape_reference(indices: Array, prev_shape: Array, new_shape: Array) -> list[Any]:
    shape = np.broadcast_to(False, math.prod(prev_shape)).reshape(new_shape).shape
    positions = np.ravel_multi_index(tuple(indices.T), tuple(prev_shape))
    return [np.transpose(np.unravel_index(positions, shape)), shape]


@composite(
    reference=_sparse_reshape_reference,
    samples=[
        case("i64[n, 3] in 0..2", np.array([2, 3, 6]), np.array([9, -1])),
        case("i32[n, 2] in 0..4", "i32[2] in 4..9", "i32[1] in -1..0"),
    ],
)
def sparse_reshape(
    block: BlockBuilder, /, sparse_indices: Expr, prev_shape: Expr, new_shape: Expr
) -> list[Expr]:
    """Rows of coordinates in another shape, which may hold one -1, and that shape in full."""
    old = block.read_sizes(prev_shape, signed=False)
    new = resolve_at_run_time(old, block.read_sizes(new_shape), allowzero=True)
    shape = from_sizes(new, [len(new)], new_shape.dtype)
    positions = ravel_rows(sparse_indices, old, sizes.product(new))
    return [transpose(unravel_index(positions, shape)).astype(sparse_indices.dtype), shape]


def _fill_empty_rows_reference(
    indices: Array, values: Array, dense_shape: Array, default_value: Array
) -> list[Array]:
    is_empty = np.ones(dense_shape[0], bool)
    is_empty[indices[:, 0]] = False
    added = np.zeros((is_empty.sum(), indices.shape[1]), indices.dtype)
    added[:, 0] = np.flatnonzero(is_empty)
    indices = np.concatenate([indices, added])
    values = np.concatenate([values, np.full(len(added), default_value.item(), values.dtype)])
    order = np.argsort(indices[:, 0], stable=True)
    return [indices[order], values[order], is_empty]


@composite(
    reference=_fill_empty_rows_reference,
    samples=[
        case("i64[n, 2] in 0..20", "f32[n]", "i64[2] in 20..30", "f32[1]"),
        case("i32[n, 1] in 0..4", "i32[n]", np.array([6]), "i32[]"),
    ],
)
def sparse_fill_empty_rows(
    block: BlockBuilder,
    /,
    sparse_indices: Expr,
    sparse_values: Expr,
    dense_shape: Expr,
    default_value: Expr,
) -> list[Expr]:
    """Coordinates and values with an entry at the start of each empty row, and which were empty."""
    if sparse_indices.rank != 2 or sparse_values.rank != 1:
        raise TypeCheckError("needs a matrix of indices and a vector of values")
    count, width = sparse_indices.shape
    (height,) = block.read_sizes(take(dense_shape, np.int64(0), mode="raise"), signed=False)
    rows = take(sparse_indices, np.int64(0), axis=1)
    is_empty = block.emit(
        equal(scatter_elements(zeros([height], rows.dtype), rows, ones_like(rows)), 0)
    )
    empty = block.emit(argwhere(is_empty, rows.dtype))
    added = empty.shape[0]
    new_indices = concatenate([empty, zeros([added, width - 1], rows.dtype)], axis=1)
    indices = block.emit(concatenate([sparse_indices, new_indices]))
    old_values = reshape(sparse_values, [count], allowzero=True)
    values = concatenate([old_values, full(reshape(default_value, ()), [added])])
    order = block.emit(argsort(take(indices, np.int64(0), axis=1), dtype="int64"))
    return [take(indices, order, axis=0), take(values, order, axis=0), is_empty]
