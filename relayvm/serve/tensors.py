"""The protocol's tensor data, in JSON and in binary, to and from arrays."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm._floats import default_floats
from relayvm.errors import InputError
from relayvm.serve.refusals import shown
from relayvm.vm.arrays import dense_array

Array = np.ndarray[Any, Any]

# The protocol's name for each dtype. It has none for the narrow ones.
DATATYPES = {
    **{dtype: dtype.upper() for dtype in ("bool", *dtypes.INTEGERS)},
    "float16": "FP16",
    "bfloat16": "BF16",
    "float32": "FP32",
    "float64": "FP64",
}

# JSON has no such numbers, so they travel as these strings, which most languages can convert.
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_EXACT_INTEGERS = 2**53
# Python's encoder holds the interpreter's lock, which the event loop needs, until it returns.
_NUMBERS_AT_ONCE = 8192


def from_binary(data: memoryview, shape: list[int], dtype: str, where: str) -> Array:
    needed = math.prod(shape) * dtypes.itemsize(dtype)
    if len(data) != needed:
        raise InputError(
            f"{where} has {len(data)} bytes, but {DATATYPES[dtype]} of shape {shape} takes {needed}"
        )
    # Kernels rely on a truth value being 0 or 1.
    if dtype == "bool" and (byte := np.frombuffer(data, np.uint8).max(initial=0)) > 1:
        raise InputError(f"{where} holds the byte {byte}, but a BOOL must be 0 or 1")
    return np.ndarray(shape, dtypes.to_numpy(dtype), data)


def to_binary(array: Array) -> memoryview:
    """`array` is dense. Python's buffers have no format for bfloat16."""
    return (array.view(np.uint16) if array.dtype.kind == "V" else array).data


def from_json(data: object, shape: list[int], dtype: str, where: str) -> Array:
    """`data` is flat or nested. In it, NaN and the infinities are strings."""
    values = _flatten(data, shape, where)
    kinds = set(map(type, values))
    if float in kinds and (math.inf in values or -math.inf in values):
        raise InputError(f"{where} holds a number that is too large for any datatype")
    usual = {int, float} if dtype in dtypes.FLOATS else {int, bool} if dtype == "bool" else {int}
    if not kinds <= usual:
        values = [v if type(v) in usual else _unusual_number(v, dtype, where) for v in values]
    return dense_array(values, dtype, where).reshape(shape)


def to_json(array: Array) -> Iterator[bytes]:
    """The text of a flat JSON array, in pieces."""
    flat = array.reshape(-1)
    yield b"["
    for start in range(0, flat.size, _NUMBERS_AT_ONCE):
        piece = flat[start : start + _NUMBERS_AT_ONCE]
        with default_floats():
            values = piece.tolist()
        for index in np.flatnonzero(~np.isfinite(piece)):
            values[index] = json.dumps(values[index])
        if start:
            yield b","
        yield json.dumps(values, separators=(",", ":"))[1:-1].encode()
    yield b"]"


def as_integer(value: object) -> int | None:
    """JSON has one kind of number, so 3.0 is 3, as far as reading it cannot have rounded it."""
    if type(value) is float and value.is_integer() and abs(value) < _EXACT_INTEGERS:
        return int(value)
    return value if type(value) is int else None


def _flatten(data: object, shape: list[int], where: str) -> list[Any]:
    if not isinstance(data, list):
        if shape:
            raise InputError(f'"data" of {where} must be an array, but is {shown(data)}')
        return [data]
    if not (data and isinstance(data[0], list)):
        if len(data) != math.prod(shape):
            raise InputError(
                f"{where} has {len(data)} values, but its shape {shape} takes {math.prod(shape)}"
            )
        return data
    rows: list[Any] = [data]
    for axis, size in enumerate(shape):
        for row in rows:
            if not isinstance(row, list) or len(row) != size:
                found = f"{len(row)} items" if isinstance(row, list) else shown(row)
                raise InputError(
                    f"the nested data of {where} has {found} along axis {axis}, "
                    f"where its shape {shape} needs an array of {size}"
                )
        rows = list(chain.from_iterable(rows))
    return rows


def _unusual_number(value: object, dtype: str, where: str) -> float:
    if dtype in dtypes.FLOATS and isinstance(value, str) and value in _NOT_FINITE:
        return _NOT_FINITE[value]
    if (integer := as_integer(value)) is not None:
        return integer
    if isinstance(value, list):
        raise InputError(f"the data of {where} is neither flat nor nested as its shape says")
    if isinstance(value, float) and value.is_integer():
        raise InputError(
            f"{where} holds {value}, which may have been rounded; write it in digits alone"
        )
    raise InputError(f"{where} holds {shown(value)}, which is not a value of {DATATYPES[dtype]}")
