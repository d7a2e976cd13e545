"""Try Relay at a prompt, and trace, step through or draw a model."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="a model, or a compiled file")
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="*", default=[], help="its inputs, as for `relayvm run`"
    )


def execute(args: Namespace) -> None:
    from relayvm.cli.repl.prompt import converse
    from relayvm.cli.repl.script import run_script

    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    (converse if is_interactive else run_script)(args.model, args.inputs)
