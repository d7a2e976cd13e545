"""A space as a batch of matrices, and the tile of them that a block computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, Grid
from relayvm.compiler.kernels.gpu.runs import at_run, store_run, whole_run_width
from relayvm.compiler.kernels.gpu.staging import Operand
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Reduce, Scalar, extent_of
from relayvm.kernel.tensor import unflatten
from relayvm.sizes import Size, Symbol


@dataclass(frozen=True)
class Matrices:
    """A space whose values follow from `total`, seen as a batch of matrices."""

    space: Space
    total: Reduce
    batch: tuple[Symbol, ...]
    rows: tuple[Symbol, ...]
    columns: tuple[Symbol, ...]

    @property
    def depth(self) -> Size:
        return volume(self.total.axes)

    def _counts(self, shape: tuple[int, int]) -> list[Size]:
        across = map(sizes.ceil_divide, (volume(self.rows), volume(self.columns)), shape)
        return [*map(extent_of, self.batch), *across]

    def count(self, shape: tuple[int, int]) -> Size:
        return sizes.product(self._counts(shape))

    def tile(self, grid: Grid, block: Size, shape: tuple[int, int]) -> Tile:
        counts = self._counts(shape)
        *index, row, column = map(grid.define, unflatten(block, counts), counts)
        batch = dict(zip(self.batch, index, strict=True))
        return Tile(grid, self, shape, batch, row * shape[0], column * shape[1])


@dataclass(frozen=True)
class Tile:
    grid: Grid
    matrices: Matrices
    shape: tuple[int, int]
    batch: dict[Symbol, Size]
    top: Size
    leftmost: Size

    def left(self, value: Scalar, summed: Sequence[Symbol]) -> Operand:
        value = traversal.substitute(value, self.batch)
        return Operand(value, self.matrices.rows, self.top, summed)

    def right(self, value: Scalar, summed: Sequence[Symbol]) -> Operand:
        value = traversal.substitute(value, self.batch)
        return Operand(value, self.matrices.columns, self.leftmost, summed)

    def finish(self, sums: Buffer) -> None:
        """Add up the slices of the sums, apply what follows the product, and store that."""
        whole, grid, (slices, *_) = self.matrices, self.grid, sums.shape
        assert isinstance(slices, int)
        width = whole_run_width(whole.space.places, whole.columns[-1])
        across, step = self.shape[1] // width, Symbol("step", extent=width)
        with (
            grid.loop(-(-self.shape[0] * across // THREADS), unroll=2) as number,
            grid.within(THREAD // across + number * (THREADS // across), self.shape[0]) as i,
            grid.within(self.top + i, volume(whole.rows)) as row,
            grid.within(
                self.leftmost // width + THREAD % across, volume(whole.columns) // width
            ) as run,
        ):
            j = THREAD % across * width + step
            total = reduce(add, [sums[each, i, j] for each in range(slices)])
            found: dict[Scalar, Scalar] = {whole.total: total.astype(whole.total.dtype)}
            space = whole.space.with_values(partial(traversal.replace, nodes=found))
            used = *space.places, *space.values
            at = at_row(whole.rows, row, *used) | at_run(whole.columns, run * width, step, *used)
            store_run(grid, space.substitute(self.batch | at), step)
