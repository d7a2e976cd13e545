"""Reads values from NumPy's files and from JSON."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._files import note_source
from relayvm.cli.options import by_name
from relayvm.errors import InputError

SUFFIXES = (".npz", ".npy", ".json")

Values = dict[str | int, Any]
"""A file's values, by name. One that has no name goes by its position."""


def read_file(path: Path) -> Values:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not a .npz, .npy or .json file, nor NAME=VALUE")
    note_source(path)
    if suffix != ".json":
        return _read_arrays(path)
    content = parse_json(path.read_bytes(), str(path))
    return content if isinstance(content, dict) else {0: content}


def _read_arrays(path: Path) -> Values:
    with path.open("rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {0: content}
            names = sorted(content.files, key=_position)  # Zipping again may have moved them.
            return {_key(name): content[name] for name in names}
        except MemoryError as error:
            raise InputError(f"{path} is too large for memory, or damaged: {error}") from error
        except Exception as error:  # Damage shows as almost any error of NumPy, zipfile or zlib.
            if "Object arrays" in str(error):
                raise InputError(
                    f"{path} holds Python objects, such as a dict or rows of different lengths; "
                    "save plain arrays, as in np.savez(path, **inputs)"
                ) from error
            raise InputError(f"{path} is not a NumPy file, or is cut short or damaged") from error


def _key(name: str) -> str | int:
    """`np.savez` calls the arrays that it is given without names arr_0, arr_1 and so on."""
    position = re.fullmatch(r"arr_(0|[1-9][0-9]{0,8})", name)
    return int(position[1]) if position else name


def _position(name: str) -> int:
    return key if isinstance(key := _key(name), int) else -1


def parse_json(content: str | bytes, where: str) -> Any:
    try:
        return json.loads(
            content, parse_float=_number, object_pairs_hook=lambda pairs: by_name(pairs, where)
        )
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise InputError(f"{where} is empty") from error
        raise InputError(
            f"{where} is not valid JSON at line {error.lineno}, column {error.colno}, "
            f"near {error.doc[max(error.pos - 10, 0) : error.pos + 20]!r}: {error.msg}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} cannot be read as JSON: {error}") from error


def _number(text: str) -> float:
    """JSON has one kind of number, so 3.0 must serve an integer input as 3 does."""
    value = float(text)
    if math.isinf(value):
        raise ValueError(f"{text} is too large for any dtype")
    is_exact = value.is_integer() and abs(value) < 2**53 and str(value) != "-0.0"
    return int(value) if is_exact else value
