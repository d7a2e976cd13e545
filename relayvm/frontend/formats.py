"""Choosing the importer for a model. Each is loaded only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._files import note_source
from relayvm._floats import default_floats
from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.inputs import Shapes
from relayvm.ir.module import IRModule

_SUFFIXES = {
    ".rly": "relay",
    **dict.fromkeys((".pb", ".pbtxt", ".keras"), "tensorflow"),
    **dict.fromkeys((".pt2", ".pt", ".pth"), "torch"),
}
_PACKAGES = {"tensorflow": "tensorflow", "keras": "tensorflow", "torch": "torch"}
# What a SavedModel's folder holds beside its graph. Other files there are not the model's.
_SAVED_MODEL_PARTS = ("*.pb", "*.pbtxt", "variables/*", "assets/**/*", "assets.extra/**/*")


@default_floats()
def import_model(
    source: Any,
    shape: Shapes | None = None,
    *,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> IRModule:
    """Read a model from a path or from a framework's own object.

    A path is a `.onnx`, `.onnxtxt`, `.rly`, `.pb`, `.pbtxt`, `.keras` or `.pt2` file, or a
    SavedModel folder. An object is a `ModelProto`, a concrete `tf.function`, a `GraphDef`, a Keras
    model or an `ExportedProgram`.

    Weights become constants. `shape` maps an input's name to its sizes: each is an integer, a name
    that inputs may share, or None for any size. `signature` chooses among a SavedModel's, and
    `outputs` names a `GraphDef`'s.
    """
    if isinstance(source, str | os.PathLike):
        source = _model_file(Path(source))
        _note_sources(source)
    framework = _framework(source)
    if framework == "tensorflow":
        with needing("tensorflow"):
            from relayvm.frontend.tensorflow.model import convert

            return convert(
                source, shape, signature, [outputs] if isinstance(outputs, str) else outputs
            )
    if signature is not None or outputs is not None:
        raise InputError("signature= and outputs= apply only to TensorFlow models")
    if framework == "torch":
        with needing("torch"):
            from relayvm.frontend.torch.model import convert_program, open_program

        return convert_program(open_program(source), shape)
    if framework == "relay":
        from relayvm.ir.text.parser import parse_file

        if shape:
            raise InputError("shape= does not apply to Relay text, which states its own types")
        return parse_file(source)

    from relayvm.frontend.onnx import files, model

    if isinstance(source, Path):
        return model.convert(files.load(source), source.parent, shape)[0]
    return model.convert(files.require_model(source), None, shape)[0]


def _model_file(path: Path) -> Path:
    if not path.is_dir():
        path.stat()  # A missing file is reported before a missing framework.
        return path
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (path / name).is_file():
            return path / name
    raise InputError(f"{path} is a folder, but not a SavedModel: it has no saved_model.pb")


def _note_sources(path: Path) -> None:
    """ONNX's reader adds the data files that a model names."""
    note_source(path)
    if path.stem == "saved_model" and _framework(path) == "tensorflow":
        for pattern in _SAVED_MODEL_PARTS:
            for part in path.parent.glob(pattern):
                note_source(part)


def _framework(source: Any) -> str:
    if isinstance(source, Path):
        return _SUFFIXES.get(source.suffix.lower(), "onnx")
    packages = (kind.__module__.partition(".")[0] for kind in type(source).__mro__)
    return next((_PACKAGES[package] for package in packages if package in _PACKAGES), "onnx")


@default_floats()
def from_onnx(
    model: Any,
    shape: Shapes | None = None,
    dtype: str | Mapping[str, str] = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Mapping[str, Any] | None = None,
    export_node_renamed_model_path: str | None = None,
) -> tuple[IRModule, dict[str, np.ndarray[Any, Any]]]:
    """Import an `onnx.ModelProto` as TVM does, giving a module and its parameters.

    `dtype` serves inputs that declare none, and `opset` overrides the model's. Without
    `freeze_params`, the weights are parameters of `main`, whose values are returned.
    """
    from relayvm.frontend.onnx import files
    from relayvm.frontend.onnx.model import convert

    # TVM's one setting picks a layout for matrix products, which here the compiler does.
    if unknown := set(convert_config or ()) - {"use_nt_batch_matmul"}:
        raise UnsupportedError(f"convert_config has no setting {min(unknown)}")
    if export_node_renamed_model_path is not None:
        raise UnsupportedError(
            "nodes are never renamed, so leave out export_node_renamed_model_path; "
            "one without a name goes by that of its first output"
        )
    return convert(
        files.require_model(model), None, shape, dtype=dtype, opset=opset, freeze=freeze_params
    )


def from_tensorflow(
    graph: Any,
    layout: str = "NHWC",
    shape: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    convert_config: Mapping[str, Any] | None = None,
) -> tuple[IRModule, dict[str, np.ndarray[Any, Any]]]:
    """Import a frozen `GraphDef` as TVM does. Weights are constants, so there are no parameters.

    `layout` and `convert_config` steer TVM's choice of layouts, which here the compiler makes.
    """
    if layout not in ("NHWC", "NCHW", None):
        raise InputError(f'layout is "NHWC" or "NCHW", not {layout!r}')
    if unknown := set(convert_config or ()) - {"use_dense", "use_nt_batch_matmul"}:
        raise UnsupportedError(f"convert_config has no setting {min(unknown)}")
    if _framework(graph) != "tensorflow":
        raise InputError(f"from_tensorflow takes a GraphDef, not a {type(graph).__name__}")
    return import_model(graph, shape, outputs=outputs), {}


@default_floats()
def from_pytorch(
    module: Any,
    example_inputs: Sequence[Any] | Mapping[str, Any],
    dynamic_shapes: Any = None,
) -> IRModule:
    """Export a `torch.nn.Module` with `torch.export`, and import the result.

    `example_inputs` holds the arguments of a call, by position or by name. `dynamic_shapes` is
    `torch.export`'s. Without it, every size that the module leaves free stays dynamic.
    """
    with needing("torch"):
        from relayvm.frontend.torch.exporting import export_arms
        from relayvm.frontend.torch.model import convert_arms

    return convert_arms(export_arms(module, example_inputs, dynamic_shapes))


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """A context for importing a framework, which names the extra to install if it is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f'this model needs {error.name}: install relayvm with its extra "{extra}"'
        ) from error
