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
from relayvm.vm import Cancellation

_Result = TypeVar("_Result")

_SMALL_RESPONSE = 1 << 20


class Admission:
    """The places for requests: one for each worker, and `max_queue` more.

    Threads start with the first requests and end when this is collected, so it needs no lifespan,
    and a process may fork after making it.
    """

    def __init__(self, workers: int, max_queue: int, max_unsent_size: int) -> None:
        self.capacity = workers + max_queue
        self.held = 0
        self._workers = workers
        self._max_unsent_size, self._unsent_size = max_unsent_size, 0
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

    def submit(self, job: Callable[[], _Result]) -> Future[_Result]:
        with self._lock:
            future = self._executor.submit(job)
            self._jobs += 1
        future.add_done_callback(self._finish)
        return future

    def _finish(self, _: object) -> None:
        with self._lock:
            self._jobs -= 1

    def _hold(self, size: int) -> None:
        """A lone response may pass the limit, since it would otherwise never be sent."""
        with self._lock:
            if self._unsent_size and self._unsent_size + size > self._max_unsent_size:
                raise overloaded(
                    f"responses that clients have not yet taken would pass the limit of "
                    f"{self._max_unsent_size} bytes"
                )
            self._unsent_size += size

    def _release(self, size: int) -> None:
        with self._lock:
            self.held -= 1
            self._unsent_size -= size


class Place:
    """A request's right to hold memory, from its body's first byte to its response's last."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._job: Future[Any] | None = None
        self.cancellation = Cancellation()
        self._response_size = 0

    def __enter__(self) -> Place:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancellation.cancel()
        job, self._job = self._job, None
        if job is None:
            self._release()
        else:  # After a cancellation, the job still holds the body until its worker notices.
            job.add_done_callback(self._release)

    def _release(self, _: object = None) -> None:
        self._admission._release(self._response_size)

    def hold_response(self, size: int) -> None:
        """Small ones are bounded by the places, and so pass even while large ones are stuck."""
        if size > _SMALL_RESPONSE:
            self._admission._hold(size)
            self._response_size = size

    async def run(self, work: Callable[[], _Result], receive: Receive) -> _Result:
        """Does the work in a worker. If the client leaves, it is skipped or cancelled."""

        def job() -> _Result:
            if self.cancellation.is_cancelled:
                raise ClientDisconnect
            with self.cancellation.scope():
                return work()

        return await self.wait_for(self._admission.submit(job), receive)

    async def wait_for(self, future: Future[_Result], receive: Receive) -> _Result:
        def wake(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finished.set)

        loop, finished = asyncio.get_running_loop(), asyncio.Event()
        self._job = future
        future.add_done_callback(wake)
        watcher = loop.create_task(self._watch(receive))
        try:
            await finished.wait()
        finally:
            watcher.cancel()
        return future.result()

    async def _watch(self, receive: Receive) -> None:
        if (await receive())["type"] == "http.disconnect":
            self.cancellation.cancel()
