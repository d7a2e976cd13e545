"""Turns what users pass for a tensor into a dense array, without changing any number's meaning."""

from __future__ import annotations

import reprlib
import sys
from contextlib import nullcontext
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm._floats import default_floats
from relayvm.errors import InputError, OutOfMemoryError
from relayvm.vm._native.core import NDArray, from_dlpack, from_gpu_dlpack, resolved

_Array = np.ndarray[Any, Any]
_DLPACK_CUDA = 2
_MAX_NUMBERS = 2**28
_MAX_AXES = 64  # NumPy looks no deeper.


def dense_array(given: object, dtype: str | None, where: str) -> _Array:
    """An array keeps its dtype, and Python's numbers take `dtype`. `where` names the input."""
    if isinstance(given, np.ndarray | np.generic | NDArray):
        array = np.asarray(given)
    elif isinstance(given, bool | int | float | list | tuple | range):
        array = _from_numbers(given, dtype, where)
    elif hasattr(given, "__dlpack__"):
        try:
            array = from_dlpack(resolved(given))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{where} cannot be read through DLPack: {error}") from error
    elif hasattr(given, "__array__"):
        array = np.asarray(given)
    else:
        raise InputError(f"{where} must be a tensor, but is {_type_name(given)}")
    found = array.dtype.name
    if found not in dtypes.ALL:
        needed = f"dtype {dtype}" if dtype else "a numeric dtype"
        raise InputError(f"{where} must have {needed}, but has {found}; convert it")
    try:
        return np.require(array, dtypes.to_numpy(found), ["C", "ALIGNED"])
    except MemoryError as error:  # A broadcast view can be far larger than its memory.
        raise OutOfMemoryError(f"out of memory for a dense copy of {where}: {error}") from None


def on_gpu(given: Any, where: str) -> NDArray | None:
    """Another library's tensor as an array over the same memory, if that is a GPU's."""
    if isinstance(given, NDArray) or not hasattr(given, "__dlpack_device__"):
        return None
    try:
        kind, index = given.__dlpack_device__()
        if kind != _DLPACK_CUDA:
            return None
        # PyTorch refuses to export from any GPU but its current one.
        torch = sys.modules.get("torch")
        with torch.cuda.device(index) if torch and torch.is_tensor(given) else nullcontext():
            return from_gpu_dlpack(resolved(given))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{where} cannot be read through DLPack: {error}") from error


@default_floats()
def _from_numbers(given: object, dtype: str | None, where: str) -> _Array:
    if _has_too_many_numbers(given):
        raise InputError(f"{where} has over {_MAX_NUMBERS:,} items in its lists; pass an array")
    try:
        numbers = np.array(given, dtype=object)  # Python's own numbers, so none is rounded yet.
    except ValueError as error:
        raise InputError(f"{where} has rows of different lengths") from error
    kinds = {_kind_of(each, numbers, where) for each in set(map(type, numbers.ravel()))}
    if dtype is None:
        dtype = "float64" if float in kinds else "int64" if int in kinds else "bool"
    if dtype in dtypes.NARROW_FLOATS:
        raise InputError(f"{where} must be an array of {dtype}, as numbers would be rounded")
    if float in kinds and dtype not in dtypes.FLOATS:
        raise InputError(f"{where} must have dtype {dtype}, but holds a float")
    if dtype in dtypes.FLOATS:
        return _as_floats(numbers, dtype, where)
    low, high = dtypes.limits(dtype)
    for number in (numbers.min(), numbers.max()) if numbers.size else ():
        if not low <= int(number) <= high:
            raise _out_of_range(number, dtype, where)
    return numbers.astype(dtypes.to_numpy(dtype))


def _has_too_many_numbers(rows: object) -> bool:
    """A few lists that repeat their rows can stand for more than NumPy could read."""
    count = 1
    for _ in range(_MAX_AXES):
        if not (isinstance(rows, list | tuple | range) and rows):
            break
        # The length of a range may not fit an int64.
        count *= len(rows[: _MAX_NUMBERS + 1] if isinstance(rows, range) else rows)
        rows = rows[0]
    return count > _MAX_NUMBERS


def _as_floats(numbers: _Array, dtype: str, where: str) -> _Array:
    try:
        wide = numbers.astype(np.float64)
    except OverflowError:
        raise _out_of_range(np.abs(numbers.ravel()).max(), dtype, where) from None
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtypes.to_numpy(dtype))
    overflowed = np.isinf(narrow) & np.isfinite(wide)
    if overflowed.any():
        raise _out_of_range(numbers[overflowed][0], dtype, where)
    return narrow


def _kind_of(number_type: type, numbers: _Array, where: str) -> type:
    if issubclass(number_type, bool | np.bool_):
        return bool
    if issubclass(number_type, int | np.integer):
        return int
    if issubclass(number_type, float | np.floating):
        return float
    if issubclass(number_type, list | tuple | np.ndarray):
        raise InputError(f"{where} has rows of different lengths")
    place = next(n for n, value in enumerate(numbers.ravel()) if type(value) is number_type)
    index = list(map(int, np.unravel_index(place, numbers.shape)))
    found = reprlib.repr(numbers.ravel()[place])
    raise InputError(f"{where} must hold numbers, but holds {found} at {index}")


def _out_of_range(number: object, dtype: str, where: str) -> InputError:
    return InputError(f"{where} holds {reprlib.repr(number)}, which does not fit dtype {dtype}")


def _type_name(given: object) -> str:
    return "None" if given is None else f"of type {type(given).__name__}"
