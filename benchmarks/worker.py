"""An engine in a process of its own, where its threads, memory and crashes affect no other."""

from __future__ import annotations

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from benchmarks import cases, engines


class EngineError(Exception):
    """The engine refused the model, answered wrongly or crashed."""


class Engine:
    """What runs in the child. Times include importing the engine, as a user's would."""

    def compile(self, source: Path, image: Path, precision: int | None = None) -> float:
        start = time.perf_counter()
        engines.compile_relayvm(source, image, precision)
        return time.perf_counter() - start

    def compile_by_command(self, source: Path, image: Path) -> float:
        from relayvm.cli import main

        start = time.perf_counter()
        if main(["compile", str(source), "-o", str(image)]):
            raise RuntimeError(f"{source} does not compile")
        return time.perf_counter() - start

    def load(self, name: str, path: Path, threads: int, as_it_comes: bool = False) -> float:
        start = time.perf_counter()
        options = {"as_it_comes": True} if as_it_comes else {}
        self._call = engines.LOADERS[name](path, threads, **options)
        return time.perf_counter() - start

    def check(self, folder: Path, tolerance: float) -> tuple[float, int]:
        """Runs every case. Returns the worst error, and the most bytes the process has held."""
        worst = 0.0
        for number in range(cases.COUNT):
            case = cases.Case.load(folder, number)
            try:
                worst = max(worst, case.check(self._call(case.inputs), tolerance))
            except cases.WrongAnswerError as error:
                raise cases.WrongAnswerError(f"in case {number}, {error}") from None
        return worst, self.peak_bytes()

    def peak_bytes(self) -> int:
        # The figure from getrusage would include the parent's.
        [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(kibibytes) * 1024

    def measure(self, folder: Path, number: int, seconds: float) -> float:
        """The median time of a warm call."""
        call, feed = self._call, cases.Case.load(folder, number).inputs
        call(feed)
        times: list[float] = []
        deadline = time.perf_counter() + seconds
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            call(feed)
            times.append(time.perf_counter() - start)
        return statistics.median(times)


class Worker:
    """The parent's handle on an `Engine`."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, method: Callable[..., Any], *args: object) -> Any:
        try:
            self._pipe.send((method, args))
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise EngineError(f"crashed with status {self._process.exitcode}") from None
        if isinstance(answer, EngineError):
            raise answer
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _serve(pipe: Connection) -> None:
    engine = Engine()
    while True:
        method, args = pipe.recv()
        try:
            pipe.send(method(engine, *args))
        except Exception as error:
            pipe.send(EngineError(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))
