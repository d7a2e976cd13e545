"""Maps. Neighbouring threads take neighbouring elements, several at once where memory allows."""

from __future__ import annotations

from relayvm import dtypes, sizes
from relayvm.compiler.cuda.schedule.grid import THREAD, THREADS, Grid, Plan
from relayvm.compiler.schedule.space import Space, direct_loads, stride_of, volume
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Checked, Guard, Load, Scalar, extent_of
from relayvm.kernel.tensor import unflatten
from relayvm.sizes import Size, Symbol


def plan_map(grid: Grid, space: Space) -> Plan:
    space = space.without_divisions()
    space, _ = space.merged([space.axes])
    width = 4 if any(dtypes.itemsize(place.dtype) >= 4 for place in space.places) else 8
    if not space.axes or not _is_run(space.places[0], space.axes[-1], width):
        return plan_elements(grid, space)
    *others, last = space.axes
    counts = [*map(extent_of, others), sizes.ceil_divide(extent_of(last), width)]

    def emit(block: Size) -> None:
        with grid.within(block * THREADS + THREAD, sizes.product(counts)) as position:
            *index, run = map(grid.define, unflatten(position, counts), counts)
            row, start = space.substitute(dict(zip(others, index, strict=True))), run * width
            if extent_of(last) % width == 0:
                _whole_run(grid, row, last, start, width)
                return
            with grid.if_(start + width <= extent_of(last)):
                _whole_run(grid, row, last, start, width)
            with grid.else_(), grid.loop(extent_of(last), start=start, index=last):
                grid.serial.store(row)

    return Plan(sizes.ceil_divide(sizes.product(counts), THREADS), emit)


def plan_elements(grid: Grid, space: Space) -> Plan:
    """A thread for each element. This can run any definition."""
    count, extents = volume(space.axes), list(map(extent_of, space.axes))

    def emit(block: Size) -> None:
        with grid.within(block * THREADS + THREAD, count) as position:
            index = map(grid.define, unflatten(position, extents), extents)
            grid.serial.store(space.substitute(dict(zip(space.axes, index, strict=True))))

    return Plan(sizes.ceil_divide(count, THREADS), emit)


def _is_run(load: Load, axis: Symbol, width: int) -> bool:
    """Whether each `width` steps along the axis are one aligned piece of memory."""
    start = sizes.substitute(load.offset, {axis: 0})
    return stride_of(load.offset, axis) == 1 and sizes.divide_exactly(start, width) is not None


def _whole_run(grid: Grid, row: Space, axis: Symbol, start: Size, width: int) -> None:
    step = Symbol("step", extent=width)

    def held(load: Load) -> tuple[Load, Load]:
        """A run's place in registers, and in memory."""
        local = Load(grid.scratch([width], load.dtype), 0)
        return local, Load(load.buffer, sizes.substitute(load.offset, {axis: start}))

    always = traversal.walk(*row.values, enter=lambda node: not isinstance(node, Guard | Checked))
    reads = {load: held(load) for load in direct_loads(*always) if _is_run(load, axis, width)}
    writes = list(map(held, row.places))
    for local, place in reads.values():
        grid.intrinsic(f"copy_{width}", local, place)
    replacements: dict[Scalar, Scalar] = {
        load: Load(local.buffer, step) for load, (local, _) in reads.items()
    }
    with grid.unrolled(width, step):
        values = tuple(traversal.replace(value, replacements) for value in row.values)
        places = tuple(Load(local.buffer, step) for local, _ in writes)
        grid.serial.store(Space((), places, values).substitute({axis: start + step}))
    for local, place in writes:
        grid.intrinsic(f"copy_{width}", place, local)
