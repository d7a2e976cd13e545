"""Maps. Neighbouring threads take neighbouring elements, several at once where memory allows."""

from __future__ import annotations

from relayvm import sizes
from relayvm.compiler.analysis.space import Space
from relayvm.compiler.kernels.gpu.grid import Grid, Plan, per_thread
from relayvm.compiler.kernels.gpu.runs import is_run, run_width, store_run
from relayvm.kernel.scalar import extent_of
from relayvm.sizes import Size, Symbol


def plan_map(space: Space) -> Plan:
    space = space.without_divisions()
    space, _ = space.merged([space.axes])
    width = run_width(space.places)
    if not space.axes or not is_run(space.places[0], space.axes[-1], width):
        return plan_elements(space)
    *others, last = space.axes
    counts = [*map(extent_of, others), sizes.ceil_divide(extent_of(last), width)]
    step = Symbol("step", extent=width)

    def emit(grid: Grid, *index: Size) -> None:
        row, start = space.substitute(dict(zip(others, index, strict=False))), index[-1] * width
        whole = row.substitute({last: start + step})
        if extent_of(last) % width == 0:
            store_run(grid, whole, step)
            return
        with grid.if_(start + width <= extent_of(last)):
            store_run(grid, whole, step)
        with grid.else_(), grid.loop(extent_of(last), start=start, index=last):
            grid.serial.store(row)

    return per_thread(counts, emit)


def plan_elements(space: Space) -> Plan:
    """A thread for each element. This can run any definition."""

    def emit(grid: Grid, *index: Size) -> None:
        grid.serial.store(space.substitute(dict(zip(space.axes, index, strict=True))))

    return per_thread(list(map(extent_of, space.axes)), emit)
