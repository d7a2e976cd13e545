"""Square tiles of a matrix product. A block stages both operands in shared memory, step by step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from relayvm import sizes
from relayvm.compiler.cuda.schedule.grid import THREAD, THREADS, Grid
from relayvm.compiler.schedule.evaluate import contiguous_loads
from relayvm.compiler.schedule.space import volume
from relayvm.compiler.schedule.tiles import at_row
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Load, Scalar, Variable, apply, guard
from relayvm.sizes import Size, Symbol

SIDE = 16  # The threads of a block stand in a square.
_RUN = 4


class Operand(NamedTuple):
    """One side of a tile's product."""

    element: Callable[[Size, Size], Scalar]  # Of a row or column in the tile, and a depth.
    runs_along_depth: bool  # In memory.


def operand(
    grid: Grid, value: Scalar, axes: Sequence[Symbol], first: Size, summed: Sequence[Symbol]
) -> Operand:
    """The tile starts at position `first` of `axes`. Past their end, it repeats the last."""

    def element(position: Size, depth: Size) -> Scalar:
        at = at_row(axes, grid.clamped(first + position, volume(axes)), value)
        return traversal.substitute(value, at | at_row(summed, depth, value))

    is_across = bool(axes) and contiguous_loads([value], axes[-1])[0] > 0
    return Operand(element, not is_across)


@contextmanager
def staged(
    grid: Grid,
    operands: Sequence[Operand],
    stages: Sequence[Callable[[Size, Size], Load]],
    shape: tuple[int, int],
    depth: Size,
) -> Iterator[None]:
    """The body runs once for each part of `depth`, which `stages` then hold.

    `shape` is a part's positions and depth. The next part is on its way while the body works.
    """
    count, step = shape[0] * shape[1] // THREADS, shape[1]

    def place(source: Operand, number: Size) -> tuple[Size, Size]:
        fast = step if source.runs_along_depth else shape[0]
        index = THREAD // fast + number * (THREADS // fast), THREAD % fast
        return index if source.runs_along_depth else index[::-1]

    dtype = stages[0](0, 0).dtype
    fetched = [grid.scratch([count], dtype) for _ in operands]
    with grid.loop(sizes.ceil_divide(depth, step) + 1) as part:
        for source, held in zip(operands, fetched, strict=True):
            with grid.unrolled(count) as number:
                position, offset = place(source, number)
                k = grid.define(part * step + offset)
                value = source.element(position, k).astype(dtype)
                grid.store(held, number, *grid.serial.evaluate([guard(k < depth, value, 0)]))
        with grid.if_(part > 0):
            yield
        grid.barrier()
        for source, stage, held in zip(operands, stages, fetched, strict=True):
            with grid.unrolled(count) as number:
                target = stage(*place(source, number))
                grid.store_flat(target.buffer, target.offset, held[number])
        grid.barrier()


class Tiles:
    """Each thread keeps `each` by `each` sums in registers, in runs of four."""

    def __init__(self, grid: Grid, each: int, dtype: str) -> None:
        self._grid, self.each, self.dtype, self.side = grid, each, dtype, SIDE * each
        self._step = _RUN * THREADS // self.side
        # The extra run moves each depth to other banks.
        self._stages = [grid.shared([self._step, self.side + _RUN], dtype) for _ in range(2)]

    def row(self, number: Size) -> Size:
        return _position(THREAD // SIDE, number)

    def column(self, number: Size) -> Size:
        return _position(THREAD % SIDE, number)

    def new_sums(self) -> list[Variable]:
        return [self._grid.variable(0, self.dtype) for _ in range(self.each**2)]

    def multiply(
        self, sums: Sequence[Variable], left: Operand, right: Operand, depth: Size
    ) -> None:
        grid, each = self._grid, self.each
        stages = [_depth_first(stage) for stage in self._stages]
        a, b = (grid.scratch([each], self.dtype) for _ in stages)
        shape = self.side, self._step
        with staged(grid, (left, right), stages, shape, depth), grid.unrolled(self._step) as k:
            for number in range(0, each, _RUN):
                grid.intrinsic("copy_4", Load(a, number), stages[0](self.row(number), k))
                grid.intrinsic("copy_4", Load(b, number), stages[1](self.column(number), k))
            factors = ([grid.let(x[number]) for number in range(each)] for x in (a, b))
            for total, pair in zip(sums, itertools.product(*factors), strict=True):
                grid.assign(total, apply("multiply_add", *pair, total))

    def keep(self, sums: Sequence[Variable], kept: Buffer) -> None:
        """Put the sums in an array, so that one short loop can go on with them."""
        for number, total in enumerate(sums):
            self._grid.store_flat(kept, number, total)


def _position(thread: Size, number: Size) -> Size:
    return number // _RUN * (SIDE * _RUN) + thread * _RUN + number % _RUN


def _depth_first(stage: Buffer) -> Callable[[Size, Size], Load]:
    return lambda position, k: Load(stage, stage.offset((k, position)))
