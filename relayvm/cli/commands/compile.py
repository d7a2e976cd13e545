"""Compile a model into one file that runs every input shape."""

from __future__ import annotations

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relayvm._files import plan_output, replace_file
from relayvm._progress import progress
from relayvm._text import one_line
from relayvm.cli import options
from relayvm.cli.accuracy import budget_summary
from relayvm.cli.inputs import read_inputs
from relayvm.cli.text import bytes_text
from relayvm.errors import InputError
from relayvm.vm.executable import from_pieces

if TYPE_CHECKING:
    from relayvm.ir.module import IRModule


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--task",
        choices=("generate", "embed"),
        help="add the tokenizer, and the loop that generates or the pooling that embeds",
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
    options.add_opt_level(parser)
    parser.add_argument(
        "--precision",
        type=int,
        choices=(32, 16, 8),
        help="the bits that products may round their operands to (default: 32)",
    )
    parser.add_argument(
        "--weight-bits", type=int, choices=(8, 4), help="store large weights in so many bits"
    )
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=options.relative_error,
        help="give each layer the fastest format within this relative error on the samples",
    )
    parser.add_argument(
        "--sample",
        metavar="FILE",
        action="append",
        default=[],
        help="a .npz, .npy or .json file with one call's inputs, for --tolerance (repeat for each)",
    )
    options.add_import_options(parser)


def execute(args: Namespace) -> None:
    plan_output(args.output)
    shapes = options.by_name(args.shape, "--shape")
    if args.tolerance is not None and not args.sample:
        raise InputError("--tolerance needs inputs to measure the error on; give --sample FILE")
    if args.sample and args.tolerance is None:
        raise InputError("--sample is for an error budget, so give --tolerance too")
    if args.task and (shapes or args.signature or args.outputs):
        raise InputError(f"--shape, --signature and --outputs do not apply to --task {args.task}")
    start = time.perf_counter()
    from relayvm.budget.search import Budget
    from relayvm.compiling import program_of
    from relayvm.frontend import import_model
    from relayvm.frontend.generation.sources import import_embedder, import_generator
    from relayvm.serialize.writer import pieces_of

    with progress() as report:
        report(f"Importing {args.model}")
        if args.task:
            module = (import_embedder if args.task == "embed" else import_generator)(args.model)
        else:
            module = import_model(
                args.model, shapes, signature=args.signature, outputs=args.outputs
            )
        budget = Budget(args.tolerance, _samples(args.sample, module)) if args.sample else None
        settings = args.opt_level, args.precision, args.weight_bits
        program = program_of(module, args.target or "llvm", *settings, budget, report)
        del module  # Then each weight goes as soon as it is packed.
        report("Writing the image")
        replace_file(args.output, image := pieces_of(program))
    size = sum(map(len, image))
    if budget:
        print(*budget_summary(from_pieces(image).stats), sep="\n")
    if sys.stderr.isatty():
        facts = f"{bytes_text(size)} in {time.perf_counter() - start:.1f} s"
        print(one_line(f"Wrote {args.output}: {facts}"), file=sys.stderr)


def _samples(files: Sequence[str], module: IRModule) -> list[dict[str, Any]]:
    from relayvm.compiler.emit.signatures import describe_entry
    from relayvm.ir.infer import infer_types

    if "main" not in module:
        raise InputError("--tolerance needs a function @main to run the samples through")
    entry = describe_entry("main", 0, infer_types(module)["main"])
    return [read_inputs([file], entry) for file in files]
