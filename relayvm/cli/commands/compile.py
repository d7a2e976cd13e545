"""Compile a model into one file that runs every input shape."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from relayvm._files import plan_output, replace_file
from relayvm._text import one_line
from relayvm.cli import options
from relayvm.cli.text import bytes_text


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        type=Path,
        help="a .onnx, .onnxtxt, .rly, .pb, .keras or .pt2 file, or a SavedModel folder",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, required=True, help="the .rvm file to write"
    )
    parser.add_argument(
        "--target",
        action="append",
        help='such as "llvm -mcpu=x86-64-v3"; repeat for one file that serves several '
        "(default: this processor)",
    )
    parser.add_argument(
        "--opt-level", type=int, choices=range(4), default=3, help="0 fuses nothing (default: 3)"
    )
    options.add_input_shapes(parser)
    parser.add_argument("--signature", metavar="NAME", help="which of a SavedModel's to compile")
    parser.add_argument(
        "--outputs",
        metavar="TENSOR",
        action="append",
        help="an output of a frozen graph (repeat for each)",
    )


def execute(args: Namespace) -> None:
    plan_output(args.output)
    shapes = options.by_name(args.shape, "--shape")
    start = time.perf_counter()
    from relayvm.compiler.driver import compile_image
    from relayvm.frontend import import_model

    with _progress() as report:
        report(f"Importing {args.model}")
        module = import_model(args.model, shapes, signature=args.signature, outputs=args.outputs)
        image = compile_image(module, args.target or "llvm", None, args.opt_level, report)
        replace_file(args.output, image)
    if sys.stderr.isatty():
        facts = f"{bytes_text(len(image))} in {time.perf_counter() - start:.1f} s"
        print(one_line(f"Wrote {args.output}: {facts}"), file=sys.stderr)


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows the current stage, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("")
        yield lambda stage: progress.update(task, description=one_line(stage), refresh=True)
