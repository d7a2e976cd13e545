"""Matrix products and convolutions, in any layout, with whatever follows them fused in.

The axes that only one operand depends on are rows or columns, and a block computes one tile of
those. A convolution's windows are gathered while they are staged, so they are never stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import Contraction, Product, find_product
from relayvm.compiler.analysis.space import Space, volume
from relayvm.compiler.kernels.gpu import tensor_cores
from relayvm.compiler.kernels.gpu.grid import Grid, Plan, either, wide
from relayvm.compiler.kernels.gpu.long_reductions import plan_any_reductions
from relayvm.compiler.kernels.gpu.matrices import Matrices
from relayvm.compiler.kernels.gpu.reductions import is_spread, known_volume
from relayvm.compiler.kernels.gpu.staging import Operand
from relayvm.compiler.kernels.gpu.tiles import Sums, Tiling
from relayvm.compiler.target import Gpu
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Apply, Scalar
from relayvm.kernel.shortcuts import without_mark
from relayvm.kernel.tensor import MAX_PLAIN_SUM
from relayvm.sizes import Size, Symbol

_MIN_SIDE = 8  # A thinner product is bound by memory, and runs as a reduction.
_PART = 4096  # Of a long sum, which the slices of a block share.
_LARGE = Tiling((128, 128), each=(8, 8), step=16, slots=3)
_MEDIUM = Tiling((64, 64), each=(8, 4), step=32, slots=3)
_SMALL = Tiling((32, 32), each=(8, 4), step=64, slots=3)
# Larger tiles are a little faster, but only if there are enough to keep a large GPU evenly busy.
_MIN_TILES = {_LARGE: 512, _MEDIUM: 192}
_FOR_EIGHT_BYTES = Tiling((64, 64), each=(4, 4), step=16, slots=2)


def plan_contraction(space: Space, gpu: Gpu) -> list[Plan]:
    """Nothing, if the space is no product."""
    found = find_product(space)
    if found is None or not found.rows or not _is_plain(found.product.total.body):
        return []
    product = _without_marks(found.product)
    batch = tuple(axis for axis in found.batch if axis in product.left.symbols)
    columns = (*(axis for axis in found.batch if axis not in batch), product.column)
    matrices = Matrices(space, product.total, batch, found.rows, columns)
    side = sizes.minimum(volume(found.rows), volume(columns))

    def on_cores(tiling: Tiling, *smaller: Tiling) -> list[Plan]:
        count = matrices.count(tiling.shape)
        plans = [Plan(count, partial(_on_cores, matrices, product, tiling))]
        if not smaller:
            return plans
        is_filled = (count >= _MIN_TILES[tiling]) & (side > min(tiling.shape) // 2)
        return either(is_filled, lambda: plans, partial(on_cores, *smaller))

    def in_tiles() -> list[Plan]:
        if _suits_tensor_cores(product, gpu):
            count = matrices.count(tensor_cores.SHAPE)
            return [Plan(count, partial(_on_tensor_cores, matrices, product))]
        if dtypes.itemsize(product.total.dtype) == 8:
            return on_cores(_FOR_EIGHT_BYTES)
        operands = (
            Operand(value, axes, 0, product.total.axes)
            for value, axes in ((product.left, found.rows), (product.right, columns))
        )
        # Large tiles leave no registers for the addresses of single elements.
        has_room = gpu.is_recent and all(operand.width > 1 for operand in operands)
        return on_cores(*[_LARGE] * has_room, _MEDIUM, _SMALL)

    def in_parts() -> list[Plan]:
        emit = partial(_on_cores, matrices, product, _SMALL, is_long=True)
        return [Plan(matrices.count(_SMALL.shape), emit)]

    is_long = matrices.depth > MAX_PLAIN_SUM if wide(product.total.dtype) == "float32" else 0
    return either(
        _is_thin(found.rows) | _is_thin(columns),
        partial(_as_reduction, space, found),
        partial(either, is_long, in_parts, in_tiles),
    )


def _as_reduction(space: Space, found: Contraction) -> list[Plan]:
    """Neighbouring warps take the few rows of one column, so that its weights are fetched once."""
    total, columns = found.product.total, [axis for axis in space.axes if axis not in found.rows]
    if _is_thin(columns) == 0 and not is_spread(total, space.axes):
        space = replace(space, axes=(*columns, *found.rows))
    return plan_any_reductions(space)


def _without_marks(product: Product) -> Product:
    """In a convolution the rows' mark may be under the padding, or on the side of the columns."""
    left, right = (traversal.transform(x, without_mark) for x in (product.left, product.right))
    is_marked = product.is_roundable or left is not product.left or right is not product.right
    return replace(product, left=left, right=right, is_roundable=is_marked)


def _is_thin(axes: Sequence[Symbol]) -> Size:
    """An empty product is not worth a kernel of its own."""
    return volume(axes) < _MIN_SIDE if known_volume(axes) < _MIN_SIDE else 0


def _on_cores(
    matrices: Matrices,
    product: Product,
    tiling: Tiling,
    grid: Grid,
    block: Size,
    *,
    is_long: bool = False,
) -> None:
    tile, dtype = matrices.tile(grid, block, tiling.shape), wide(product.total.dtype)
    with grid.borrowing():
        left = tiling.stage(grid, 0, tile.left(product.left, product.total.axes), dtype)
        right = tiling.stage(grid, 1, tile.right(product.right, product.total.axes), dtype)
        sums = Sums(grid, tiling, left, right, dtype)
        if is_long:
            with sums.in_parts() as add, grid.loop(sizes.ceil_divide(matrices.depth, _PART)) as n:
                add(n * _PART, grid.define(sizes.minimum((n + 1) * _PART, matrices.depth)))
        else:
            sums.add(0, matrices.depth)
    tile.finish(sums.shared())


def _on_tensor_cores(matrices: Matrices, product: Product, grid: Grid, block: Size) -> None:
    tile = matrices.tile(grid, block, tensor_cores.SHAPE)
    operands = [_uncast(x) if _has_halves(product) else x for x in (product.left, product.right)]
    left = tile.left(operands[0], product.total.axes)
    right = tile.right(operands[1], product.total.axes)
    tile.finish(tensor_cores.multiply(grid, left, right, matrices.depth))


def _is_plain(term: Scalar) -> bool:
    """Dots of packed words are the CPU's format, and get no tiles here."""
    return isinstance(term, Apply) and term.operation == "multiply"


def _uncast(value: Scalar) -> Scalar:
    """A half-precision operand, before it is widened for a float32 result."""
    match value:
        case Apply("cast", (source,), "float32") if source.dtype in dtypes.HALVES:
            return source
    return value


def _suits_tensor_cores(product: Product, gpu: Gpu) -> bool:
    """Tensor cores round what is not stored in half precision, which the user must allow."""
    may_round = (gpu.tf32 or product.is_roundable) and product.total.dtype == "float32"
    return gpu.is_recent and (may_round or _has_halves(product))


def _has_halves(product: Product) -> bool:
    left, right = _uncast(product.left), _uncast(product.right)
    return left.dtype == right.dtype and left.dtype in dtypes.HALVES
