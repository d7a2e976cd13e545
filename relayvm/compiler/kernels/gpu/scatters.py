"""Scatters. One thread makes all the updates of an element, in order, so none needs an atomic.

A line is the updates that may collide. A thread walks a whole line if that is short, or if lines
are plenty. Otherwise they are first sorted by place, and a thread takes those with the same place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from relayvm import sizes
from relayvm.compiler.kernels.gpu.grid import Grid, Plan, either, per_thread, wide
from relayvm.compiler.kernels.gpu.sorting import plan_sort, position_dtype
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import (
    Buffer,
    Checked,
    Load,
    Scalar,
    as_index,
    as_scalar,
    equal,
    flat_index,
    guard,
)
from relayvm.kernel.tensor import Index, unflatten
from relayvm.ops.core.patterns import Scatter, Sort
from relayvm.ops.core.ranking import count_leading
from relayvm.sizes import Size, Symbol

_MAX_WALKED = 32
_MANY_THREADS = 1 << 16


def plan_scatter(scatter: Scatter) -> list[Plan]:
    lines = _Lines(scatter)
    needs_sort = (lines.length > _MAX_WALKED) & (sizes.product(lines.threads) < _MANY_THREADS)
    return either(needs_sort, lines.plan_sorted, lambda: [lines.plan_walk()])


class _Lines:
    def __init__(self, scatter: Scatter) -> None:
        self._scatter, shape = scatter, scatter.updates.shape
        leading = shape[: len(shape) - scatter.slice_rank]
        self._slice, self._along = shape[len(leading) :], leading[scatter.ordered]
        self._across = leading[: scatter.ordered.start] + leading[scatter.ordered.stop :]
        self.length, self._width = sizes.product(self._along), sizes.product(self._slice)
        # The indices of empty slices are checked too.
        self.threads = sizes.product(self._across), sizes.maximum(self._width, 1)

    def _source(self, line: Size, number: Size) -> Index:
        across, at = unflatten(line, self._across), self._scatter.ordered.start
        return across[:at] + unflatten(number, self._along) + across[at:]

    def _place(self, line: Size, number: Size) -> Size:
        """Which of the result's slices an update goes to."""
        place = self._scatter.place(self._source(line, number))
        return flat_index(place, self._scatter.result.shape[: len(place)])

    @contextmanager
    def _element(
        self, grid: Grid, line: Size, place: Size, within: Size
    ) -> Iterator[Callable[[Size], None]]:
        """Gives what applies the update of a number. The element waits in a register meanwhile."""
        scatter, offset = self._scatter, place * self._width + within

        def update(number: Size) -> None:
            new = scatter.updates[self._source(line, number) + unflatten(within, self._slice)]
            value = scatter.combine(held, new)
            if value is not new:  # The CPU stores each value, which rounds a half.
                value = value.astype(wide(value.dtype)).astype(value.dtype)
            grid.assign(held, value)

        with grid.if_(self._width > 0):
            held = grid.variable(Load(scatter.result, offset))
            yield update
            grid.store_flat(scatter.result, offset, held)

    def plan_walk(self) -> Plan:
        def emit(grid: Grid, line: Size, within: Size) -> None:
            with grid.loop(self.length) as number:
                place = grid.index(self._place(line, number))
                with self._element(grid, line, place, within) as update:
                    update(number)

        return per_thread([self.threads[0] * (self.length > 0), self.threads[1]], emit)

    def plan_sorted(self) -> list[Plan]:
        (lines, width), length = self.threads, self.length
        order = Buffer("order", (lines, length), position_dtype(length), True)

        def key(line: Size, number: Size) -> Scalar:
            """A sort must give a permutation whatever happens, so only the last kernel checks."""
            place = as_scalar(self._place(line, number), "int64")
            place = traversal.transform(place, lambda x: x.value if isinstance(x, Checked) else x)
            return place.astype(position_dtype(self._scatter.result.size))

        def store(nest: NestBuilder, line: Size, rank: Size, number: Size) -> None:
            nest.store(order, (line, rank), number)

        def emit(grid: Grid, line: Size, rank: Size, within: Size) -> None:
            def number_at(at: Size) -> Size:
                return as_index(order[line, at])

            place = grid.index(self._place(line, number_at(rank)))
            own = grid.let(key(line, number_at(rank)))

            def is_own(at: Size) -> Scalar:
                return guard((at >= 0) & (at < length), equal(key(line, number_at(at)), own), False)

            element = self._element(grid, line, place, within)
            if self._replaces():
                with grid.if_(~is_own(rank + 1)), element as update:
                    update(number_at(rank))
                return
            with grid.if_(~is_own(rank - 1)):
                count = grid.variable(1)
                with grid.if_(is_own(rank + 1)):
                    found = count_leading(grid, length - rank, lambda at: is_own(rank + at))
                    grid.assign(count, found)
                with element as update, grid.loop(grid.index(count), unroll=16) as step:
                    update(number_at(rank + step))

        sorts = plan_sort(Sort(lines, length, length, key, store), (order,))
        return [*sorts, per_thread([lines, length, width], emit)]

    def _replaces(self) -> bool:
        """Whether only the last update of a place matters."""
        old, new = (as_scalar(Symbol(name), self._scatter.result.dtype) for name in ("old", "new"))
        return self._scatter.combine(old, new) is new
