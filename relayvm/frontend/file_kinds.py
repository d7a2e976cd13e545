"""Recognising the files that are mistaken for models, so that an error can say what they are."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from relayvm.errors import ParseError

HEAD_BYTES = 512  # Enough to tell each kind by.


class _Kind(NamedTuple):
    start: bytes  # A pattern that no model starts with. It is empty if the kind has no mark.
    suffixes: tuple[str, ...]
    text: str


_EXPORT = "export the original model as ONNX"
_FOLDER = "give import_model the Hugging Face folder that holds it and its config.json"
_IMPORT = "pass its path, with that ending, to import_model"
_TEXT = rb"(\xef\xbb\xbf)?\s*"

_KINDS = [
    _Kind(
        rb"..\0\0TFL3",
        (".tflite",),
        f"a TensorFlow Lite model, which relayvm cannot read; {_EXPORT}",
    ),
    _Kind(
        rb"..\0\0ORTM", (".ort",), "in ONNX Runtime's own format; use the .onnx that it came from"
    ),
    _Kind(rb"..\0\0ET\d\d", (".pte",), "an ExecuTorch program; save the exported program as .pt2"),
    _Kind(
        rb'....\0\0\0\0\{ *"',
        (".safetensors",),
        f"a safetensors file, with weights but no graph; {_FOLDER}",
    ),
    _Kind(
        rb"GGUF",
        (".gguf",),
        "a GGUF file, with weights for llama.cpp but no graph; "
        "give import_generator the original model's hub name or folder",
    ),
    _Kind(rb"\x89HDF", (".h5", ".hdf5"), "an HDF5 file; load it with Keras, and save it as .keras"),
    _Kind(rb"\x89RVM", (), "already compiled; open it with vm.load or `relayvm run`"),
    _Kind(
        rb"\x93NUMPY|PK\x03\x04.{26}[^\0]*?\.npy",
        (),
        "a NumPy file, which holds arrays and no model",
    ),
    _Kind(rb"ftrt", (".engine", ".plan", ".trt"), f"a TensorRT engine; {_EXPORT}"),
    _Kind(rb"tree\r?\nversion=", (), "a LightGBM model; convert it to ONNX with onnxmltools"),
    _Kind(
        rb'\{"learner":|\{L\0{7}\x07learner',
        (".ubj",),
        "an XGBoost model; convert it to ONNX with onnxmltools",
    ),
    _Kind(
        rb"\x80[\x02-\x05]",
        (".pkl", ".joblib"),
        f"a Python pickle, which could run code; {_EXPORT}",
    ),
    _Kind(
        rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar(\x0000|  \0)",
        (),
        "an archive; unpack it first",
    ),
    _Kind(
        _TEXT + rb"<(?i:!doctype html|html)",
        (),
        "a web page, not an ONNX model or any other; download the raw file",
    ),
    _Kind(_TEXT + rb"(<\?xml[^>]*>\s*)?<net ", (), f"an OpenVINO model; {_EXPORT}"),
]
# These may be models for another importer, or have no mark that is sure.
_NOT_ONNX = [
    _Kind(
        rb"PK\x03\x04.{26}[^\0]*?data\.pkl",
        (".ckpt",),
        f"a PyTorch checkpoint or TorchScript file; {_EXPORT}",
    ),
    _Kind(
        rb"PK\x03\x04",
        (),
        "a zip archive; unpack it, or if it is a .pt2 or .keras file, " + _IMPORT,
    ),
    _Kind(
        _TEXT + rb'\{\s*"',
        (),
        "JSON, not a model; if it is a configuration, give import_model its folder",
    ),
    _Kind(b"", (".pb", ".pbtxt"), "not ONNX; if it is a TensorFlow model, pass it to import_model"),
    _Kind(b"", (".rly",), "Relay text; pass it to import_model"),
    _Kind(b"", (".mlmodel",), f"a Core ML model; {_EXPORT}"),
    _Kind(b"", (".caffemodel", ".prototxt"), f"a Caffe model; {_EXPORT}"),
    _Kind(b"", (".pdmodel", ".pdiparams"), f"a PaddlePaddle model; {_EXPORT}"),
    _Kind(b"", (".onnx_data", ".data"), "a file of weights; give the model that it belongs to"),
]
SUFFIXES = {".bin", *(x for kind in (*_KINDS, *_NOT_ONNX) for x in kind.suffixes)}


def refuse_other_kinds(path: Path | None, content: bytes) -> None:
    """Fails if the first bytes show that no importer reads this."""
    refuse_pointer(path, content)
    for kind in _KINDS:
        if _starts_as(kind, content):
            raise _refusal(path, kind.text)


def refuse_pointer(path: Path | None, content: bytes) -> None:
    if content.startswith(b"version https://git-lfs"):
        raise _refusal(path, "a Git LFS pointer, not the file itself; run `git lfs pull`")


def not_onnx(path: Path | None, content: bytes, otherwise: str) -> ParseError:
    """The error for what could not be read as ONNX, where a file's name may tell more."""
    suffix = path.suffix.lower() if path else ""
    texts = [kind.text for kind in _NOT_ONNX if _starts_as(kind, content)]
    texts += [kind.text for kind in (*_KINDS, *_NOT_ONNX) if suffix in kind.suffixes]
    return _refusal(path, texts[0] if texts and content else otherwise)


def _starts_as(kind: _Kind, content: bytes) -> bool:
    return bool(kind.start and re.match(kind.start, content[:HEAD_BYTES], re.DOTALL))


def _refusal(path: Path | None, text: str) -> ParseError:
    return ParseError(f"{path or 'the content of these bytes'} is {text}")
