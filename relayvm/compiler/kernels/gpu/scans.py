"""Running totals: a warp along each row, or a thread down each column."""

from __future__ import annotations

from relayvm import sizes
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, WARP, Grid, Plan, either
from relayvm.kernel.scalar import Buffer, guard, select
from relayvm.kernel.tensor import unflatten
from relayvm.ops.core.scans import Scan
from relayvm.sizes import Size


def plan_scan(scan: Scan, result: Buffer) -> list[Plan]:
    data, axis, length = scan.data, scan.axis, scan.data.shape[scan.axis]
    others = data.shape[:axis] + data.shape[axis + 1 :]
    lines, lane = sizes.product(others), THREAD % WARP

    def index(line: Size, step: Size) -> tuple[Size, ...]:
        at = unflatten(line, others)
        return (*at[:axis], step, *at[axis:])

    def by_threads(grid: Grid, block: Size) -> None:
        with grid.within(block * THREADS + THREAD, lines) as line:
            total = grid.variable(scan.start, data.dtype)
            with grid.loop(length) as step:
                old = grid.let(total)
                grid.assign(total, scan.combine(old, data[index(line, step)]))
                shown = old if scan.exclusive else total
                grid.store(result, index(line, step), shown.astype(result.dtype))

    def by_warps(grid: Grid, block: Size) -> None:
        with grid.within(block * (THREADS // WARP) + THREAD // WARP, lines) as line:
            carried = grid.variable(scan.start, data.dtype)
            with grid.loop(sizes.ceil_divide(length, WARP)) as part:
                step = grid.define(part * WARP + lane)
                total = grid.let(guard(step < length, data[index(line, step)], scan.start))
                for distance in (1, 2, 4, 8, 16):
                    earlier = grid.shuffle(total, sizes.maximum(lane - distance, 0))
                    total = grid.let(select(lane >= distance, scan.combine(earlier, total), total))
                total = shown = grid.let(scan.combine(carried, total))
                if scan.exclusive:
                    shown = select(
                        lane > 0, grid.shuffle(total, sizes.maximum(lane - 1, 0)), carried
                    )
                with grid.if_(step < length):
                    grid.store(result, index(line, step), shown.astype(result.dtype))
                grid.assign(carried, grid.shuffle(total, WARP - 1))

    return either(
        sizes.product(data.shape[axis + 1 :]) < WARP,
        lambda: [Plan(sizes.ceil_divide(lines, THREADS // WARP), by_warps)],
        lambda: [Plan(sizes.ceil_divide(lines, THREADS), by_threads)],
    )
