"""Shows and saves a run's results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np

from relayvm._files import replace_file
from relayvm._text import one_line
from relayvm.cli.text import tensor_text
from relayvm.debug.archives import npz_bytes
from relayvm.errors import UnsupportedError
from relayvm.serialize.program import Entry
from relayvm.vm import NDArray

_Array = np.ndarray[Any, Any]

_ELEMENTS_SHOWN = 40
_ITEMS_SHOWN = 6


def name_outputs(entry: Entry, result: Any) -> dict[str, Any]:
    values = result if entry.result.kind == "tuple" else (result,)
    return dict(zip(entry.output_names, values, strict=True))


def print_outputs(outputs: Mapping[str, Any]) -> None:
    for name, value in outputs.items():
        print(_summary(one_line(name), value))


def _summary(name: str, value: Any) -> str:
    if isinstance(value, NDArray):
        return f"{name}: {_array_summary(value.numpy())}"
    if not isinstance(value, list | tuple):
        return f"{name}: {one_line(repr(value))}"
    lines = [f"{name}: {type(value).__name__} of {len(value)}"]
    for index, item in enumerate(value[:_ITEMS_SHOWN]):
        lines.append(indent(_summary(f"{name}[{index}]", item), "  "))
    if len(value) > _ITEMS_SHOWN:
        lines.append(f"  and {len(value) - _ITEMS_SHOWN} more")
    return "\n".join(lines)


def _array_summary(array: _Array) -> str:
    heading = tensor_text(array.dtype.name, array.shape)
    if array.size == 0:
        return heading
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.ndim == 0:
        return f"{heading}  {array[()]!s}"
    if array.size > _ELEMENTS_SHOWN:
        heading += f"  {_statistics(array)}"
    edge = 3 if sum(size > 1 for size in array.shape) <= 2 else 1
    elements = np.array2string(
        array, max_line_width=98, precision=6, threshold=_ELEMENTS_SHOWN, edgeitems=edge
    )
    return f"{heading}\n{indent(elements, '  ')}"


def _statistics(array: _Array) -> str:
    """The range and mean, and a count of what is not finite, which abridging could hide."""
    if array.dtype == bool:
        return f"{array.sum()} true"
    finite = array[np.isfinite(array)]
    parts = []
    if finite.size:
        mean = (finite.astype(np.float64) / finite.size).sum()
        parts += [f"min {finite.min()!s}", f"max {finite.max()!s}", f"mean {mean:.6g}"]
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    return ", ".join(parts)


def save_outputs(outputs: Mapping[str, Any], path: Path) -> None:
    arrays = (pair for name, value in outputs.items() for pair in _arrays(name, value))
    replace_file(path, npz_bytes(arrays))


def _arrays(name: str, value: Any) -> Iterator[tuple[str, _Array]]:
    if isinstance(value, NDArray):
        yield name, value.numpy()
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _arrays(f"{name}[{index}]", item)
    elif value is not None:
        raise UnsupportedError(f'output "{name}" is {value!r}, which a .npz file cannot hold')
