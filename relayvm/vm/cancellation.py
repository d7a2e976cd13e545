"""Stopping calls from another thread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from relayvm.vm._native.core import CANCELLATIONS


class Cancellation:
    """Ends the calls that are made in its `scope` with a `CancelledError`, once it is cancelled."""

    def __init__(self) -> None:
        self._is_cancelled = False
        self._parts: Sequence[Cancellation] = ()

    @classmethod
    def of_all(cls, parts: Sequence[Cancellation]) -> Cancellation:
        """For work that several callers share, which should stop only when all have given up."""
        whole = cls()
        whole._parts = parts
        return whole

    @property
    def is_cancelled(self) -> bool:
        return self._is_cancelled or {part.is_cancelled for part in self._parts} == {True}

    def cancel(self) -> None:
        """Any thread may call this. A call that is running stops within about 0.1 seconds."""
        self._is_cancelled = True

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Covers the calls of this thread, or of this asyncio task, on any machine."""
        token = CANCELLATIONS.set((*CANCELLATIONS.get(), self))
        try:
            yield
        finally:
            CANCELLATIONS.reset(token)
