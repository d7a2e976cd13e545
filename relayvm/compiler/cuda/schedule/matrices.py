"""A space as a batch of matrices, and the tile of them that a block computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from relayvm import sizes
from relayvm.compiler.cuda.schedule.grid import Grid
from relayvm.compiler.cuda.schedule.tiles import Operand, Tiles, operand
from relayvm.compiler.schedule.space import Space, volume
from relayvm.compiler.schedule.tiles import at_row
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Reduce, Scalar, Variable, extent_of
from relayvm.kernel.tensor import unflatten
from relayvm.sizes import Size, Symbol


@dataclass(frozen=True)
class Matrices:
    """A space whose values follow from `total`, seen as a batch of matrices."""

    grid: Grid
    space: Space
    total: Reduce
    batch: tuple[Symbol, ...]
    rows: tuple[Symbol, ...]
    columns: tuple[Symbol, ...]

    @property
    def depth(self) -> Size:
        return volume(self.total.axes)

    def _counts(self, side: int) -> list[Size]:
        across = (sizes.ceil_divide(volume(axes), side) for axes in (self.rows, self.columns))
        return [*map(extent_of, self.batch), *across]

    def count(self, side: int) -> Size:
        return sizes.product(self._counts(side))

    def tile(self, block: Size, side: int) -> Tile:
        counts = self._counts(side)
        *batch, row, column = map(self.grid.define, unflatten(block, counts), counts)
        return Tile(self, dict(zip(self.batch, batch, strict=True)), row * side, column * side)


@dataclass(frozen=True)
class Tile:
    matrices: Matrices
    batch: dict[Symbol, Size]
    top: Size
    leftmost: Size

    def operands(self, left: Scalar, right: Scalar) -> tuple[Operand, Operand]:
        whole = self.matrices
        left, right = (traversal.substitute(value, self.batch) for value in (left, right))
        return (
            operand(whole.grid, left, whole.rows, self.top, whole.total.axes),
            operand(whole.grid, right, whole.columns, self.leftmost, whole.total.axes),
        )

    def finish_sums(self, tiles: Tiles, sums: Sequence[Variable]) -> None:
        grid = self.matrices.grid
        tiles.keep(sums, kept := grid.scratch([tiles.each, tiles.each], tiles.dtype))
        with grid.loop(tiles.each) as i, grid.loop(tiles.each) as j:
            self.finish(tiles.row(i), tiles.column(j), kept[i, j])

    def finish(self, row: Size, column: Size, total: Scalar) -> None:
        """Apply what follows the product to one of the tile's sums, and store that."""
        whole, grid = self.matrices, self.matrices.grid
        found: dict[Scalar, Scalar] = {whole.total: total.astype(whole.total.dtype)}
        space = whole.space.with_values(partial(traversal.replace, nodes=found))
        with (
            grid.within(self.top + row, volume(whole.rows)) as row,
            grid.within(self.leftmost + column, volume(whole.columns)) as column,
        ):
            used = *space.places, *space.values
            at = at_row(whole.rows, row, *used) | at_row(whole.columns, column, *used)
            grid.serial.store(space.substitute(self.batch | at))
