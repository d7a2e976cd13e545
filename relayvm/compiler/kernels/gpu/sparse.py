"""Block-sparse products.

A thread has one unit of a few dense rows. The threads of a sparse block then read the same dense
elements, which is a broadcast, and neighbouring weights.
"""

from __future__ import annotations

from relayvm import sizes
from relayvm.compiler.kernels.gpu.grid import Grid, Plan, per_thread
from relayvm.kernel.scalar import Buffer, apply
from relayvm.kernel.tensor import sum_dtype
from relayvm.ops import sparse
from relayvm.ops.sparse import SparseProduct
from relayvm.sizes import Size

_ROWS_PER_THREAD = 8


def plan_sparse_product(product: SparseProduct, result: Buffer) -> Plan:
    dense, blocks, indices, indptr, is_transposed = product
    (rows, depth), (_, height, width) = dense.shape, blocks.shape
    dtype = sum_dtype(dense.dtype, depth)
    counts = [sizes.ceil_divide(rows, _ROWS_PER_THREAD), indptr.shape[0] - 1, height]

    def emit(grid: Grid, group: Size, block_row: Size, within: Size) -> None:
        sparse.check_span(grid, indices, indptr)
        wanted = [group * _ROWS_PER_THREAD + n for n in range(_ROWS_PER_THREAD)]
        held = [grid.clamped(row, rows) for row in wanted]
        totals = [grid.variable(0, dtype) for _ in wanted]
        entries = sparse.entries(grid, indices, indptr, block_row, depth // width)
        with entries as (entry, block_column), grid.loop(width) as offset:
            weight = grid.let(blocks[entry, within, offset].astype(dtype))
            for total, row in zip(totals, held, strict=True):
                value = dense[row, block_column * width + offset].astype(dtype)
                grid.assign(total, apply("multiply_add", value, weight, total))
        for total, row in zip(totals, wanted, strict=True):
            place = row, block_row * height + within
            with grid.if_(row < rows):
                grid.store(
                    result, place[::-1] if is_transposed else place, total.astype(dense.dtype)
                )

    return per_thread(counts, emit)
