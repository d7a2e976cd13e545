"""Reductions and row normalisations. A team of threads shares each row's sums, and then its stores.

A team is a warp or a block whose lanes lie along the sum. Where memory runs along the results
instead, its members lie far apart, so that neighbouring threads still read neighbouring elements.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, at_row, reductions_in, volume
from relayvm.compiler.kernels.evaluate import combine, contiguous_loads
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, WARP, Grid, Plan, either, wide
from relayvm.compiler.kernels.gpu.maps import plan_elements
from relayvm.compiler.kernels.gpu.runs import (
    at_run,
    certain_loads,
    copy_run,
    is_run,
    read_runs,
    store_run,
    whole_run_width,
    width_of,
)
from relayvm.kernel import traversal
from relayvm.kernel.scalar import (
    Guard,
    Load,
    Reduce,
    Scalar,
    Variable,
    apply,
    extent_of,
    identity_of,
)
from relayvm.sizes import Size, Symbol

_MAX_THREAD_TERMS = 32
_MAX_WARP_TERMS = 1024
_MANY_RESULTS = 1024
_SPREAD_TEAM = 16
_MAX_UNROLLED = 8
_PART = 1024


def plan_reductions(space: Space) -> list[Plan]:
    found = shareable(space.values)
    outer = [axis for axis in space.axes if any(axis in node.symbols for node in found)]
    space, (outer, inner) = space.merged([outer, [a for a in space.axes if a not in outer]])
    found = shareable(space.values)
    if not found:
        return [plan_elements(space)]
    length = reduce(sizes.maximum, [volume(node.axes) for node in found])
    if sizes.prove(length * volume(inner) <= _MAX_THREAD_TERMS):
        return [plan_elements(space)]

    def plan(size: int, spreads: bool = False) -> list[Plan]:
        def emit(grid: Grid, block: Size) -> None:
            _Team(grid, size, spreads).emit(space, outer, inner, block)

        return [Plan(sizes.ceil_divide(volume(outer), THREADS // size), emit)]

    if is_spread(found[-1], outer):
        return plan(_SPREAD_TEAM, spreads=True)
    # The warps of a block fetch only once what their results share, such as a word of 4-bit codes.
    is_shared = any(load.symbols.isdisjoint(outer[-1:]) for load in certain_loads(found[-1].body))
    if is_shared and not inner and known_volume(outer) >= _MANY_RESULTS:
        return plan(WARP)
    return either(length <= _MAX_WARP_TERMS, partial(plan, WARP), partial(plan, THREADS))


def shareable(values: Sequence[Scalar]) -> list[Reduce]:
    """The reductions that always run, and that no other one repeats, each after those it uses."""
    bound = {axis for node in reductions_in(*values) for axis in node.axes}
    always = traversal.walk(*values, enter=lambda node: not isinstance(node, Guard))
    return [node for node in always if isinstance(node, Reduce) and node.symbols.isdisjoint(bound)]


def known_volume(axes: Sequence[Symbol]) -> int:
    """That of those axes whose extents are fixed."""
    return math.prod(axis.extent for axis in axes if isinstance(axis.extent, int))


def is_spread(node: Reduce, axes: Sequence[Symbol]) -> bool:
    """Whether memory runs along the reduction's results."""
    if not (own := [axis for axis in axes if axis in node.symbols]):
        return False
    along, across = contiguous_loads([node.body], own[-1])
    return along > 0 and across <= min(contiguous_loads([node.body], k)[1] for k in node.axes)


class _Parts:
    """Now and then moves a thread's float32 sum into a float64 one, so that it stays small."""

    def __init__(self, grid: Grid, own: Variable) -> None:
        self._grid, self._own = grid, own
        self._earlier, self._terms = grid.variable(0, "float64"), grid.variable(0, "int32")

    def count(self, terms: int) -> None:
        grid = self._grid
        grid.assign(self._terms, self._terms + terms)
        with grid.if_(self._terms >= _PART):
            grid.assign(self._earlier, self._earlier + self._own.astype("float64"))
            grid.assign(self._own, 0)
            grid.assign(self._terms, 0)

    def total(self) -> Scalar:
        return self._earlier.astype("float32") + self._own


