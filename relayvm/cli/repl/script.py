"""Reading entries from a pipe or a file."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from relayvm._text import counted
from relayvm.cli.repl.entries import Outline, is_command, is_unfinished
from relayvm.cli.repl.shell import Shell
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
    pending: list[str] = []
    depth, has_long_comment = 0, False
    for line in lines:
        if pending and is_command(line):  # A bracket that is never closed must not hide the rest.
            yield "".join(pending).rstrip()
            pending = []
        if not pending:
            depth, has_long_comment = 0, False
        pending.append(line)
        # Counting brackets line by line saves reading a long definition again at each line.
        outline = Outline.of("" if is_command(line) else line)
        depth += outline.depth
        has_long_comment |= outline.is_in_comment
        if (depth <= 0 or has_long_comment) and not is_unfinished(entry := "".join(pending)):
            yield from [entry.rstrip()] * bool(entry.strip())
            pending = []
    if pending:
        yield "".join(pending).rstrip()
