"""The ways to compile a PyTorch model, against eager and Inductor, with dynamic shapes.

    python -m benchmarks.torch_race [NAME ...] [--threads N]

A compile's time is that of the first call, and Inductor starts from an empty cache.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

import relayvm
from benchmarks.torch_models import MODELS, SHORT_CALLS
from benchmarks.turns import race, relative_error, row


def compare(name: str, threads: int, rounds: int) -> None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module, (feed, *_) = (MODELS | SHORT_CALLS)[name](False)
    compilers: dict[str, Callable[[], Any]] = {
        "module": partial(relayvm.torch.compile, module, feed),
        "backend": partial(torch.compile, module, backend="relayvm", dynamic=True),
        "frozen": partial(
            torch.compile, module, backend="relayvm", dynamic=True, options={"freezing": True}
        ),
        "inductor": partial(torch.compile, module, dynamic=True),
    }
    rivals, compile_seconds = {"eager": partial(module, **feed)}, []
    errors: list[float] = []
    want = pytree.tree_leaves(rivals["eager"]())
    for side, compile_ in compilers.items():
        start = time.perf_counter()
        rivals[side] = partial(compile_(), **feed)
        got = pytree.tree_leaves(rivals[side]())
        compile_seconds.append(f"{time.perf_counter() - start:.0f}")
        errors += map(relative_error, got, want)
    seconds = race(rivals, rounds)
    peer = min(seconds["eager"], seconds["inductor"])
    times = [seconds[side] * 1e3 for side in ("module", "backend", "frozen", "eager", "inductor")]
    speed_ups = " / ".join(
        f"{peer / seconds[side]:.2f}" for side in ("module", "backend", "frozen")
    )
    row(f"`{name}`", *times, speed_ups, " / ".join(compile_seconds), f"{max(errors):.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*MODELS, *SHORT_CALLS])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    sides = "module (ms)", "back end", "frozen", "eager", "Inductor"
    row("model", *sides, "speed-up", "compile (s)", "error")
    row("---", *["---:"] * 8)
    for name in args.names:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            context = multiprocessing.get_context("spawn")
            process = context.Process(target=compare, args=(name, args.threads, args.rounds))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
