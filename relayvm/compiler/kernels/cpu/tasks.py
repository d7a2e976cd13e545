"""What every CPU schedule is: a choice of tasks and, apart from that, a way to emit one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from relayvm import sizes
from relayvm.kernel.nest import NestBuilder
from relayvm.sizes import Size

_ENOUGH_TASKS = 128  # Two for each of 64 threads.
_MIN_PART_COST = 16_000  # Starting a task then takes under a hundredth of it.


class Tasks(NamedTuple):
    """A grid of parts of the result, which are independent of each other."""

    counts: Sequence[Size]
    cost: Size  # Roughly the cycles that one takes.

    def in_parts(self, most: Size) -> Tasks:
        """With a last axis that cuts tasks into at `most` so many parts, if there are too few.

        One thread does the parts in turn, and so runs as it would through the whole task.
        """
        wanted = sizes.ceil_divide(_ENOUGH_TASKS, sizes.maximum(sizes.product(self.counts), 1))
        parts = sizes.minimum(sizes.minimum(wanted, most), self.cost // _MIN_PART_COST)
        parts = 1 if sizes.prove(parts <= 1) else sizes.maximum(parts, 1)
        return Tasks([*self.counts, parts], sizes.floor_divide(self.cost, parts))


def share(nest: NestBuilder, count: Size, part: Size, parts: Size) -> tuple[Size, Size]:
    """The first and the end of one of the nearly equal parts of `count` things."""
    first, end = (nest.define(sizes.floor_divide((part + n) * count, parts)) for n in (0, 1))
    return first, end


class Schedule(Protocol):
    """It stores into its space's places, which may be scratch, and never starts tasks itself.

    So a kernel may give the grid to its threads, or loop over it inside a task of its own.
    """

    @property
    def tasks(self) -> Tasks: ...

    def emit(self, index: Sequence[Size]) -> None:
        """Add the statements for the task at this index of the grid."""
