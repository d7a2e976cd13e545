"""Matrix products and convolutions, in any layout, with whatever follows them fused in.

The axes that only one operand depends on are rows or columns, and a block computes one tile of
those. A convolution's windows are gathered while they are staged, so they are never stored.
"""

from __future__ import annotations

from functools import partial

from relayvm import dtypes, sizes
from relayvm.compiler.cuda.schedule import tensor_cores
from relayvm.compiler.cuda.schedule.grid import Grid, Plan, wide
from relayvm.compiler.cuda.schedule.matrices import Matrices
from relayvm.compiler.cuda.schedule.reductions import plan_reductions
from relayvm.compiler.cuda.schedule.tiles import Tiles
from relayvm.compiler.cuda.target import Gpu
from relayvm.compiler.schedule.contraction import Contraction
from relayvm.compiler.schedule.space import Space, reductions_in, volume
from relayvm.kernel.scalar import Apply, Scalar
from relayvm.sizes import Size

_LEAST_SIDE = 8  # A thinner product is bound by memory, and runs as a reduction.
_LEAST_LARGE_TILES = 96  # About one for each multiprocessor of a large GPU.


def plan_contraction(grid: Grid, space: Space, gpu: Gpu) -> Plan | None:
    reductions = reductions_in(*space.values)
    found = Contraction.of(space, reductions[0]) if len(reductions) == 1 else None
    if found is None or not found.rows or not _is_plain(found.product.total.body):
        return None
    product = found.product
    batch = tuple(axis for axis in found.batch if axis in product.left.symbols)
    columns = (*(axis for axis in found.batch if axis not in batch), product.column)
    matrices = Matrices(grid, space, product.total, batch, found.rows, columns)

    def on_cores(each: int) -> Plan:
        tiles = Tiles(grid, each, wide(product.total.dtype))

        def emit(block: Size) -> None:
            tile, sums = matrices.tile(block, tiles.side), tiles.new_sums()
            tiles.multiply(sums, *tile.operands(product.left, product.right), matrices.depth)
            tile.finish_sums(tiles, sums)

        return Plan(matrices.count(tiles.side), emit)

    def on_tensor_cores(dtype: str, block: Size) -> None:
        tile = matrices.tile(block, tensor_cores.SIDE)
        left, right = tile.operands(*map(_uncast, (product.left, product.right)))
        with tensor_cores.multiplied(grid, left, right, matrices.depth, dtype) as element:
            tile.finish(*element)

    def in_tiles() -> Plan:
        if dtype := _dtype_for_tensor_cores(product.left, product.right, gpu):
            return Plan(matrices.count(tensor_cores.SIDE), partial(on_tensor_cores, dtype))
        is_large = matrices.count(128) >= _LEAST_LARGE_TILES
        is_large &= sizes.minimum(volume(found.rows), volume(columns)) > 64
        fits_registers = dtypes.itemsize(product.total.dtype) <= 4
        return grid.either(is_large * fits_registers, partial(on_cores, 8), partial(on_cores, 4))

    is_thin = sizes.minimum(volume(found.rows), volume(columns)) < _LEAST_SIDE
    return grid.either(is_thin, partial(plan_reductions, grid, space), in_tiles)


def _is_plain(term: Scalar) -> bool:
    """Products of bundles are the CPU's layout, and get no tiles here."""
    return isinstance(term, Apply) and term.operation == "multiply"


def _uncast(value: Scalar) -> Scalar:
    """A half-precision operand, before it is widened for a float32 result."""
    match value:
        case Apply("cast", (source,), "float32") if source.dtype in dtypes.HALVES:
            return source
    return value


def _dtype_for_tensor_cores(left: Scalar, right: Scalar, gpu: Gpu) -> str | None:
    dtype = _uncast(left).dtype
    is_wanted = gpu.tensor_cores if dtype in dtypes.HALVES else gpu.tf32 and dtype == "float32"
    return dtype if is_wanted and _uncast(right).dtype == dtype else None
