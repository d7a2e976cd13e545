"""From a path or a hub name to the file, or the Transformers folder, that holds the model."""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path

from relayvm._files import note_source
from relayvm._lazy import needing
from relayvm.errors import InputError
from relayvm.frontend import file_kinds

SUFFIXES = {
    ".rly": "relay",
    **dict.fromkeys((".onnx", ".onnxtxt"), "onnx"),
    **dict.fromkeys((".pb", ".pbtxt", ".keras"), "tensorflow"),
    **dict.fromkeys((".pt2", ".pt", ".pth"), "torch"),
}
# What a SavedModel's folder holds beside its graph. Other files there are not the model's.
_SAVED_MODEL_PARTS = ("*.pb", "*.pbtxt", "variables/*", "assets/**/*", "assets.extra/**/*")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")
_ONNX_FILES = ("model.onnx*", "onnx/model.onnx*")  # The stars take in their data files.
_HUB_NAME = re.compile(r"((?P<owner>\w[\w.-]*)/)?\w[\w.-]*", re.ASCII)


class NoSuchModelError(InputError, FileNotFoundError):
    """A name is neither a path nor a model on the hub."""


def locate(source: str | os.PathLike[str]) -> Path:
    """A model's file, or a folder for Transformers. A model on the hub is downloaded."""
    path = _download(str(source)) if is_hub_name(source) else Path(source)
    path = _model_in(path) if path.is_dir() else path
    if path.is_dir():
        return path
    if not path.exists():  # A missing file is reported before a missing framework.
        raise NoSuchModelError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(source))
    note_source(path)  # ONNX's reader adds the data files that a model names.
    if path.is_file():  # A pipe can be read only once.
        with path.open("rb") as file:
            file_kinds.refuse_other_kinds(path, file.read(file_kinds.HEAD_BYTES))
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        for pattern in _SAVED_MODEL_PARTS:
            for part in path.parent.glob(pattern):
                note_source(part)
    return path


def is_hub_name(source: object, *, needs_owner: bool = True) -> bool:
    """A slip in a path must not be taken for one: its folder is there, or it names a file."""
    if not (isinstance(source, str) and (found := _HUB_NAME.fullmatch(source))):
        return False
    names_a_file = Path(source).suffix.lower() in (*SUFFIXES, *file_kinds.SUFFIXES)
    is_here = os.path.lexists(found["owner"] or source)
    return not (names_a_file or is_here or (needs_owner and not found["owner"]))


def has_weights(folder: Path) -> bool:
    """Whether Transformers has anything to load there."""
    return any(file for pattern in _WEIGHTS for file in folder.glob(pattern))


def only_onnx_file(folder: Path) -> Path | None:
    """The hub keeps these in a folder `onnx`, and other precisions beside `model.onnx`."""
    found = sorted(folder.glob("*.onnx")) or sorted(folder.glob("onnx/*.onnx"))
    if found and found[0].stem == "model" and all(x.match("model_*") for x in found[1:]):
        return found[0]
    if len(found) > 1:
        names = ", ".join(str(file.relative_to(folder)) for file in found)
        raise InputError(f"{folder} has several models ({names}); give the path of one")
    return found[0] if found else None


def _model_in(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).is_file():
            return folder / name
    if has_weights(folder) and (folder / "config.json").is_file():
        return folder
    if found := only_onnx_file(folder):
        return found
    raise InputError(
        f"{folder} is a folder, but not a SavedModel or a Hugging Face model: it has no "
        "saved_model.pb, no ONNX file, and no config.json with weights"
    )


def _download(name: str) -> Path:
    """Only the configuration and one form of the weights, and so none of a repository's code."""
    with needing("transformers"):
        from huggingface_hub import snapshot_download

    for patterns in (*([each] for each in _WEIGHTS), _ONNX_FILES):
        try:
            folder = Path(snapshot_download(name, allow_patterns=["config.json", *patterns]))
        except Exception as error:  # Its HTTP client's errors share no base with its own.
            raise NoSuchModelError(
                f"{name} is no file or folder here, and the Hugging Face hub does not give a "
                f"model of that name: {error}"
            ) from error
        if any(file for pattern in patterns for file in folder.glob(pattern)):
            return folder
    raise InputError(
        f"{name} on the hub has neither Transformers weights nor a model.onnx; "
        "download the file that you want, and give its path"
    )
