"""Bounds how many requests a server holds, and runs their work off the event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from relayvm.serve.refusals import overloaded

_Result = TypeVar("_Result")


class Admission:
    """The places for requests: one for each worker, and `max_queue` more.

    Threads start with the first requests and end when this is collected, so it needs no lifespan,
    and a process may fork after making it.
    """

    def __init__(self, workers: int, max_queue: int) -> None:
        self.capacity = workers + max_queue
        self.held = 0
        self._workers = workers
        self._jobs = 0
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(workers, thread_name_prefix="relayvm-serve")

    @property
    def runs_at_once(self) -> int:
        return min(self._jobs, self._workers)

    def admit(self) -> Place:
        with self._lock:
            if self.held >= self.capacity:
                raise overloaded(f"the server already holds its limit of {self.capacity} requests")
            self.held += 1
        return Place(self)

    def _submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        with self._lock:
            future = self._executor.submit(job)
            self._jobs += 1
        return future

    def _finish(self) -> None:
        with self._lock:
            self._jobs -= 1

    def _release(self, _: object = None) -> None:
        with self._lock:
            self.held -= 1


class Place:
    """A request's right to hold memory, from its body's first byte to its response's last."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._job: Future[Any] | None = None
        self._is_abandoned = False

    def __enter__(self) -> Place:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_abandoned = True
        job, self._job = self._job, None
        if job is None or job.done():
            self._admission._release()
        else:
            # After a cancellation, the job still holds the body until a worker gets to it.
            job.add_done_callback(self._admission._release)

    async def run(self, work: Callable[[], _Result], receive: Receive) -> _Result:
        """Does the work in a worker, unless the client leaves before its turn comes."""

        def job() -> _Result:
            if self._is_abandoned:
                raise ClientDisconnect
            return work()

        def wake(_: object) -> None:
            self._admission._finish()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finished.set)

        loop, finished = asyncio.get_running_loop(), asyncio.Event()
        self._job = future = self._admission._submit(job)
        future.add_done_callback(wake)
        watcher = loop.create_task(self._watch(receive))
        try:
            await finished.wait()
        finally:
            watcher.cancel()
        return future.result()

    async def _watch(self, receive: Receive) -> None:
        if (await receive())["type"] == "http.disconnect":
            self._is_abandoned = True
