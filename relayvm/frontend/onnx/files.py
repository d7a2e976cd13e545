"""Reading model files, and the data files beside them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
import onnx.parser
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from relayvm._files import note_source
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.file_kinds import HEAD_BYTES, not_onnx, refuse_other_kinds, refuse_pointer
from relayvm.frontend.onnx.outline import outline

_LARGE_FILE_BYTES = 8 << 20
_HOLDS_TENSORS = {
    getattr(onnx.AttributeProto, kind + many)
    for kind in ("TENSOR", "SPARSE_TENSOR", "GRAPH")
    for many in ("", "S")
}


class MissingDataError(ParseError, FileNotFoundError):
    """A model's weights are in a file that is not there."""


def open_model(source: object) -> tuple[onnx.ModelProto, Path | None]:
    """The model in a file, in bytes or in a message, and the folder of its external data."""
    if isinstance(source, Path):
        return load(source), source.parent
    if isinstance(source, bytes | bytearray | memoryview):
        return parse(bytes(source), None), None
    return require_model(source), None


def open_for_import(source: object) -> tuple[onnx.ModelProto, Path | None]:
    """Like `open_model`, but a large file's weights stay in it, as external data."""
    if not isinstance(source, Path) or (size := source.stat().st_size) < _LARGE_FILE_BYTES:
        return open_model(source)
    if source.suffix.lower() == ".onnxtxt" or not _is_location(source.name):
        return open_model(source)
    with source.open("rb") as file:
        return parse(outline(file, size, source.name), source), source.parent


def _is_location(name: str) -> bool:
    return name.isprintable() and _inside_folder(name) == name


def load(path: Path) -> onnx.ModelProto:
    return parse(path.read_bytes(), path)


def parse(content: bytes, path: Path | None) -> onnx.ModelProto:
    """The model in a binary or text file's content. Its external data stays where it is."""
    refuse_other_kinds(path, content)
    try:
        if content and path and path.suffix.lower() == ".onnxtxt":
            model = onnx.parser.parse_model(content.decode("utf-8-sig"))
        else:
            model = onnx.load_model_from_string(content)
    except (onnx.parser.ParseError, UnicodeDecodeError) as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise ParseError(f"{path} is not in ONNX's text syntax: {reason}") from None
    except DecodeError:
        raise not_onnx(path, content, "not an ONNX model, or is cut short or damaged") from None
    if not model.HasField("graph"):
        cause = "has no graph" if content else "is empty"
        raise not_onnx(path, content, f"not an ONNX model: it {cause}")
    if path:  # These belong to the model even if no node uses them, and so they are never read.
        for name in data_files(model):
            note_source(path.parent / name)
    return model


def data_files(model: onnx.ModelProto) -> list[str]:
    """Every file in the model's folder that it keeps a tensor in."""
    return sorted({name for _, name in data_locations(model)})


def data_locations(model: onnx.ModelProto) -> Iterator[tuple[onnx.StringStringEntryProto, str]]:
    """Each entry that names such a file, and that name with plain slashes."""
    attributes = [x for function in model.functions for x in function.attribute_proto]
    attributes += [x for f in model.functions for node in f.node for x in node.attribute]
    for tensor in (*_tensors_of(model.graph), *_tensors_in(attributes)):
        for entry in tensor.external_data:
            if entry.key == "location" and (name := _inside_folder(as_text(entry.value))):
                yield entry, name


def _tensors_of(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from (part for x in graph.sparse_initializer for part in (x.values, x.indices))
    yield from _tensors_in(x for node in graph.node for x in node.attribute)


def _tensors_in(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.type in _HOLDS_TENSORS and not attribute.ref_attr_name:
            value = onnx.helper.get_attribute_value(attribute)
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, onnx.GraphProto):
                    yield from _tensors_of(each)
                elif isinstance(each, onnx.SparseTensorProto):
                    yield from (each.values, each.indices)
                else:
                    yield each


def _inside_folder(location: str) -> str | None:
    """The name is judged as written, since the files of a Hugging Face cache are links."""
    written = PureWindowsPath(location)  # This reads both kinds of slash.
    is_outside = written.anchor or ".." in written.parts or "\0" in location
    return None if is_outside else "/".join(written.parts)


def require_model(source: object) -> onnx.ModelProto:
    if not isinstance(source, onnx.ModelProto):
        raise UnsupportedError(
            f"cannot import an object of type {type(source).__name__}; "
            "pass a model's path, its bytes or an onnx.ModelProto"
        )
    if not source.HasField("graph"):
        raise ParseError("this onnx.ModelProto has no graph")
    return source


def as_text(name: str | bytes) -> str:
    """Protobuf hands over a string as bytes if it is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


class DataFiles:
    """The external data of one model. It is read, as a mapped file could change under a module."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._paths: dict[str, Path] = {}
        self._read: dict[tuple[Path, int, int], np.ndarray[Any, Any]] = {}

    def bytes_of(self, tensor: onnx.TensorProto, count: int) -> np.ndarray[Any, Any]:
        """The `count` bytes that hold `tensor`."""
        entries = {entry.key: as_text(entry.value) for entry in tensor.external_data}
        location, offset = entries.get("location", ""), entries.get("offset") or "0"
        if not offset.isdecimal() or entries.get("length", "0") not in ("0", str(count)):
            raise ParseError(f'"{tensor.name}" takes {count} bytes, but its data is at {entries}')
        if location not in self._paths:
            self._paths[location] = self._find(location, tensor.name)
        path, start = self._paths[location], int(offset)
        if (found := self._read.get((path, start, count))) is None:
            size = path.stat().st_size  # A wrong shape or offset must not ask for more than this.
            found = np.fromfile(path, np.uint8, min(count, size), offset=min(start, size))
            self._read[path, start, count] = found
        if len(found) < count:
            raise ParseError(
                f'the data file "{location}" is cut short: "{tensor.name}" is not in it'
            )
        return found

    def _find(self, location: str, name: str) -> Path:
        if not (inside := _inside_folder(location)):
            raise ParseError(
                f'"{name}" keeps its data at "{location}", which is outside the model\'s folder'
            )
        if self._folder is None:
            raise ParseError(
                f'"{name}" keeps its data in "{location}", which was not loaded; '
                "pass the model's path instead"
            )
        path = self._folder / inside
        if not path.is_file():
            raise MissingDataError(
                f'the data file {path} is missing; it holds "{name}" and belongs with the model'
            )
        note_source(path)
        with path.open("rb") as file:
            refuse_pointer(path, file.read(HEAD_BYTES))
        return path
