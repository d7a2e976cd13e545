"""Results written into the caller's arrays. Unlike a C host's, they may have any layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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


def fill_buffers(
    given: object,
    ports: Sequence[Port],
    inputs: Iterable[tuple[Port, object]],
    run: Callable[[], NDArray | tuple[NDArray, ...]],
) -> None:
    """Checks the buffers as far as it can, calls `run`, and then writes all of them or none."""
    buffers = _in_order(ports, given)
    arrays = list(map(_writable_array, ports, buffers))
    taken = [(f'input "{port.name}"', a) for port, value in inputs for a in _arrays_in(port, value)]
    for port, array in zip(ports, arrays, strict=True):
        for owner, other in taken:
            if np.may_share_memory(array, other, _MAX_OVERLAP_WORK):  # type: ignore[arg-type]
                raise InputError(f"{_label(port.name)} overlaps {owner}")
        taken.append((f'the one for "{port.name}"', array))

    result = run()
    results = result if isinstance(result, tuple) else (result,)
    for port, array, found in zip(ports, arrays, results, strict=True):
        if array.shape != found.shape:
            raise _wrong_shape(port, array, found.shape)
    for buffer, array, found in zip(buffers, arrays, results, strict=True):
        array[...] = -found.numpy() if is_negated(buffer) else found.numpy()


def _wrong_shape(port: Port, array: _Array, needed: object) -> InputError:
    return InputError(f"{_label(port.name)} has shape {array.shape}, but the result has {needed}")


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
        raise _wrong_shape(port, array, port.shape)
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


def _arrays_in(port: Port, root: object) -> Iterator[_Array]:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if isinstance(value, tuple | list | ADT):
            if port.shape is None and id(value) not in seen:
                seen.add(id(value))
                pending += value
            continue
        try:
            array = _view_of(value)
        except (BufferError, RuntimeError, TypeError, ValueError):
            continue  # The run says what is wrong with this input.
        if array is not None:
            yield array
