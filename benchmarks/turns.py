"""Rivals in one process that take turns, so that a busy machine slows them all alike."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_BURST_SECONDS, _PAUSE_SECONDS = 0.15, 0.08


def race(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The seconds of each: the best of the rounds' medians."""
    best = dict.fromkeys(rivals, math.inf)
    for _ in range(rounds):
        for name, call in rivals.items():
            call()
            times, deadline = [], time.perf_counter() + _BURST_SECONDS
            while (start := time.perf_counter()) < deadline:
                call()
                times.append(time.perf_counter() - start)
            best[name] = min(best[name], statistics.median(times))
            time.sleep(_PAUSE_SECONDS)  # Its spinning threads go to sleep.
    return best


def relative_error(got: Any, want: Any) -> float:
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return math.inf
    return float(np.linalg.norm(got.astype(float) - want) / np.linalg.norm(want.astype(float)))


def row(*cells: object) -> None:
    """One row of a Markdown table."""
    print(
        "|",
        " | ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in cells),
        "|",
        flush=True,
    )
