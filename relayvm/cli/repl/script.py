"""Reading entries from a pipe or a file."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from relayvm.cli.repl.entries import is_command, is_unfinished
from relayvm.cli.repl.shell import Shell
from relayvm.debug.text import counted
from relayvm.errors import InputError


def run_script(model: str | None, inputs: Sequence[str]) -> None:
    """A mistake is reported and passed over, and makes the command fail in the end."""
    shell = Shell(is_terminal=False)
    shell.open(model, inputs)
    try:
        with suppress(EOFError):
            for entry in entries_in(io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig")):
                shell.enter(entry)
    except UnicodeDecodeError as error:
        raise InputError(f"the script is not UTF-8 text ({error}); save it as UTF-8") from None
    if shell.failures:
        raise InputError(f"the script had {counted(shell.failures, 'mistake')}")


def entries_in(lines: Iterable[str]) -> Iterator[str]:
    pending = ""
    for line in lines:
        if pending and is_command(line):  # A bracket that is never closed must not hide the rest.
            yield pending.rstrip()
            pending = ""
        pending += line
        if not is_unfinished(pending):
            yield from [pending.rstrip()] * bool(pending.strip())
            pending = ""
    if pending:
        yield pending.rstrip()
