"""Run a model compiled and in its own framework, and name the first node at which they part."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from relayvm._progress import progress
from relayvm._text import one_line, quoted
from relayvm.cli import options
from relayvm.cli.inputs import read_inputs
from relayvm.cli.made_up_inputs import complete_inputs


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_sizes(parser)
    options.add_import_options(parser)
    parser.add_argument("--target", default="llvm", help="as for compile (default: this processor)")
    options.add_opt_level(parser)
    parser.add_argument(
        "--tolerance",
        metavar="ERROR",
        type=options.relative_error,
        help="the error that an element may have (default: 1e-4 in float32)",
    )


def execute(args: Namespace) -> int:
    shapes, sizes = options.by_name(args.shape, "--shape"), options.by_name(args.size, "--size")
    from relayvm.compiler.emit.signatures import describe_entry
    from relayvm.debug.checking import check_original, has_state, open_original
    from relayvm.ir.infer import infer_types

    with progress() as report:
        report(f"Importing {args.model}")
        original = open_original(args.model, shapes, args.signature, args.outputs)
        entry = describe_entry("main", 0, infer_types(original.module)["main"])
        entry = replace(entry, inputs=entry.inputs[has_state(original.module) :])
        given = read_inputs(args.inputs, entry)
        inputs = complete_inputs(entry, given, sizes, {})
        report(f"Comparing with {original.framework}")
        found = check_original(original, inputs, args.target, args.opt_level, args.tolerance)
    print(found)
    if made_up := [name for name in inputs if name not in given]:
        print(one_line(f"(These were made up: {quoted(made_up)}.)"))
    return 0 if found.agrees else 1
