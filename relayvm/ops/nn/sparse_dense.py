"""The product of a dense matrix and a sparse one, in compressed rows of elements or of blocks.

Vectors run down a block if that is one tall column. Otherwise they run across the dense rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.kernel.scalar import Lane, Scalar, Variable, apply
from relayvm.kernel.tensor import sum_dtype
from relayvm.ops.core import (
    Array,
    Integers,
    NestBuilder,
    Numbers,
    Tensor,
    case,
    compute,
    op,
    require,
    unflatten,
)
from relayvm.ops.nn import csr
from relayvm.ops.nn.matmul import for_products
from relayvm.sizes import Size

_TILE_BYTES = 384  # The sums that stay in registers: twelve of AVX2's sixteen.

# What one task covers. The weights of these blocks stay in the second-level cache.
_BLOCK_ROWS_PER_TASK = 16
_TILES_PER_TASK = 24
_ROWS_PER_PANEL = 1024  # Enough to pay for transposing the panel.


def _reference(dense: Array, data: Array, indices: Array, indptr: Array, sparse_lhs: bool) -> Array:
    blocks = for_products(data if data.ndim == 3 else data[:, None, None], "")
    _, height, width = blocks.shape
    block_rows = csr.reference_rows(indices, indptr, dense.shape[1] // width)
    columns = for_products(dense, "").T.reshape(dense.shape[1] // width, width, len(dense))
    total = np.zeros((len(indptr) - 1, height, len(dense)), blocks.dtype)
    np.add.at(total, block_rows, blocks @ columns[indices])
    product = total.reshape(len(total) * height, len(dense))
    return product if sparse_lhs else product.T


_INDICES, _INDPTR = np.array([2, 0, 1, 2, 2], "int32"), np.array([0, 2, 2, 5], "int32")


@op(
    "nn.sparse_dense",
    reference=_reference,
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
    return _Product(dense, blocks, indices, indptr, sparse_lhs).result()


class SparseProduct(NamedTuple):
    dense: Tensor
    blocks: Tensor
    indices: Tensor
    indptr: Tensor
    is_transposed: bool


class _Product:
    """A `row` is one of the dense matrix, and a `unit` is a row of the sparse one."""

    def __init__(
        self, dense: Tensor, blocks: Tensor, indices: Tensor, indptr: Tensor, sparse_lhs: bool
    ) -> None:
        self._dense, self._blocks, self._indices, self._indptr = dense, blocks, indices, indptr
        self._pattern = SparseProduct(dense, blocks, indices, indptr, sparse_lhs)
        self._rows, self._depth = dense.shape
        count, self._height, self._width = blocks.shape
        self._block_rows = csr.row_count(count, indices, indptr)
        require(self._width > 0, "needs blocks of one column or more")
        require(
            sizes.equal(self._depth % self._width, 0),
            "cannot cut {} columns into blocks of {}",
            self._depth,
            self._width,
        )
        self._entries_per_row = count // sizes.maximum(self._block_rows, 1) + 1
        self._sum_dtype = sum_dtype(dense.dtype, self._depth)
        self._tile_size = _TILE_BYTES // max(dtypes.itemsize(self._sum_dtype), 4)
        self._order = -1 if sparse_lhs else 1
        self._nest = NestBuilder()
        shape = (self._rows, self._block_rows * self._height)
        self._output = self._nest.output(shape[:: self._order], dense.dtype)

    def result(self) -> Tensor:
        is_tall = self._width == 1 and self._height % 8 == 0
        if is_tall and self._output.size != 0:
            self._down_blocks(Lane(16 if self._height % 16 == 0 else 8))
        else:
            self._across_rows()
        return self._nest.result(self._output, pattern=self._pattern)

    def _down_blocks(self, lane: Lane) -> None:
        """A tile of dense rows stays in the first-level cache while the blocks pass by."""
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
        """A panel of dense rows is transposed, so that each column of it is one vector."""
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
        csr.check_span(nest, self._indices, self._indptr)
        pieces = map(nest.define, unflatten(task, counts), counts)
        return [
            (piece * length, nest.define(sizes.minimum((piece + 1) * length, extent)))
            for piece, (extent, length) in zip(pieces, axes, strict=True)
        ]

    @contextmanager
    def _columns(self, block_row: Size) -> Iterator[tuple[Size, Size, Size]]:
        """Visit each stored column: its block, its place in that, and its place in the matrix."""
        nest, width = self._nest, self._width
        entries = csr.entries(nest, self._indices, self._indptr, block_row, self._depth // width)
        with entries as (entry, block_column), nest.loop(width) as offset:
            yield entry, offset, block_column * width + offset

    def _add_product(self, total: Variable, a: Scalar, b: Scalar) -> None:
        factors = (factor.astype(total.dtype) for factor in (a, b))
        self._nest.assign(total, apply("multiply_add", *factors, total))

    def _store(self, row: Size, unit: Size, total: Scalar) -> None:
        self._nest.store(
            self._output, (row, unit)[:: self._order], total.astype(self._output.dtype)
        )
