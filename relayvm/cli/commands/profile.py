"""Show where a compiled file spends its time, making up any inputs that are not given."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from relayvm._files import plan_output, replace_file
from relayvm.cli import options
from relayvm.cli.commands import bench
from relayvm.cli.inputs import read_inputs
from relayvm.cli.made_up_inputs import complete_inputs
from relayvm.vm import Profile

_FORMATS = {"table": Profile.table, "json": Profile.json, "csv": Profile.csv}


def configure(parser: ArgumentParser) -> None:
    bench.configure(parser)
    parser.add_argument(
        "--format", choices=_FORMATS, default="table", help="what to print (default: table)"
    )
    parser.add_argument(
        "--trace", metavar="FILE", type=Path, help="also write a Chrome trace, as JSON"
    )


def execute(args: Namespace) -> None:
    machine, entry = options.open_function(args)
    if args.trace:
        plan_output(args.trace)
    sizes, shapes = options.by_name(args.size, "--size"), options.by_name(args.shape, "--shape")
    inputs = complete_inputs(entry, read_inputs(args.inputs, entry), sizes, shapes)
    profile = _fastest(lambda: machine._profile(entry.name, (), dict(inputs)), args.duration)
    if args.trace:
        replace_file(args.trace, profile.chrome_trace().encode())
    print(_FORMATS[args.format](profile).removesuffix("\n"))


def _fastest(call: Callable[[], Profile], duration: float) -> Profile:
    """There are at least two calls, since the first is cold."""
    deadline = time.perf_counter() + duration
    best = call()
    while True:
        best = min(best, call(), key=lambda profile: profile.seconds)
        if time.perf_counter() >= deadline:
            return best
