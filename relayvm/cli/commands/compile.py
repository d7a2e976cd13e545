"""Compile a model into one file that runs every input shape."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from relayvm._files import plan_output, replace_file
from relayvm._progress import progress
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
    from relayvm.compiling import compile_image
    from relayvm.frontend import import_model

    with progress() as report:
        report(f"Importing {args.model}")
        module = import_model(args.model, shapes, signature=args.signature, outputs=args.outputs)
        image = compile_image(module, args.target or "llvm", args.opt_level, report=report)
        replace_file(args.output, image)
    if sys.stderr.isatty():
        facts = f"{bytes_text(len(image))} in {time.perf_counter() - start:.1f} s"
        print(one_line(f"Wrote {args.output}: {facts}"), file=sys.stderr)
