"""Commands that set up, save and leave the workspace."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any

from relayvm._files import check_output, replace_file, stamp
from relayvm.cli.repl.actions.arguments import output_path
from relayvm.cli.repl.commands import Context, command
from relayvm.cli.repl.workspace import Settings
from relayvm.compiler.target import parse_target
from relayvm.compiling import checked_format
from relayvm.debug import comparing
from relayvm.debug.text import Table
from relayvm.errors import InputError
from relayvm.ir.module import IRModule


@command("set [SETTING] [VALUE]")
def set_(c: Context, name: str | None = None, *value: str) -> Table:
    """Choose the function, target, opt_level, precision, weight_bits or tolerance.

    The tolerance is that of :compare and :check. To compile within an error, see :budget.
    """
    if name is not None:
        c.space.choose(name, _setting(name, " ".join(value)))
    chosen = vars(c.space.settings).items()
    return Table((key, "default" if held is None else str(held)) for key, held in chosen)


@command("prelude")
def prelude(c: Context) -> None:
    """Define List, Option, Tree and their functions."""
    c.space.module.import_from_std("prelude.rly")


@command("save FILE")
def save(c: Context, file: str) -> str:
    """Save the definitions as .rly, or compiled as .rvm."""
    path, space = Path(file).expanduser(), c.space
    if path.suffix not in (".rly", ".rvm"):
        raise InputError("the file must end in .rly for Relay text, or .rvm for an executable")
    if not (space.module.definitions or space.module.data_types):
        raise InputError("nothing is defined yet")
    is_resave = stamp(path) in space.own_files
    check_output(path, is_resave=is_resave)
    if path.suffix == ".rly":
        content = space.module.astext().encode()
    else:
        content = space.image_of(space.module)
    replace_file(path, content, is_resave=is_resave)
    space.own(path)
    return f"Wrote {file}"


@command("write FILE")
def write(c: Context, file: str) -> None:
    """Write all of the last result; a module gets its weights."""
    last, path = c.screen.last, output_path(file)
    if last is None:
        raise InputError("nothing has been shown yet")
    if isinstance(last, comparing.Comparison) and path.suffix == ".rly":
        written = list(last.save(path))
    else:
        text = last.astext() if isinstance(last, IRModule) else f"{last}\n"
        replace_file(path, text.encode())
        written = [path]
    c.screen.note(f"// Wrote {' and '.join(map(str, written))}")


@command("reset")
def reset(c: Context) -> None:
    """Forget all definitions, variables, breakpoints and settings."""
    c.space.reset()


@command("quit", short="q")
def quit_(c: Context) -> None:
    """Leave, as Ctrl-D does."""
    raise EOFError


def _setting(name: str, text: str) -> Any:
    names = [each.name for each in fields(Settings)]
    if name not in names or not text:
        raise InputError(f"the command is :set SETTING VALUE, for one of {', '.join(names)}")
    if name == "target":
        parse_target(text)
    if name == "opt_level":
        if text not in ("0", "1", "2", "3"):
            raise InputError("opt_level is 0, 1, 2 or 3")
        return int(text)
    if name in ("precision", "weight_bits"):
        bits: Any = (
            None if text == "default" else int(text) if text.isdecimal() and len(text) < 9 else text
        )
        checked_format(**{name: bits})
        return bits
    if name == "tolerance":
        try:
            return None if text == "default" else float(text)
        except ValueError:
            raise InputError("tolerance is a number, such as 1e-3, or default") from None
    return text.removeprefix("@")
