"""Finds the command that was asked for, runs it, and turns failures into messages."""

from __future__ import annotations

import os
import pkgutil
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module

from relayvm._files import protecting_sources
from relayvm._lazy import absence
from relayvm._text import one_line
from relayvm.cli import commands
from relayvm.errors import Error

# A shell's statuses for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    args = _parse(sys.argv[1:] if argv is None else argv)
    try:
        with protecting_sources():
            status: int = args.execute(args) or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (Error, OSError, MemoryError, ModuleNotFoundError) as error:
        lines = f"relayvm: error: {_explain(error)}".split("\n")
        print(*map(one_line, lines), sep="\n", file=sys.stderr)
        return 1
    return status


def _parse(argv: Sequence[str]) -> Namespace:
    # Abbreviations are off, since each new option would break some that used to work.
    parser = ArgumentParser(
        prog="relayvm",
        description="Compile a model once, and run it at every shape.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    parsers: dict[str, ArgumentParser] = {}
    for _, name, _ in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{name}")
        parsers[name] = choices.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        parsers[name].set_defaults(execute=command.execute)
        command.configure(parsers[name])
    if argv and argv[0] in parsers:
        # Only a command's own parser can take options in between its positional arguments.
        return parsers[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv or ["--help"])


class _ShowVersion(Action):
    """Looks the version up only when asked, since that is slow."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        print(parser.prog, import_module("importlib.metadata").version("relayvm"))
        parser.exit()


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    if isinstance(error, ModuleNotFoundError):  # Running needs fewer packages than the rest.
        return f"this command needs {absence(error)}"
    if isinstance(error, MemoryError) and not isinstance(error, Error):
        return f"out of memory. {error}".strip()
    if "shape=" in str(error):
        return f"{error}\n(On the command line, shape= is `relayvm compile --shape NAME=SIZES`.)"
    return str(error)
