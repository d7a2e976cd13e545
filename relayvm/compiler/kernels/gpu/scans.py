"""Running totals: a warp along each row, or a thread down each column.

A few long rows would keep few warps busy. So one kernel totals their parts, a second runs over
those totals, and a third gives each part its results.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from relayvm import sizes
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, WARP, Grid, Plan, either, per_thread
from relayvm.kernel.scalar import Buffer, Scalar, as_scalar, guard, select
from relayvm.kernel.tensor import Index, Stored, unflatten
from relayvm.ops.core.scans import Scan
from relayvm.sizes import Size

_PART = 512
_MAX_WHOLE = 2048  # A longer line is cut in parts, unless there are many.
_MANY_LINES = 2048
_LANE = THREAD % WARP


def plan_scan(scan: Scan, result: Buffer) -> list[Plan]:
    lines = _Lines(scan, result)
    is_along_rows = sizes.product(scan.data.shape[scan.axis + 1 :]) < WARP
    are_long = (lines.length > _MAX_WHOLE) & (lines.count < _MANY_LINES)
    return either(
        are_long,
        lines.in_parts,
        partial(either, is_along_rows, lines.by_warps, lines.by_threads),
    )


def _per_warp(count: Size, emit: Callable[[Grid, Size], None]) -> Plan:
    def in_block(grid: Grid, block: Size) -> None:
        with grid.within(block * (THREADS // WARP) + THREAD // WARP, count) as number:
            emit(grid, number)

    return Plan(sizes.ceil_divide(count, THREADS // WARP), in_block)


class _Lines:
    def __init__(self, scan: Scan, result: Buffer) -> None:
        self._scan, self._result, shape = scan, result, scan.data.shape
        self._others = shape[: scan.axis] + shape[scan.axis + 1 :]
        self.count, self.length = sizes.product(self._others), shape[scan.axis]
        self._start = as_scalar(scan.start, scan.data.dtype)

    def _index(self, line: Size, step: Size) -> Index:
        at, axis = unflatten(line, self._others), self._scan.axis
        return (*at[:axis], step, *at[axis:])

    def _store(self, grid: Grid, line: Size, step: Size, total: Scalar) -> None:
        grid.store(self._result, self._index(line, step), total.astype(self._result.dtype))

    def by_threads(self) -> list[Plan]:
        def emit(grid: Grid, line: Size) -> None:
            scan, total = self._scan, grid.variable(self._start)
            with grid.loop(self.length) as step:
                old = grid.let(total)
                grid.assign(total, scan.combine(old, scan.data[self._index(line, step)]))
                self._store(grid, line, step, old if scan.exclusive else total)

        return [per_thread([self.count], emit)]

    def by_warps(self) -> list[Plan]:
        def emit(grid: Grid, line: Size) -> None:
            self._walk(grid, line, 0, self.length, self._start)

        return [_per_warp(self.count, emit)]

    def in_parts(self) -> list[Plan]:
        """`start` need not be neutral, so only the first part has it."""
        scan, parts = self._scan, sizes.ceil_divide(self.length, _PART)
        whole = sizes.maximum(parts - 1, 0)  # No part needs the last one's total.
        totals, carries = (
            Buffer(name, (self.count, whole), scan.data.dtype, True)
            for name in ("totals", "carries")
        )

        def total_part(grid: Grid, number: Size) -> None:
            line, part = map(grid.define, (number // whole, number % whole))
            total = grid.variable(self._start)
            with grid.loop(_PART // WARP, unroll=4) as step:
                found = self._across_warp(grid, line, part * _PART + step * WARP + _LANE)
                grid.assign(total, select(step > 0, scan.combine(total, found), found))
            with grid.if_(sizes.equal(_LANE, WARP - 1)):
                grid.store(totals, (line, part), total)

        def finish_part(grid: Grid, number: Size) -> None:
            line, part = map(grid.define, (number // parts, number % parts))
            carry = guard(part > 0, carries[line, part - 1], self._start)
            self._walk(grid, line, part * _PART, _PART, carry)

        over_totals = scan._replace(data=Stored(totals), axis=1, exclusive=False)
        return [
            _per_warp(self.count * whole, total_part)._replace(fills=(totals,)),
            *(x._replace(fills=(carries,)) for x in _Lines(over_totals, carries).by_warps()),
            _per_warp(self.count * parts, finish_part),
        ]

    def _across_warp(self, grid: Grid, line: Size, step: Size) -> Scalar:
        """The total of this lane's element and those of the lanes before it."""
        scan = self._scan
        total = grid.let(guard(step < self.length, scan.data[self._index(line, step)], self._start))
        for distance in (1, 2, 4, 8, 16):
            earlier = grid.shuffle(total, sizes.maximum(_LANE - distance, 0))
            total = grid.let(select(distance <= _LANE, scan.combine(earlier, total), total))
        return total

    def _walk(self, grid: Grid, line: Size, first: Size, length: Size, carry: Scalar) -> None:
        carried = grid.variable(carry)
        with grid.loop(sizes.ceil_divide(length, WARP)) as number:
            step = grid.define(first + number * WARP + _LANE)
            found = self._across_warp(grid, line, step)
            total = shown = grid.let(self._scan.combine(carried, found))
            if self._scan.exclusive:
                shown = select(_LANE > 0, grid.shuffle(total, sizes.maximum(_LANE - 1, 0)), carried)
            with grid.if_(step < self.length):
                self._store(grid, line, step, shown)
            grid.assign(carried, grid.shuffle(total, WARP - 1))
