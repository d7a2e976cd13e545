"""Sorting and top-k. Blocks sort tiles in shared memory, and later kernels merge the sorted runs.

Keys are compared with their positions, so no two are equal, and every method gives one order.
A run keeps only the keys that can still be among the wanted ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from relayvm import dtypes, sizes
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, Grid, Plan, per_thread
from relayvm.kernel.scalar import Buffer, Scalar, as_scalar, equal, guard, select
from relayvm.ops.core.patterns import Sort
from relayvm.ops.core.ranking import count_leading
from relayvm.sizes import Size, Symbol

_TILE = 2048
_FAN_IN = 8  # The runs that are merged into one.
_MAX_MERGES = 6  # The last takes all the runs that are left, which are 8 for 2^29 keys.


def plan_sort(sort: Sort, outputs: tuple[Buffer, ...]) -> list[Plan]:
    """The kernel that leaves one run for each row writes `outputs`. Any later one has no blocks."""
    widths = [_TILE * _FAN_IN**merge for merge in range(_MAX_MERGES)]
    widths = [width for width in widths if not sizes.prove(sort.length <= width)]
    runs = _Runs(sort, len(widths))
    plans = [runs.plan_tiles(), *map(runs.plan_merge, range(len(widths)), widths)]
    return [plan._replace(fills=outputs + plan.fills) for plan in plans]


def position_dtype(length: Size) -> str:
    return "int32" if sizes.prove(length < 2**31) else "int64"


class _Runs:
    def __init__(self, sort: Sort, merges: int) -> None:
        self._sort, self._merges = sort, merges
        self._dtype = sort.key(Symbol("row"), Symbol("position")).dtype
        self._tiles = sizes.ceil_divide(sort.length, _TILE)
        self._room = self._tiles * self._kept(_TILE)
        # Merging goes back and forth between two sides, which take memory only if they are used.
        self._sides = [
            tuple(
                Buffer(name, (sort.rows * (sort.length > width), self._room), dtype, True)
                for name, dtype in (("keys", self._dtype), ("from", position_dtype(sort.length)))
            )
            for width in (_TILE, _TILE * _FAN_IN)
        ]

    def _kept(self, width: int) -> Size:
        """The length of a whole run that is made from `width` keys."""
        return sizes.minimum(self._sort.kept, width)

    def _fills(self, stage: int) -> tuple[Buffer, ...]:
        return self._sides[stage % 2] if stage < self._merges else ()

    def _store(
        self, grid: Grid, stage: int, row: Size, run: Size, rank: Size, key: Scalar, position: Size
    ) -> None:
        sort, width = self._sort, _TILE * _FAN_IN**stage
        with grid.if_(rank < sort.kept):
            if stage == self._merges:
                sort.store(grid, row, rank, position)
                return
            with grid.if_(sort.length > width):
                for buffer, value in zip(self._fills(stage), (key, position), strict=True):
                    grid.store(buffer, (row, run * self._kept(width) + rank), value)
            with grid.else_():
                sort.store(grid, row, rank, position)

    def plan_tiles(self) -> Plan:
        """Short rows are padded to a power of two, and several share a block."""
        sort, count = self._sort, self._sort.rows * self._tiles
        doubles = [sort.length > 1 << level for level in range(_TILE.bit_length() - 1)]
        span = 1 + sum(is_doubled * 2**level for level, is_doubled in enumerate(doubles))

        def emit(grid: Grid, block: Size) -> None:
            keys, slots = grid.shared([_TILE], self._dtype), grid.shared([_TILE], "int32")
            padded = grid.define(span)

            @contextmanager
            def each_slot() -> Iterator[tuple[Size, Size, Size, Size, Size]]:
                with grid.loop(_TILE // THREADS) as step:
                    slot = grid.define(step * THREADS + THREAD)
                    number = grid.define((block * _TILE + slot) // padded)
                    row, tile = map(grid.define, (number // self._tiles, number % self._tiles))
                    rank = grid.define(slot % padded)
                    is_real = (number < count) & (tile * _TILE + rank < sort.length)
                    yield slot, row, tile, rank, is_real

            with each_slot() as (slot, row, tile, rank, is_real):
                last = dtypes.limits(self._dtype)[1]
                grid.store(keys, slot, guard(is_real, sort.key(row, tile * _TILE + rank), last))
                grid.store(slots, slot, rank)
            _bitonic_sort(grid, keys, slots, sum(doubles))
            with each_slot() as (slot, row, tile, rank, is_real), grid.if_(is_real):
                position = tile * _TILE + grid.index(slots[slot])
                self._store(grid, 0, row, tile, rank, keys[slot], position)

        return Plan(sizes.ceil_divide(count * span, _TILE) * (sort.kept > 0), emit, self._fills(0))

    def plan_merge(self, number: int, width: int) -> Plan:
        """Each key finds its new rank by itself, with a binary search in each of the other runs."""
        sort, kept, (keys, positions) = self._sort, self._kept(width), self._fills(number)
        runs = sizes.ceil_divide(sort.length, width)

        def length_of(run: Size) -> Size:
            return sizes.minimum(kept, sort.length - run * width)

        def is_before(row: Size, run: Size, key: Scalar, wins_ties: Size, at: Size) -> Scalar:
            found = keys[row, run * kept + at]
            return (found < key) | (equal(found, key) & wins_ties)

        def emit(grid: Grid, row: Size, slot: Size) -> None:
            run, own = map(grid.define, (slot // kept, slot % kept))
            with grid.if_(own < length_of(run)):
                key, rank = grid.let(keys[row, slot]), grid.variable(own)
                merged = 0 if number == self._merges - 1 else grid.define(run // _FAN_IN)
                end = runs if merged == 0 else sizes.minimum((merged + 1) * _FAN_IN, runs)
                with (
                    grid.loop(end, start=merged * _FAN_IN) as other,
                    grid.if_(1 - sizes.equal(other, run)),
                ):
                    holds = partial(is_before, row, other, key, other < run)
                    grid.assign(rank, rank + count_leading(grid, length_of(other), holds))
                position = grid.index(positions[row, slot])
                self._store(grid, number + 1, row, merged, grid.index(rank), key, position)

        shape = [sort.rows * (sort.length > width), sizes.minimum(runs * kept, self._room)]
        return per_thread(shape, emit)._replace(fills=self._fills(number + 1))


def _bitonic_sort(grid: Grid, keys: Buffer, slots: Buffer, levels: Size) -> None:
    """Sorts each stretch of 2^levels keys, with their slots. It has barriers around it."""
    grid.barrier()
    with grid.loop(levels) as level, grid.loop(level + 1) as step:
        stride = grid.let(as_scalar(1, "int32") << (level - step))
        # The first step compares mirror images, so that all stretches can go the same way.
        flip = grid.let(select(sizes.equal(step, 0), 2 * stride - 1, stride))
        with grid.unrolled(_TILE // THREADS // 2) as part:
            pair = as_scalar(part * THREADS + THREAD, "int32")
            low = pair + (pair & -stride)
            a, b = grid.index(low), grid.index(low ^ flip)
            with grid.if_((keys[b] < keys[a]) | (equal(keys[a], keys[b]) & (slots[b] < slots[a]))):
                for buffer in (keys, slots):
                    first, second = grid.let(buffer[a]), grid.let(buffer[b])
                    grid.store(buffer, a, second)
                    grid.store(buffer, b, first)
        grid.barrier()
