"""`runtime.Module`, the base of all that has functions to look up by name and to time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from relayvm.compat.tvm._mirror import UnsupportedName, refusal
from relayvm.target import Device


class BenchmarkResult:
    """The seconds that one call took in each repeat."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results, self.min, self.max = tuple(results), min(results), max(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.std = statistics.pstdev(results)

    def __repr__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1000:.4f} ms" for name in names)


class Module:
    @property
    def module(self) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        raise UnsupportedName(refusal(f"{type(self).__name__}.{name}"))

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(self, name)
        return function

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return self.get_function(name)

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float | None = 0,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
    ) -> Callable[..., BenchmarkResult]:
        """A function that calls `func_name` once to warm up, and then times `repeat` rounds.

        A round has `number` calls, or as many more as fill `min_repeat_ms`.
        """
        function = self.get_function(func_name)

        def one_round(args: Sequence[Any]) -> float:
            calls, start = 0, time.perf_counter()
            end = start + (min_repeat_ms or 0) / 1000
            while (now := time.perf_counter()) < end or calls < max(number, 1):
                function(*args)
                calls += 1
            return (now - start) / calls

        def evaluate(*args: Any) -> BenchmarkResult:
            function(*args)
            results = []
            for index in range(repeat):
                results.append(one_round(args))
                if index % repeats_to_cooldown == 0:
                    time.sleep(cooldown_interval_ms / 1000)
            return BenchmarkResult(results)

        return evaluate
