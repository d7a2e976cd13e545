"""A large model file without its weights, which are then read one at a time from where they lie.

Protobuf would hold the file's bytes and a copy of them at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

_PATH_TO_WEIGHTS = (ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER)
_MIN_BYTES = 1 << 16  # Anything shorter stays as it is.
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # Protobuf's wire types.


class _Field(NamedTuple):
    tag: int
    start: int
    content: int
    end: int


def outline(file: BinaryIO, size: int, name: str) -> bytes:
    """The model, with its large initializers as external data in the file `name`, which is itself.

    What is not well formed is passed on, for Protobuf to refuse.
    """
    return _message(file, 0, size, _PATH_TO_WEIGHTS, name)


def _message(file: BinaryIO, start: int, end: int, path: tuple[int, ...], name: str) -> bytes:
    if not path:
        return _tensor(file, start, end, name)
    pieces, copied = [], start
    for field in _numbered(path[0], file, start, end):
        if field.end - field.content >= _MIN_BYTES:
            inner = _message(file, field.content, field.end, path[1:], name)
            pieces.append(_read(file, copied, field.start))
            pieces += _encoded(field.tag), _encoded(len(inner)), inner
            copied = field.end
    return b"".join([*pieces, _read(file, copied, end)])


def _tensor(file: BinaryIO, start: int, end: int, name: str) -> bytes:
    """Its other fields are parsed, since they too may say where its data is, or once was."""
    if len(found := _numbered(TensorProto.RAW_DATA_FIELD_NUMBER, file, start, end)) == 1:
        [data] = found
        rest = _read(file, start, data.start) + _read(file, data.end, end)
        with suppress(DecodeError):
            if (tensor := TensorProto.FromString(rest)).data_location != TensorProto.EXTERNAL:
                _point_at(data, tensor, name)
                return bytes(tensor.SerializeToString())
    return _read(file, start, end)


def _point_at(data: _Field, tensor: TensorProto, name: str) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    entries = {"location": name, "offset": data.content, "length": data.end - data.content}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _numbered(number: int, file: BinaryIO, start: int, end: int) -> list[_Field]:
    """A message's fields of one number, which hold messages or bytes."""
    return [field for field in _fields(file, start, end) if field.tag == number << 3 | _DELIMITED]


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    """Those of a message, up to the first that is not well formed."""
    while start < end:
        file.seek(start)
        tag = _varint(file)
        if (kind := tag & 7) in _FIXED_BYTES:
            length = _FIXED_BYTES[kind]
        elif kind in (_VARINT, _DELIMITED) and tag >> 3:
            length = _varint(file) * (kind == _DELIMITED)
        else:
            return
        if (content := file.tell()) + length > end:
            return
        yield _Field(tag, start, content, content + length)
        start = content + length


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
