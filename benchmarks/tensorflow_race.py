"""Imported TensorFlow models against `tf.function`, with and without XLA.

python -m benchmarks.tensorflow_race [NAME ...] [--threads N]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

import relayvm
from benchmarks.tensorflow_models import MODELS
from benchmarks.turns import race, relative_error, row
from relayvm import vm


def compare(name: str, threads: int, rounds: int) -> None:
    model = MODELS[name]()
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(model.source)), threads=threads)
    feed, tensors = model.feeds[0], list(map(tf.constant, model.feeds[0]))
    rivals: dict[str, Callable[[], Any]] = {"relayvm": partial(machine.run, *feed)}
    for peer, is_compiled in (("plain", False), ("xla", True)):
        # Without a signature TensorFlow knows the shapes, which is its best case.
        function = tf.function(model.function, jit_compile=is_compiled, autograph=False)
        call = partial(function.get_concrete_function(*tensors), *tensors)
        try:
            call()
        except tf.errors.OpError:
            continue  # XLA does not take every graph.
        rivals[peer] = call
    results = (tf.nest.flatten(rivals[side]()) for side in ("relayvm", "plain"))
    error = max(map(relative_error, *results))
    seconds = race(rivals, rounds)
    times = [
        seconds[side] * 1e3 if side in seconds else "-" for side in ("relayvm", "plain", "xla")
    ]
    ours = seconds.pop("relayvm")
    row(f"`{name}`", *times, min(seconds.values()) / ours, f"{error:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(args.threads)
    row("model", "relayvm (ms)", "`tf.function`", "with XLA", "speed-up", "error")
    row("---", *["---:"] * 5)
    for name in args.names:
        compare(name, args.threads, args.rounds)


if __name__ == "__main__":
    main()
