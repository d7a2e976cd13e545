"""Write a model as an ONNX file."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from relayvm._files import plan_output
from relayvm.cli import options


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, required=True, help="the .onnx file to write"
    )
    options.add_import_options(parser)


def execute(args: Namespace) -> None:
    plan_output(args.output)
    shapes = options.by_name(args.shape, "--shape")
    from relayvm.export import to_onnx
    from relayvm.frontend import import_model

    module = import_model(args.model, shapes, signature=args.signature, outputs=args.outputs)
    to_onnx(module, path=args.output)
