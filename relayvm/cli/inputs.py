"""Matches the INPUT arguments to a function's inputs. The VM checks the values themselves."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relayvm import dtypes
from relayvm._text import quoted
from relayvm.cli import input_files
from relayvm.cli.options import by_name
from relayvm.debug.archives import stored_dtype
from relayvm.errors import InputError
from relayvm.serialize.program import Entry, ValueType


class Argument(NamedTuple):
    """One INPUT: a file or JSON text, and the name that was put before it, if any."""

    name: str | None
    source: Path | str

    @staticmethod
    def parse(text: str, inputs: Sequence[str]) -> Argument:
        name, equals, value = text.partition("=")
        # The REPL has no shell, and shells do not all expand a ~ that follows an equals sign.
        if os.path.isfile(whole := os.path.expanduser(text)) or not equals:
            return Argument(None, Path(whole))
        for known in sorted(inputs, key=len):  # A name may itself hold an equals sign.
            if text.startswith(f"{known}="):
                name, value = known, text.removeprefix(f"{known}=")
        path = Path(os.path.expanduser(value))
        is_file = path.suffix.lower() in input_files.SUFFIXES or os.path.isfile(path)
        return Argument(name, path if is_file else value)


def read_inputs(texts: Sequence[str], entry: Entry) -> dict[str, Any]:
    """Values without a name go, in order, to the inputs that are left."""
    types = dict(entry.inputs)
    found = [pair for text in texts for pair in _values(text, list(types))]
    named = by_name(((name, value) for name, value in found if name is not None), "INPUT")
    takes = f"{entry.name} takes {quoted(types)}"
    if unknown := [name for name in named if name not in types]:
        raise InputError(f"unknown input {quoted(unknown)}: {takes}")
    unnamed = [value for name, value in found if name is None]
    left = [name for name in types if name not in named]
    if len(unnamed) > len(left):
        raise InputError(f"too many inputs ({len(found)}): {takes}")
    named.update(zip(left, unnamed, strict=False))
    return {name: _restore_dtype(value, types[name]) for name, value in named.items()}


def _values(text: str, inputs: Sequence[str]) -> Iterator[tuple[str | None, Any]]:
    name, source = Argument.parse(text, inputs)
    if isinstance(source, str):
        yield name, input_files.parse_json(source, f'the value of "{name}"')
        return
    values = input_files.read_file(source)
    if name is not None:
        yield name, _pick(values, name, source)
        return
    for key, value in values.items():
        if isinstance(key, str):
            yield key, value
        elif f"arr_{key}" in inputs:
            yield f"arr_{key}", value
        else:
            yield source.stem if len(values) == 1 and source.stem in inputs else None, value


def _pick(values: input_files.Values, name: str, path: Path) -> Any:
    if name in values:
        return values[name]
    if len(values) != 1:
        raise InputError(f'{path} holds {len(values)} values, and none is called "{name}"')
    return next(iter(values.values()))


def _restore_dtype(value: Any, type_: ValueType) -> Any:
    if type_.kind == "tensor" and isinstance(value, np.ndarray) and value.dtype.kind == "V":
        dtype = dtypes.to_numpy(type_.name)
        if value.dtype == stored_dtype(dtype):
            return value.view(dtype)
    return value
