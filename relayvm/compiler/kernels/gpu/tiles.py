"""Tiles of a matrix product on ordinary cores. Each thread keeps some of the sums in registers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from relayvm import dtypes
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, WIDEST_ACCESS, Grid
from relayvm.compiler.kernels.gpu.staging import Operand, Pipeline, Stage
from relayvm.kernel.scalar import Buffer, Load, Scalar, apply
from relayvm.sizes import Size

RUN = 4
_MAX_SUMS_TO_UNROLL = 32  # Beside runs along the depth of both operands, more would spill.


@dataclass(frozen=True)
class Tiling:
    """Where a tile needs fewer than all threads, slices of the block share each part's depth."""

    shape: tuple[int, int]
    each: tuple[int, int]  # The rows and columns of one thread.
    step: int  # The depth of a part.
    slots: int

    def threads(self, side: int) -> int:
        return self.shape[side] // self.each[side]

    @property
    def slices(self) -> int:
        return THREADS // (self.threads(0) * self.threads(1))

    def stage(self, grid: Grid, side: int, source: Operand, dtype: str) -> Stage:
        """Room for an operand, laid out as its memory is."""
        source = replace(source, value=source.value.astype(dtype))
        order = 1 if source.is_depth_last else -1
        lines, length = (self.shape[side], self.step)[::order]
        # The spare elements move each line to other banks.
        spare = max(RUN, WIDEST_ACCESS // dtypes.itemsize(dtype))
        buffer = grid.shared([self.slots, lines, length + spare], dtype)

        def place(part: Size, position: Size, k: Size) -> Load:
            return Load(buffer, buffer.offset((part % self.slots, *(position, k)[::order])))

        return Stage(source, place, self.shape[side], source.is_depth_last)


class Sums:
    """One thread's share of the product of two stages."""

    def __init__(self, grid: Grid, tiling: Tiling, left: Stage, right: Stage, dtype: str) -> None:
        self._grid, self._tiling, self._stages, self._dtype = grid, tiling, (left, right), dtype
        self._slice = THREAD // (THREADS // tiling.slices)
        self._has_depths_last = left.is_depth_last and right.is_depth_last
        self._sums = {
            pair: grid.variable(0, dtype) for pair in itertools.product(*map(range, tiling.each))
        }

    def _position(self, side: int, number: int) -> Size:
        """One of this thread's rows or columns. Together a warp's threads touch each bank once."""
        tiling, across = self._tiling, self._tiling.threads(1)
        # Shared memory serves twice as many threads at once if they ask in pairs.
        row = THREAD // (2 * across) % (tiling.threads(0) // 2) * 2 + THREAD % 2
        thread, count = (row, THREAD // 2 % across)[side], tiling.threads(side)
        if self._stages[side].is_depth_last:
            return number * count + thread
        return (number // RUN * count + thread) * RUN + number % RUN

    def add(self, start: Size, stop: Size) -> None:
        """Add the products from one depth up to another."""
        grid, tiling = self._grid, self._tiling
        runs = tiling.step // tiling.slices // RUN
        is_crowded = self._has_depths_last and len(self._sums) > _MAX_SUMS_TO_UNROLL

        def multiply(part: Size) -> None:
            with grid.loop(runs, unroll=1 if is_crowded else runs) as number:
                self._add_run(part, (self._slice * runs + number) * RUN)

        Pipeline(grid, self._stages, tiling.step, tiling.slots).run(start, stop, multiply)

    @contextmanager
    def in_parts(self) -> Iterator[Callable[[Size, Size], None]]:
        """Gives an `add` for each part of a sum so long that those must be totalled in float64."""
        grid = self._grid
        pairs = [(grid.variable(0, "float64"), part) for part in self._sums.values()]

        def add_part(start: Size, stop: Size) -> None:
            self.add(start, stop)
            for total, part in pairs:
                grid.assign(total, total + part.astype("float64"))
                grid.assign(part, 0)

        yield add_part
        for total, part in pairs:
            grid.assign(part, total.astype(self._dtype))

    def _add_run(self, part: Size, first: Size) -> None:
        @cache
        def run(side: int, number: int, k: int) -> Buffer:
            start = self._stages[side].place(part, self._position(side, number), first + k)
            held = self._grid.scratch([RUN], self._dtype)
            self._grid.intrinsic(f"copy_run<{RUN}>", held[0], start)
            return held

        def factor(side: int, number: int, k: int) -> Scalar:
            if self._stages[side].is_depth_last:
                return run(side, number, 0)[k]
            return run(side, number - number % RUN, k)[number % RUN]

        # A run is read when it is first needed, in an order that keeps few of them in registers.
        order = [(k, i, j) for k in range(RUN) for i, j in self._sums]
        if self._has_depths_last:
            order.sort(key=lambda each: each[2])
        for k, i, j in order:
            total = self._sums[i, j]
            self._grid.assign(total, apply("multiply_add", factor(0, i, k), factor(1, j, k), total))

    def store(self, buffer: Buffer, index: Callable[[Size, Size, Size], tuple[Size, ...]]) -> None:
        """Put each sum at the index for its slice, row and column."""
        for (i, j), total in self._sums.items():
            at = index(self._slice, self._position(0, i), self._position(1, j))
            self._grid.store(buffer, at, total)

    def shared(self) -> Buffer:
        """The whole block's sums, by slice, row and column."""
        rows, columns = self._tiling.shape
        buffer = self._grid.shared([self._tiling.slices, rows, columns + RUN], self._dtype)
        self.store(buffer, lambda *index: index)
        self._grid.barrier()
        return buffer
