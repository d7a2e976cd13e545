"""Runs: neighbouring elements that a thread reads or writes in one access."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.space import Space, at_row, direct_loads, stride_of
from relayvm.compiler.kernels.gpu.grid import Grid
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Checked, Guard, Load, Reduce, Scalar, extent_of
from relayvm.sizes import Size, Symbol


def run_width(accesses: Iterable[Load]) -> int:
    return 4 if any(dtypes.itemsize(access.dtype) >= 4 for access in accesses) else 8


def is_run(access: Load, axis: Symbol, width: int) -> bool:
    """Whether each `width` steps along the axis are one aligned piece of memory."""
    start = sizes.substitute(access.offset, {axis: 0})
    return stride_of(access.offset, axis) == 1 and sizes.divide_exactly(start, width) is not None


def whole_run_width(accesses: Sequence[Load], axis: Symbol) -> int:
    """The width of runs that fill the axis and suit some of the accesses, or else 1."""
    width = run_width(accesses)
    suits = extent_of(axis) % width == 0 and any(is_run(each, axis, width) for each in accesses)
    return width if suits else 1


def at_run(
    axes: Sequence[Symbol], start: Size, step: Symbol, *values: Scalar
) -> dict[Symbol, Size]:
    """Where each element of a run is, when the axes are counted as one."""
    at = at_row(axes, start, *values)
    return at | {axes[-1]: at[axes[-1]] + step} if width_of(step) > 1 else at


def certain_loads(*values: Scalar) -> list[Load]:
    """Those that every evaluation makes just once, and so can be made early."""
    always = traversal.walk(*values, enter=lambda n: not isinstance(n, Guard | Checked | Reduce))
    return direct_loads(*always)


def copy_run(grid: Grid, to: Load, source: Load, step: Symbol, routine: str = "copy_run") -> None:
    """Copy for all of `step` at once."""
    starts = (Load(x.buffer, sizes.substitute(x.offset, {step: 0})) for x in (to, source))
    grid.intrinsic(f"{routine}<{width_of(step)}>", *starts)


def read_runs(grid: Grid, values: Sequence[Scalar], step: Symbol) -> tuple[Scalar, ...]:
    """Read now what the values need for all of `step`. Gives them as they then are."""
    held: dict[Scalar, Scalar] = {}
    for load in certain_loads(*values):
        if (copy := _in_registers(grid, load, step)) is not load:
            copy_run(grid, copy, load, step)
            held[load] = copy
    return tuple(traversal.replace(value, held) for value in values)


def store_run(grid: Grid, space: Space, step: Symbol) -> None:
    """Store the space's values for all of `step`, which is the only index that is left."""
    values = read_runs(grid, space.values, step)
    held = tuple(_in_registers(grid, place, step) for place in space.places)
    with grid.unrolled(width_of(step), step):
        grid.serial.store(Space((), held, values))
    for place, copy in zip(space.places, held, strict=True):
        if copy is not place:
            copy_run(grid, place, copy, step, "write_run")


def width_of(step: Symbol) -> int:
    assert isinstance(step.extent, int)
    return step.extent


def _in_registers(grid: Grid, access: Load, step: Symbol) -> Load:
    """Room for the access's run. One that is no run stays as it is."""
    width = width_of(step)
    return (
        Load(grid.scratch([width], access.dtype), step) if is_run(access, step, width) else access
    )
