"""Time a compiled file, making up any inputs that are not given."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from relayvm._text import quoted
from relayvm.cli import options
from relayvm.cli.inputs import read_inputs
from relayvm.cli.made_up_inputs import complete_inputs
from relayvm.cli.text import print_table, seconds_text, tensor_text
from relayvm.errors import ExecutionError

_WARM_UP_SHARE = 0.1


def configure(parser: ArgumentParser) -> None:
    options.add_call(parser)
    options.add_sizes(parser)
    shape = "the whole shape of a made-up input, such as x=1,3,224,224 (repeat for each)"
    options.add_pairs(parser, "--shape", "NAME=SIZES", options.named_shape, shape)
    parser.add_argument(
        "--duration",
        metavar="SECONDS",
        type=options.seconds,
        default=2.0,
        help="how long to measure (default: 2)",
    )


def execute(args: Namespace) -> None:
    machine, entry = options.open_function(args)
    given = read_inputs(args.inputs, entry)
    sizes, shapes = options.by_name(args.size, "--size"), options.by_name(args.shape, "--shape")
    inputs = complete_inputs(entry, given, sizes, shapes)
    print_table(
        (name, _value_text(value), "given" if name in given else "made up")
        for name, value in inputs.items()
    )

    call = partial(machine.invoke, entry.name, *inputs.values())
    try:
        first = _time_calls(call, args.duration * _WARM_UP_SHARE)[0]
    except ExecutionError as error:
        if made_up := [name for name in inputs if name not in given]:
            raise ExecutionError(f"{error}\n(These were made up: {quoted(made_up)}.)") from error
        raise
    times = _time_calls(call, args.duration)
    fastest, median, slow = np.percentile(times, [0, 50, 95])
    print()
    print_table(
        [
            ("median", seconds_text(median)),
            ("fastest", seconds_text(fastest)),
            ("95th percentile", seconds_text(slow)),
            ("first call", seconds_text(first)),
            ("calls", str(len(times))),
            ("threads", str(machine.threads)),
        ]
    )


def _value_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return tensor_text(value.dtype.name, value.shape)
    return type(value).__name__


def _time_calls(call: Callable[[], object], duration: float) -> list[float]:
    """The seconds that each call took. There is at least one."""
    times = []
    deadline = time.perf_counter() + duration
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline:
            return times
