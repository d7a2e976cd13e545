"""Merges the requests that are waiting for one model into one run."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response

from relayvm.serve.admission import Admission
from relayvm.serve.refusals import Failure, attempt
from relayvm.vm import Cancellation


@dataclass(eq=False)
class Member:
    """`run` takes the `inputs` of several members that have one `key`, and gives each its results.

    `respond` takes a member's results, and the times at which their run started and ended.
    """

    inputs: Any
    rows: int
    key: Hashable
    run: Callable[[Sequence[Any]], Sequence[Any]]
    respond: Callable[[Any, float, float], Response]
    cancellation: Cancellation
    answer: Future[Response | Failure] = field(default_factory=Future)


class Batcher:
    """A batch is made when a worker is free for it, so it grows with the load."""

    def __init__(self, max_rows: int, delay: float) -> None:
        self._max_rows, self._delay = max_rows, delay
        self._waiting: list[Member] = []
        self._lock = threading.Lock()

    def add(self, member: Member, admission: Admission) -> Future[Response | Failure]:
        with self._lock:
            self._waiting.append(member)
            rows = sum(each.rows for each in self._waiting if each.key == member.key)
        if self._delay and rows < self._max_rows:
            loop = asyncio.get_running_loop()
            loop.call_later(self._delay, admission.submit, lambda: self._serve(member))
        else:
            admission.submit(lambda: self._serve(member))
        return member.answer

    def _serve(self, first: Member) -> None:
        with self._lock:
            if first not in self._waiting:  # An earlier batch has taken it along.
                return
            batch, rows = [first], first.rows
            for each in self._waiting:
                if each is not first and each.key == first.key:
                    if rows + each.rows > self._max_rows:
                        continue
                    batch.append(each)
                    rows += each.rows
            self._waiting = [each for each in self._waiting if each not in batch]
        try:
            _answer(batch)
        except Exception as error:
            for member in (each for each in batch if not each.answer.done()):
                member.answer.set_exception(error)


def _answer(batch: Sequence[Member]) -> None:
    """If a run fails, each member has a run of its own, so that a bad one fails alone."""
    started = time.perf_counter()
    with Cancellation.of_all([each.cancellation for each in batch]).scope():
        results = attempt(lambda: batch[0].run([each.inputs for each in batch]))
    ended = time.perf_counter()
    for number, member in enumerate(batch):
        if not isinstance(results, Failure):
            member.answer.set_result(attempt(member.respond, results[number], started, ended))
        elif len(batch) == 1:
            member.answer.set_result(results)
        else:
            _answer([member])