class _Team:
    def __init__(self, grid: Grid, size: int, is_spread: bool) -> None:
        self._grid, self._size, self._is_spread = grid, size, is_spread
        self._count = THREADS // size
        self._number = THREAD % self._count if is_spread else THREAD // size
        self._member = THREAD // self._count if is_spread else THREAD % size
        # All passes along a row use the same symbols, so a later one can tell what has been read.
        self._symbol = cache(lambda name, extent, runs: Symbol(name, extent=extent))
        self._kept: dict[Scalar, Scalar] = {}

    def emit(
        self, space: Space, outer: Sequence[Symbol], inner: Sequence[Symbol], block: Size
    ) -> None:
        grid, wanted = self._grid, block * self._count + self._number
        row = grid.clamped(wanted, volume(outer))
        space = space.substitute(at_row(outer, row, *space.places, *space.values))
        while found := shareable(space.values):
            total: dict[Scalar, Scalar] = {found[0]: self._reduce(found[0])}
            space = space.with_values(partial(traversal.replace, nodes=total))
        with grid.if_(wanted < volume(outer) * (volume(inner) > 0)):
            space = Space(tuple(inner), space.places, grid.serial.hoist(space.values, inner))
            with self._share(space, space.places) as (run, step):
                store_run(grid, run, step)

    @contextmanager
    def _share(self, row: Space, accesses: Sequence[Load]) -> Iterator[tuple[Space, Symbol]]:
        """Visits this member's runs of the row, each with the symbol for a step in it."""
        grid, axes = self._grid, row.axes
        width = whole_run_width(accesses, axes[-1]) if axes and not self._is_spread else 1
        runs = volume(axes) // width
        iterations, step = sizes.ceil_divide(runs, self._size), self._symbol("step", width, runs)

        def at(run: Size) -> Space:
            return row.substitute(at_run(axes, run * width, step, *row.places, *row.values))

        if isinstance(iterations, int) and 0 < iterations <= _MAX_UNROLLED:
            iteration = self._symbol("iteration", iterations, runs)
            run = iteration * self._size + self._member
            with grid.unrolled(iterations, iteration), grid.if_(run < runs):
                yield self._from_registers(at(run), iteration, step), step
        else:
            own = sizes.ceil_divide(runs - self._member, self._size)
            with grid.loop(own, unroll=4 if width > 1 else _MAX_UNROLLED) as iteration:
                yield at(grid.define(iteration * self._size + self._member, runs)), step

    def _from_registers(self, run: Space, iteration: Symbol, step: Symbol) -> Space:
        """A short row is read only once."""
        for load in certain_loads(*run.values):
            if load not in self._kept and is_run(load, step, width_of(step)):
                buffer = self._grid.scratch([extent_of(iteration), width_of(step)], load.dtype)
                self._kept[load] = held = Load(buffer, buffer.offset((iteration, step)))
                copy_run(self._grid, held, load, step)
        return run.with_values(partial(traversal.replace, nodes=self._kept))

    def _reduce(self, node: Reduce) -> Scalar:
        grid, operation = self._grid, node.operation
        own = grid.variable(identity_of(operation, node.dtype))
        is_long = not sizes.prove(volume(node.axes) <= self._size * _PART)
        parts = (
            _Parts(grid, own)
            if is_long and operation == "add" and node.dtype == "float32"
            else None
        )
        with self._share(Space(node.axes, (), (node.body,)), certain_loads(node.body)) as each:
            run, step = each
            terms = read_runs(grid, run.values, step)
            with grid.unrolled(width_of(step), step):
                grid.assign(own, combine(operation, own, *grid.serial.evaluate(terms)))
            if parts:
                parts.count(width_of(step))
        total = parts.total() if parts else own.astype(wide(node.dtype))
        if not self._is_spread:
            total = grid.across_lanes(operation, total, WARP)
        if self._size != WARP:
            total = self._through_memory(operation, total)
        return grid.let(total.astype(node.dtype))

    def _through_memory(self, operation: str, value: Scalar) -> Scalar:
        grid, apart = self._grid, 1 if self._is_spread else WARP
        parts = grid.shared([self._size // apart, self._count], value.dtype)
        with grid.if_(sizes.equal(self._member % apart, 0)):
            grid.store(parts, (self._member // apart, self._number), value)
        grid.barrier()
        terms = [parts[part, self._number] for part in range(self._size // apart)]
        return grid.let(reduce(partial(apply, operation), terms))
