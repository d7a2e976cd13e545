"""Choosing the importer for a model. Each is loaded only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relayvm._floats import default_floats
from relayvm._lazy import needing
from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.inputs import Shapes
from relayvm.frontend.locating import SUFFIXES, locate
from relayvm.ir.module import IRModule

_PACKAGES = {"tensorflow": "tensorflow", "keras": "tensorflow", "torch": "torch"}


@default_floats()
def import_model(
    source: Any,
    shape: Shapes | None = None,
    *,
    signature: str | None = None,
    outputs: Sequence[str] | None = None,
) -> IRModule:
    """Read a model from a path, a hub name, ONNX's bytes or a framework's own object.

    A path is a `.onnx`, `.onnxtxt`, `.rly`, `.pb`, `.pbtxt`, `.keras` or `.pt2` file, a SavedModel
    folder or a Hugging Face folder. A hub name is `owner/model`, and no code from its repository
    is run. An object is a `ModelProto`, a concrete `tf.function`, a `GraphDef`, a Keras model or an
    `ExportedProgram`.

    Weights become constants. `shape` maps an input's name to its sizes: each is an integer, a name
    that inputs may share, or None for any size. `signature` chooses among a SavedModel's, and
    `outputs` names the tensors of an ONNX model or a `GraphDef` to return.
    """
    source, framework = identify(source, signature, outputs)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if framework == "tensorflow":
        with needing("tensorflow"):
            from relayvm.frontend.tensorflow.model import convert

            return convert(source, shape, signature, outputs)
    if framework == "torch":
        with needing("torch"):
            from relayvm.frontend.torch.model import convert_program, open_program

        return convert_program(open_program(source), shape)
    if framework == "transformers":
        with needing("transformers"):
            from relayvm.frontend import pretrained
            from relayvm.frontend.torch.model import convert_arms

        return convert_arms(*pretrained.export(source, shape)[1:])
    if framework == "relay":
        from relayvm.ir.text.parser import parse_file

        if shape:
            raise InputError("shape= does not apply to Relay text, which states its own types")
        return parse_file(source)

    with needing("onnx"):
        from relayvm.frontend.onnx import files, model

    return model.convert(*files.open_for_import(source), shape, outputs=outputs)[0]


def identify(source: Any, signature: str | None, outputs: object) -> tuple[Any, str]:
    """The source, as a `Path` if it is a name, and its framework, which the options must fit."""
    if isinstance(source, str | os.PathLike):
        source = locate(source)
    framework = _framework(source)
    if signature is not None and framework != "tensorflow":
        raise InputError("signature= applies only to TensorFlow models")
    if outputs is not None and framework not in ("onnx", "tensorflow"):
        raise InputError("outputs= applies only to ONNX and TensorFlow models")
    return source, framework


def _framework(source: Any) -> str:
    if isinstance(source, Path):
        return "transformers" if source.is_dir() else SUFFIXES.get(source.suffix.lower(), "onnx")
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
