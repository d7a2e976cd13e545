"""Run a compiled file, and show or save its outputs."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from relayvm._files import plan_output
from relayvm.cli import options
from relayvm.cli.inputs import read_inputs
from relayvm.cli.outputs import name_outputs, print_outputs, save_outputs
from relayvm.errors import InputError


def configure(parser: ArgumentParser) -> None:
    options.add_call(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="save the outputs in a .npz file"
    )


def execute(args: Namespace) -> None:
    machine, entry = options.open_function(args)
    if args.output:
        plan_output(args.output)
        if args.output.suffix.lower() != ".npz":
            raise InputError(f"outputs are saved as .npz, so {args.output} must end in that")
    outputs = name_outputs(entry, machine.invoke(entry.name, **read_inputs(args.inputs, entry)))
    if args.output:
        save_outputs(outputs, args.output)
    print_outputs(outputs)
