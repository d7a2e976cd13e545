"""Reductions and row normalisations. A team of threads shares each row's sums, and then its stores.

A team is a warp or a block whose lanes lie along the sum. Where memory runs along the results
instead, its members lie far apart, so that neighbouring threads still read neighbouring elements.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial, reduce

from relayvm import sizes
from relayvm.compiler.cuda.schedule.grid import THREAD, THREADS, WARP, Grid, Plan, wide
from relayvm.compiler.cuda.schedule.maps import plan_elements
from relayvm.compiler.schedule.evaluate import combine, contiguous_loads
from relayvm.compiler.schedule.space import Space, reductions_in, volume
from relayvm.compiler.schedule.tiles import at_row
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Guard, Reduce, Scalar, apply, identity_of
from relayvm.sizes import Size, Symbol

_MOST_FOR_A_THREAD = 32
_MOST_FOR_A_WARP = 1024
_SPREAD_TEAM = 16


def plan_reductions(grid: Grid, space: Space) -> Plan:
    found = _shareable(space.values)
    outer = [axis for axis in space.axes if any(axis in node.symbols for node in found)]
    space, (outer, inner) = space.merged([outer, [a for a in space.axes if a not in outer]])
    found = _shareable(space.values)
    if not found:
        return plan_elements(grid, space)
    length = reduce(sizes.maximum, [volume(node.axes) for node in found])
    if sizes.prove(length * volume(inner) <= _MOST_FOR_A_THREAD):
        return plan_elements(grid, space)

    def plan(size: int, is_spread: bool = False) -> Plan:
        team = _Team(grid, size, is_spread)
        blocks = sizes.ceil_divide(volume(outer), THREADS // size)
        return Plan(blocks, partial(team.emit, space, outer, inner))

    if outer and _runs_along(found[-1], outer[-1]):
        return plan(_SPREAD_TEAM, is_spread=True)
    return grid.either(length <= _MOST_FOR_A_WARP, partial(plan, WARP), partial(plan, THREADS))


def _shareable(values: Sequence[Scalar]) -> list[Reduce]:
    """The reductions that always run, and that no other one repeats, each after those it uses."""
    bound = {axis for node in reductions_in(*values) for axis in node.axes}
    always = traversal.walk(*values, enter=lambda node: not isinstance(node, Guard))
    return [node for node in always if isinstance(node, Reduce) and node.symbols.isdisjoint(bound)]


def _runs_along(node: Reduce, axis: Symbol) -> bool:
    along, across = contiguous_loads([node.body], axis)
    return along > 0 and across <= min(contiguous_loads([node.body], k)[1] for k in node.axes)


@dataclass(frozen=True)
class _Team:
    grid: Grid
    size: int
    is_spread: bool

    @property
    def _count(self) -> int:
        return THREADS // self.size

    @property
    def _number(self) -> Size:
        return THREAD % self._count if self.is_spread else THREAD // self.size

    @property
    def _member(self) -> Size:
        return THREAD // self._count if self.is_spread else THREAD % self.size

    def emit(
        self, space: Space, outer: Sequence[Symbol], inner: Sequence[Symbol], block: Size
    ) -> None:
        grid, wanted = self.grid, block * self._count + self._number
        row = grid.clamped(wanted, volume(outer))
        space = space.substitute(at_row(outer, row, *space.places, *space.values))
        while found := _shareable(space.values):
            total: dict[Scalar, Scalar] = {found[0]: self._reduce(found[0])}
            space = space.with_values(partial(traversal.replace, nodes=total))
        with grid.if_(wanted < volume(outer)), self._shares(volume(inner)) as step:
            position = grid.define(step * self.size + self._member, volume(inner))
            at = at_row(inner, position, *space.places, *space.values)
            grid.serial.store(space.substitute(at))

    def _shares(self, count: Size) -> AbstractContextManager[Symbol]:
        return self.grid.loop(sizes.ceil_divide(count - self._member, self.size), unroll=4)

    def _reduce(self, node: Reduce) -> Scalar:
        grid, operation = self.grid, node.operation
        own = grid.variable(identity_of(operation, node.dtype))
        with self._shares(volume(node.axes)) as step:
            position = grid.define(step * self.size + self._member, volume(node.axes))
            term = traversal.substitute(node.body, at_row(node.axes, position, node.body))
            grid.assign(own, combine(operation, own, *grid.serial.evaluate([term])))
        total = own.astype(wide(node.dtype))
        if not self.is_spread:
            total = grid.across_lanes(operation, total, WARP)
        if self.size != WARP:
            total = self._through_memory(operation, total)
        return grid.let(total.astype(node.dtype))

    def _through_memory(self, operation: str, value: Scalar) -> Scalar:
        grid, apart = self.grid, 1 if self.is_spread else WARP
        parts = grid.shared([self.size // apart, self._count], value.dtype)
        with grid.if_(sizes.equal(self._member % apart, 0)):
            grid.store(parts, (self._member // apart, self._number), value)
        grid.barrier()
        terms = [parts[part, self._number] for part in range(self.size // apart)]
        return grid.let(reduce(partial(apply, operation), terms))
