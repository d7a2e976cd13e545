"""What every CPU schedule is: a choice of tasks and, apart from that, a way to emit one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from relayvm.sizes import Size


class Tasks(NamedTuple):
    """A grid of parts of the result, which are independent of each other."""

    counts: Sequence[Size]
    cost: Size  # Roughly the cycles that one takes.


class Schedule(Protocol):
    """It stores into its space's places, which may be scratch, and never starts tasks itself.

    So a kernel may give the grid to its threads, or loop over it inside a task of its own.
    """

    tasks: Tasks

    def emit(self, index: Sequence[Size]) -> None:
        """Add the statements for the task at this index of the grid."""
