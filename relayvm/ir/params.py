"""TVM's binary layouts for tensors and for dictionaries of parameters."""

from __future__ import annotations

import math
import os
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from relayvm import dtypes
from relayvm._files import note_source, replace_file
from relayvm.errors import InputError, ParseError
from relayvm.ir.types import MAX_AXES

Array: TypeAlias = np.ndarray[Any, Any]

_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_DICTIONARY_MAGIC = 0xF7E58D4F05049CB7
_TENSOR_HEADER = "<QQiiiBBH"  # Magic, reserved, device type and id, rank, type code, bits, lanes.
_CPU = 1

# DLPack's codes. Each narrow float has one of its own, and the rest go by their kind.
_TYPE_CODES = {
    **{"int": 0, "uint": 1, "float": 2, "bfloat": 4, "float8_e4m3fn": 10, "float8_e4m3fnuz": 11},
    **{"float8_e5m2": 12, "float8_e5m2fnuz": 13, "float8_e8m0fnu": 14, "float6_e2m3fn": 15},
    **{"float6_e3m2fn": 16, "float4_e2m1fn": 17},
}


def _code_and_bits(dtype: str) -> tuple[int, int]:
    if dtype == "bool":
        return _TYPE_CODES["uint"], 1
    kind, bits, variant = re.split(r"([0-9]+)", dtype, maxsplit=1)
    return _TYPE_CODES[dtype if variant else kind], int(bits)


_CODES = {dtype: _code_and_bits(dtype) for dtype in dtypes.ALL}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def save_tensor(array: Array) -> bytes:
    """One NDArray record."""
    dtype = array.dtype.name
    header = struct.pack(_TENSOR_HEADER, _TENSOR_MAGIC, 0, _CPU, 0, array.ndim, *_CODES[dtype], 1)
    lengths = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return header + lengths + array.astype(dtypes.to_numpy(dtype), copy=False).tobytes()


def load_tensor(record: bytes) -> Array:
    reader = _Reader(record, "a tensor")
    array = reader.tensor()
    reader.finish()
    return array


def save_param_dict(params: Mapping[str, Any]) -> bytes:
    """The bytes of a parameter file, from names and arrays."""
    pieces = [struct.pack("<QQQ", _DICTIONARY_MAGIC, 0, len(params))]
    records = []
    for name, value in params.items():
        array = np.asarray(value)
        if not isinstance(name, str):
            raise InputError(f"a parameter's name must be a string, but got {name!r}")
        if array.dtype.name not in _CODES:
            raise InputError(f"parameter {name!r} has dtype {array.dtype}, which Relay lacks")
        encoded = name.encode()
        pieces += [struct.pack("<Q", len(encoded)), encoded]
        records.append(save_tensor(array))
    return b"".join([*pieces, struct.pack("<Q", len(params)), *records])


def load_param_dict(param_bytes: bytes | bytearray | memoryview) -> dict[str, Array]:
    """The named arrays in the bytes of a parameter file."""
    return _Reader(param_bytes, "the parameter file").dictionary()


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write named arrays to a parameter file."""
    replace_file(path, save_param_dict(params))


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The named arrays in a parameter file."""
    note_source(path)
    return _Reader(Path(path).read_bytes(), os.fspath(path)).dictionary()


class _Reader:
    """Reads from the front of some bytes, and believes no length that runs past their end."""

    def __init__(self, data: bytes | bytearray | memoryview, what: str) -> None:
        self._rest, self._what = memoryview(data), what

    def dictionary(self) -> dict[str, Array]:
        magic, _, count = self._unpack("<QQQ")
        if magic != _DICTIONARY_MAGIC:
            raise ParseError(f"{self._what} was not written by save_param_dict")
        try:
            names = [str(self._take(*self._unpack("<Q")), "utf-8") for _ in range(count)]
        except UnicodeDecodeError:
            raise self._damaged("a name is not UTF-8") from None
        if self._unpack("<Q") != (count,):
            raise self._damaged("it has different numbers of names and tensors")
        if len(set(names)) < count:
            raise self._damaged("two tensors have the same name")
        params = {name: self.tensor() for name in names}
        self.finish()
        return params

    def tensor(self) -> Array:
        magic, _, _, _, rank, code, bits, lanes = self._unpack(_TENSOR_HEADER)
        if magic != _TENSOR_MAGIC or not 0 <= rank <= MAX_AXES:
            raise self._damaged("a tensor's header is wrong")
        dtype = _DTYPES.get((code, bits))
        if dtype is None or lanes != 1:
            raise ParseError(
                f"{self._what} has a dtype that relayvm lacks: "
                f"type code {code}, {bits} bits, {lanes} lanes"
            )
        *shape, length = self._unpack(f"<{rank + 1}q")
        if min(shape, default=0) < 0 or length != math.prod(shape) * dtypes.itemsize(dtype):
            raise self._damaged(f"{length} bytes do not make {dtype} of shape {tuple(shape)}")
        data = self._take(length)
        if dtype == "bool" and np.frombuffer(data, np.uint8).max(initial=0) > 1:
            raise self._damaged("a bool is neither 0 nor 1")
        try:
            return np.frombuffer(data, dtypes.to_numpy(dtype)).reshape(shape).copy()
        except ValueError:
            raise self._damaged(f"no tensor has the shape {tuple(shape)}") from None

    def finish(self) -> None:
        if self._rest:
            raise self._damaged(f"{len(self._rest)} bytes follow its end")

    def _unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, count: int) -> memoryview:
        if count > len(self._rest):
            raise self._damaged("it is cut short")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def _damaged(self, reason: str) -> ParseError:
        return ParseError(f"{self._what} is damaged: {reason}")
