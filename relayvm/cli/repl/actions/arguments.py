"""Reading the arguments that several commands share."""

from __future__ import annotations

from pathlib import Path

from relayvm.cli.repl.commands import Context
from relayvm.debug import stages
from relayvm.errors import InputError


def stages_of(c: Context) -> stages.Stages:
    chosen = c.space.settings
    return stages.passes(c.space.model, chosen.target, opt_level=chosen.opt_level)


def stage_key(c: Context, text: str) -> int | str:
    if not text.isdecimal():
        return text
    if whole_number(text) >= len(stages_of(c)):
        raise InputError(f"the stages are 0 to {len(stages_of(c)) - 1}; see :passes")
    return int(text)


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise InputError(f'"{text}" is not a whole number')
    return int(text)


def output_path(file: str) -> Path:
    path = Path(file).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"cannot write {file}: it must name a file, in a folder that exists")
    return path
