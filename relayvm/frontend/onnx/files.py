"""Reading model files, and the data files beside them."""

from __future__ import annotations

from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
import onnx.parser
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from relayvm._files import note_source
from relayvm.errors import ParseError, UnsupportedError

_LFS_POINTER = b"version https://git-lfs"


class MissingDataError(ParseError, FileNotFoundError):
    """A model's weights are in a file that is not there."""


def load(path: Path) -> onnx.ModelProto:
    """The model in a binary or text file. Its external data stays where it is."""
    content = path.read_bytes()
    _refuse_pointer(path, content)
    try:
        if path.suffix.lower() == ".onnxtxt":
            model = onnx.parser.parse_model(content.decode("utf-8-sig"))
        else:
            model = onnx.load_model_from_string(content)
    except (onnx.parser.ParseError, UnicodeDecodeError) as error:
        reason = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise ParseError(f"{path} is not in ONNX's text syntax: {reason}") from None
    except DecodeError:
        raise ParseError(f"{path} is not an ONNX model, or is cut short or damaged") from None
    if not model.HasField("graph"):
        raise ParseError(
            f"{path} is not an ONNX model: it {'has no graph' if content else 'is empty'}"
        )
    # These belong to the model even if no node uses them, and so they are never read.
    entries = (entry for weight in model.graph.initializer for entry in weight.external_data)
    for location in {as_text(entry.value) for entry in entries if entry.key == "location"}:
        note_source(path.parent / location)
    return model


def require_model(source: object) -> onnx.ModelProto:
    if not isinstance(source, onnx.ModelProto):
        raise UnsupportedError(
            f"cannot import an object of type {type(source).__name__}; "
            "pass a model's path or an onnx.ModelProto"
        )
    if not source.HasField("graph"):
        raise ParseError("this onnx.ModelProto has no graph")
    return source


def as_text(name: str | bytes) -> str:
    """Protobuf hands over a string as bytes if it is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise ParseError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")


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
        # The name is judged as written, since the files of a Hugging Face cache are links.
        written = PureWindowsPath(location)  # This reads both kinds of slash.
        if written.anchor or ".." in written.parts or not written.parts or "\0" in location:
            raise ParseError(
                f'"{name}" keeps its data at "{location}", which is outside the model\'s folder'
            )
        if self._folder is None:
            raise ParseError(
                f'"{name}" keeps its data in "{location}", which was not loaded; '
                "pass the model's path instead"
            )
        path = self._folder.joinpath(*written.parts)
        if not path.is_file():
            raise MissingDataError(
                f'the data file {path} is missing; it holds "{name}" and belongs with the model'
            )
        note_source(path)
        with path.open("rb") as file:
            _refuse_pointer(path, file.read(len(_LFS_POINTER)))
        return path
