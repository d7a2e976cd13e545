"""Stopping calls from another thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from relayvm.vm._native.core import CANCELLATIONS


class Cancellation:
    """Ends the calls that are made in its `scope` with a `CancelledError`, once it is cancelled."""

    def __init__(self) -> None:
        self.is_cancelled = False

    def cancel(self) -> None:
        """Any thread may call this. A call that is running stops within about 0.1 seconds."""
        self.is_cancelled = True

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Covers the calls of this thread, or of this asyncio task, on any machine."""
        token = CANCELLATIONS.set((*CANCELLATIONS.get(), self))
        try:
            yield
        finally:
            CANCELLATIONS.reset(token)
