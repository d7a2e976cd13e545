"""Results written into the caller's arrays. Unlike a C host's, they may have any layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relayvm._text import counted
from relayvm.errors import InputError
from relayvm.vm._native.core import NDArray, from_dlpack, is_negated
from relayvm.vm.executable import Port
from relayvm.vm.values import ADT

_Array = np.ndarray[Any, Any]

# Whether two strided arrays overlap is NP-hard to tell. Past this much work, they count as if so.
_MAX_OVERLAP_WORK = 100_000


class Buffers:
    """One array for each output, checked as far as it can be before the run."""

    def __init__(self, ports: Sequence[Port], given: object) -> None:
        self._arrays: list[tuple[str, _Array]] = []
        self._negated: list[_Array] = []
        for port, buffer in zip(ports, _in_order(ports, given), strict=True):
            array = _writable_array(port, buffer)
            for name, other in self._arrays:
                if _overlap(array, other):
                    raise InputError(f'{_label(port.name)} overlaps the one for "{name}"')
            self._arrays.append((port.name, array))
            if is_negated(buffer):
                self._negated.append(array)

    def check_apart_from(self, port: Port, given: object) -> None:
        for source in _arrays_in(given, is_nested=port.shape is None):
            for name, array in self._arrays:
                if _overlap(array, source):
                    raise InputError(f'{_label(name)} overlaps input "{port.name}"')

    def fill(self, result: NDArray | tuple[NDArray, ...]) -> None:
        """Writes all the buffers or none."""
        results = result if isinstance(result, tuple) else (result,)
        for (name, array), found in zip(self._arrays, results, strict=True):
            if array.shape != found.shape:
                raise InputError(
                    f"{_label(name)} has shape {array.shape}, but the result has {found.shape}"
                )
        for (_, array), found in zip(self._arrays, results, strict=True):
            array[...] = found.numpy()
        for array in self._negated:
            np.negative(array, out=array)


def _label(name: str) -> str:
    return f'the buffer for "{name}"'


def _in_order(ports: Sequence[Port], given: object) -> Sequence[object]:
    names = [port.name for port in ports]
    if isinstance(given, Mapping):
        if given.keys() == set(names):
            return [given[name] for name in names]
        found = f"buffers for {list(given)}"
    else:
        buffers = given if isinstance(given, tuple | list) else [given]
        if len(buffers) == len(names):
            return buffers
        found = counted(len(buffers), "buffer")
    raise InputError(f"main has the outputs {names}, but was given {found}")


def _writable_array(port: Port, given: object) -> _Array:
    label = _label(port.name)
    if port.shape is None:
        raise InputError(f'output "{port.name}" is not a tensor but {port.dtype}; use run')
    try:
        array = _view_of(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{label} cannot be reached through DLPack: {error}") from error
    if array is None:
        raise InputError(f"{label} must be an array, but is of type {type(given).__name__}")
    if array.dtype.name != port.dtype:
        raise InputError(f"{label} must have dtype {port.dtype}, but has {array.dtype.name}")
    sizes = zip(port.shape, array.shape, strict=False)
    if array.ndim != len(port.shape) or any(isinstance(a, int) and a != b for a, b in sizes):
        raise InputError(f"{label} has shape {array.shape}, but the result has {port.shape}")
    if not array.flags.writeable:
        raise InputError(f"{label} is read-only")
    if not array.flags.forc and _may_overlap_itself(array):
        raise InputError(f"{label} has strides that let its elements overlap")
    return array


def _view_of(given: object) -> _Array | None:
    """An array over the same memory, or None for what has none of its own to offer."""
    if isinstance(given, NDArray) and given.device.kind != "cpu":
        raise BufferError(f"it is on {given.device}, not on the host")
    if isinstance(given, np.ndarray | NDArray):
        return np.asarray(given)
    return from_dlpack(given) if hasattr(given, "__dlpack__") else None


def _may_overlap_itself(array: _Array) -> bool:
    """False if each stride steps over all that the smaller ones reach."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += (size - 1) * stride
    return False


def _overlap(a: _Array, b: _Array) -> bool:
    return np.may_share_memory(a, b, _MAX_OVERLAP_WORK)  # type: ignore[arg-type]


def _arrays_in(root: object, *, is_nested: bool) -> Iterator[_Array]:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if isinstance(value, tuple | list | ADT):
            if is_nested and id(value) not in seen:
                seen.add(id(value))
                pending += value
            continue
        try:
            array = _view_of(value)
        except (BufferError, RuntimeError, TypeError, ValueError):
            continue  # The run says what is wrong with this input.
        if array is not None:
            yield array
