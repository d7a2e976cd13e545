"""Operators on sparse tensors, given as coordinates and values or as compressed rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Lane, Scalar, Variable, apply, as_index, as_scalar
from relayvm.kernel.tensor import Index, Tensor, compute, sum_dtype, unflatten
from relayvm.ops.core.operator import Integers, Numbers, composite, op
from relayvm.ops.core.requirements import require, require_multiple, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import OUT_OF_RANGE, Array, checked_below, exact, require_rank
from relayvm.ops.creation import from_sizes, full, zeros
from relayvm.ops.elementwise import equal, ones_like
from relayvm.ops.indexing import argwhere, scatter_elements, scatter_nd, take, unravel_index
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
    sparse_indices: Expr, sparse_values: Expr, default_value: Expr, *, output_shape: Sequence[Size]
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
            position = position * extent + checked_below(indices[i[0], axis], extent, OUT_OF_RANGE)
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
    is_used = scatter_elements(zeros([height], rows.dtype), rows, ones_like(rows))
    is_empty = block.emit(equal(is_used, 0))
    empty = block.emit(argwhere(is_empty, rows.dtype))
    added = empty.shape[0]
    new_indices = concatenate([empty, zeros([added, width - 1], rows.dtype)], axis=1)
    indices = block.emit(concatenate([sparse_indices, new_indices]))
    old_values = reshape(sparse_values, [count], allowzero=True)
    values = concatenate([old_values, full(reshape(default_value, ()), [added])])
    order = block.emit(argsort(take(indices, np.int64(0), axis=1), dtype="int64"))
    return [take(indices, order, axis=0), take(values, order, axis=0), is_empty]


_INDICES, _INDPTR = np.array([2, 0, 1, 2, 2], "int32"), np.array([0, 2, 2, 5], "int32")


def _row_count(data: Tensor, indices: Tensor, indptr: Tensor, rank: int = 1) -> Size:
    require_rank(data, rank, "data")
    for vector in (indices, indptr):
        require_rank(vector, 1, "indices and indptr")
    same_size(data.shape[0], indices.shape[0], "numbers of values and indices")
    require(indptr.shape[0] > 0, "needs at least one element in indptr")
    return indptr.shape[0] - 1


@contextmanager
def entries(
    nest: NestBuilder, indices: Tensor, indptr: Tensor, row: Size, columns: Size
) -> Iterator[tuple[Size, Size]]:
    """Visit the number and the column of each entry in a row, both of them checked."""
    start, stop = (nest.let(indptr[row + step].astype("int64")) for step in (0, 1))
    is_ordered = (start >= 0) & (start <= stop) & (stop <= indices.shape[0])
    nest.check(is_ordered, "has a row from entry {} to {} of {}", start, stop, indices.shape[0])
    with nest.loop(as_index(stop), start=as_index(start)) as entry:
        column = nest.let(indices[entry].astype("int64"))
        nest.check((column >= 0) & (column < columns), "has no column {} among {}", column, columns)
        yield entry, as_index(column)


def _reference_rows(indices: Array, indptr: Array, columns: int) -> Array:
    """The row of each entry."""
    if indptr[0] != 0 or indptr[-1] != len(indices) or ((indices < 0) | (indices >= columns)).any():
        raise IndexError("the sparse matrix is malformed")
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def check_span(nest: NestBuilder, indices: Tensor, indptr: Tensor) -> None:
    first, last = (indptr[at].astype("int64") for at in (0, indptr.shape[0] - 1))
    count = indices.shape[0]
    covers_all = scalar.equal(first, 0) & scalar.equal(last, count)
    nest.check(covers_all, "needs indptr to run from 0 to {}, but got {} to {}", count, first, last)


def _transpose_reference(data: Array, indices: Array, indptr: Array) -> tuple[Array, ...]:
    rows = _reference_rows(indices, indptr, len(indptr) - 1)
    order = np.argsort(indices, stable=True)
    return data[order], rows[order], np.searchsorted(indices[order], np.arange(len(indptr)))


@op(
    "nn.sparse_transpose",
    reference=_transpose_reference,
    samples=[case("f32[5]", _INDICES, _INDPTR), case("f32[5]", "i32[5] in 3..9", _INDPTR)],
)
def sparse_transpose(data: Tensor, indices: Integers, indptr: Integers) -> list[Tensor]:
    """The transpose of a square matrix, as its data, indices and indptr."""
    count = _row_count(data, indices, indptr)
    nest = NestBuilder()
    values, rows, starts = (nest.output(x.shape, x.dtype) for x in (data, indices, indptr))
    cursors = nest.scratch([count], "int64")
    check_span(nest, indices, indptr)
    with nest.loop(count) as column:
        nest.store(cursors, column, 0)
    with nest.loop(count) as row, entries(nest, indices, indptr, row, count) as (_, at):
        nest.store(cursors, at, cursors[at] + 1)

    total = nest.variable(0)
    nest.store(starts, 0, 0)
    with nest.loop(count) as column:
        length = nest.let(cursors[column])
        nest.store(cursors, column, total)
        nest.assign(total, total + length)
        nest.store(starts, column + 1, total.astype(indptr.dtype))

    with nest.loop(count) as row, entries(nest, indices, indptr, row, count) as (entry, at):
        slot = nest.index(cursors[at])
        nest.store(values, slot, data[entry])
        nest.store(rows, slot, row)
        nest.store(cursors, at, slot + 1)
    return [nest.result(output) for output in (values, rows, starts)]


def _add_reference(dense: Array, data: Array, indices: Array, indptr: Array) -> Array:
    total = dense.copy()
    np.add.at(total, (_reference_rows(indices, indptr, dense.shape[1]), indices), data)
    return total


@op(
    "nn.sparse_add",
    reference=_add_reference,
    samples=[case("f32[3, n]", "f32[5]", _INDICES, _INDPTR)],
)
def sparse_add(dense: Numbers, data: Numbers, indices: Integers, indptr: Integers) -> Tensor:
    """The sum of a dense and a sparse matrix."""
    require_rank(dense, 2, "a dense matrix")
    rows, columns = dense.shape
    same_size(rows, _row_count(data, indices, indptr), "numbers of rows")
    nest = NestBuilder()
    total = nest.output(dense.shape, dense.dtype)
    row = nest.tasks(rows, columns)
    check_span(nest, indices, indptr)
    with nest.loop(columns) as column:
        nest.store(total, (row, column), dense[row, column])
    with entries(nest, indices, indptr, row, columns) as (entry, at):
        nest.store(total, (row, at), total[row, at] + data[entry])
    return nest.result(total)


_TILE_BYTES = 384  # The sums that stay in registers: twelve of AVX2's sixteen.

# What one task covers. The weights of these blocks stay in the second-level cache.
_BLOCK_ROWS_PER_TASK = 16
_TILES_PER_TASK = 24
_ROWS_PER_PANEL = 1024  # Enough to pay for transposing the panel.


def _product_reference(
    dense: Array, data: Array, indices: Array, indptr: Array, sparse_lhs: bool
) -> Array:
    blocks = exact(data if data.ndim == 3 else data[:, None, None])
    _, height, width = blocks.shape
    block_rows = _reference_rows(indices, indptr, dense.shape[1] // width)
    columns = exact(dense).T.reshape(dense.shape[1] // width, width, len(dense))
    total = np.zeros((len(indptr) - 1, height, len(dense)), blocks.dtype)
    np.add.at(total, block_rows, blocks @ columns[indices])
    product = total.reshape(len(total) * height, len(dense))
    return product if sparse_lhs else product.T


@op(
    "nn.sparse_dense",
    reference=_product_reference,
    samples=[
        case("f32[n, 3]", "f32[5]", _INDICES, _INDPTR),
        case("f32[n, 4]", "f32[5, 16, 1]", "i64[5] in 0..4", _INDPTR),
        case("f64[n, 6]", "f64[5, 3, 2]", _INDICES, _INDPTR, sparse_lhs=True),
        case("f16[n, 3]", "f16[5, 8, 1]", _INDICES, _INDPTR, sparse_lhs=True),
        case("i32[n, 6]", "i32[5, r, 2]", _INDICES, _INDPTR),
        case("f32[2, 3]", "f32[5]", "i32[5] in 3..9", _INDPTR),
    ],
)
def sparse_dense(
    dense: Numbers, data: Numbers, indices: Integers, indptr: Integers, *, sparse_lhs: bool = False
) -> Tensor:
    """`dense` times the transpose of a sparse matrix, or with `sparse_lhs` the transpose of that.

    The layout is SciPy's: CSR if `data` has rank 1, and BSR if it is (blocks, height, width).
    """
    if dense.rank != 2 or data.rank not in (1, 3):
        raise TypeCheckError("needs a dense matrix of rank 2, and data of rank 1 or 3")
    if dense.dtype != data.dtype:
        raise TypeCheckError(f"needs one dtype, but got {dense.dtype} and {data.dtype}")
    blocks = data if data.rank == 3 else compute((data.shape[0], 1, 1), lambda i: data[i[0]])
    return _Product(SparseProduct(dense, blocks, indices, indptr, sparse_lhs)).result()


class SparseProduct(NamedTuple):
    dense: Tensor
    blocks: Tensor
    indices: Tensor
    indptr: Tensor
    is_transposed: bool


class _Product:
    """The nest of `sparse_dense`. A `row` is the dense matrix's, and a `unit` the sparse one's.

    Vectors run down a block if that is one tall column. Otherwise they run across the dense rows.
    """

    def __init__(self, pattern: SparseProduct) -> None:
        self._pattern = pattern
        self._dense, self._blocks, self._indices, self._indptr, sparse_lhs = pattern
        self._rows, self._depth = self._dense.shape
        count, self._height, self._width = self._blocks.shape
        self._block_rows = _row_count(self._blocks, self._indices, self._indptr, rank=3)
        require(self._width > 0, "needs blocks of one column or more")
        require_multiple(self._depth, self._width, "cannot cut {} columns into blocks of {}")
        self._entries_per_row = count // sizes.maximum(self._block_rows, 1) + 1
        self._sum_dtype = sum_dtype(self._dense.dtype, self._depth)
        self._tile_size = _TILE_BYTES // max(dtypes.itemsize(self._sum_dtype), 4)
        self._order = -1 if sparse_lhs else 1
        self._nest = NestBuilder()
        shape = (self._rows, self._block_rows * self._height)
        self._output = self._nest.output(shape[:: self._order], self._dense.dtype)

    def result(self) -> Tensor:
        is_tall = self._width == 1 and self._height % 8 == 0
        if is_tall and self._output.size != 0:
            self._down_blocks(Lane(16 if self._height % 16 == 0 else 8))
        else:
            self._across_rows()
        return self._nest.result(self._output, pattern=self._pattern)

    def _down_blocks(self, lane: Lane) -> None:
        """Vectorise down each block, while a tile of dense rows stays in the first-level cache."""
        nest, tall = self._nest, min(self._tile_size // lane.width, 8)
        if isinstance(self._rows, int):
            tall = max(min(tall, self._rows), 1)
        vectors = self._height // lane.width
        tiles, block_rows = self._share_out(
            (sizes.ceil_divide(self._rows, tall), _TILES_PER_TASK),
            (self._block_rows, _BLOCK_ROWS_PER_TASK),
            cost=self._entries_per_row * vectors * tall,
        )
        with nest.loop(tiles[1], start=tiles[0]) as tile:
            # A last tile that is short repeats the last row.
            rows = [
                nest.define(sizes.minimum(tile * tall + i, self._rows - 1)) for i in range(tall)
            ]
            with (
                nest.loop(block_rows[1], start=block_rows[0]) as block_row,
                nest.loop(vectors) as vector,
            ):
                within = vector * lane.width + lane
                totals = [nest.variable(0, self._sum_dtype, lane) for _ in rows]
                with self._columns(block_row) as (entry, offset, column):
                    weights = nest.let(self._blocks[entry, within, offset])
                    for total, row in zip(totals, rows, strict=True):
                        self._add_product(total, self._dense[row, column], weights)
                for total, row in zip(totals, rows, strict=True):
                    self._store(row, block_row * self._height + within, total)

    def _across_rows(self) -> None:
        """Vectorise across a panel of dense rows, transposed so that a column is one vector."""
        nest, height = self._nest, self._height
        tall = max(n for n in range(1, self._tile_size // 16 + 1) if height % n == 0)
        # Too few sums would each wait for their own last step.
        lane = Lane(32 if tall <= 2 and not sizes.prove(self._rows <= 16) else 16)
        per_task = max(_ROWS_PER_PANEL // height, 1) if isinstance(height, int) and height else 64
        (number, _), block_rows = self._share_out(
            (sizes.ceil_divide(self._rows, lane.width), 1),
            (self._block_rows, per_task),
            cost=self._entries_per_row * height * self._width * 2,
        )
        first = nest.define(number * lane.width)
        count = nest.define(sizes.minimum(self._rows - first, lane.width))
        panel = nest.scratch([self._depth, lane.width], self._sum_dtype)
        with nest.loop(self._depth) as k:
            nest.store(panel, (k, lane), 0)
            with nest.loop(count) as row:
                nest.store(panel, (k, row), self._dense[first + row, k].astype(self._sum_dtype))

        sums = nest.scratch([tall, lane.width], self._sum_dtype)
        with (
            nest.loop(block_rows[1], start=block_rows[0]) as block_row,
            nest.loop(height // tall) as part,
        ):
            totals = [nest.variable(0, self._sum_dtype, lane) for _ in range(tall)]
            with self._columns(block_row) as (entry, offset, column):
                values = nest.let(panel[column, lane])
                for i, total in enumerate(totals):
                    self._add_product(total, self._blocks[entry, part * tall + i, offset], values)
            for i, total in enumerate(totals):
                nest.store(sums, (i, lane), total)
            with nest.loop(count) as row:
                for i in range(tall):
                    self._store(first + row, block_row * height + part * tall + i, sums[i, row])

    def _share_out(self, *axes: tuple[Size, int], cost: Size) -> list[tuple[Size, Size]]:
        """Cut each extent into pieces of a length. Returns the running task's starts and stops."""
        nest = self._nest
        counts = [sizes.ceil_divide(extent, length) for extent, length in axes]
        steps = sizes.product(sizes.minimum(extent, length) for extent, length in axes)
        task = nest.tasks(sizes.product(counts), steps * cost)
        check_span(nest, self._indices, self._indptr)
        pieces = map(nest.define, unflatten(task, counts), counts)
        return [
            (piece * length, nest.define(sizes.minimum((piece + 1) * length, extent)))
            for piece, (extent, length) in zip(pieces, axes, strict=True)
        ]

    @contextmanager
    def _columns(self, block_row: Size) -> Iterator[tuple[Size, Size, Size]]:
        """Visit each stored column: its block, its place in that, and its place in the matrix."""
        nest, width = self._nest, self._width
        stored = entries(nest, self._indices, self._indptr, block_row, self._depth // width)
        with stored as (entry, block_column), nest.loop(width) as offset:
            yield entry, offset, block_column * width + offset

    def _add_product(self, total: Variable, a: Scalar, b: Scalar) -> None:
        factors = (factor.astype(total.dtype) for factor in (a, b))
        self._nest.assign(total, apply("multiply_add", *factors, total))

    def _store(self, row: Size, unit: Size, total: Scalar) -> None:
        self._nest.store(
            self._output, (row, unit)[:: self._order], total.astype(self._output.dtype)
        )
