"""Reading the arguments that several commands share."""

from __future__ import annotations

from pathlib import Path

from relayvm._files import check_output
from relayvm.cli.repl.commands import Context
from relayvm.debug import stages
from relayvm.errors import InputError


def stages_of(c: Context) -> stages.Stages:
    return stages.passes(c.space.model, **c.space.options)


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
    check_output(path := Path(file).expanduser())
    return path
