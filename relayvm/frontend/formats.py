"""Choosing the importer for a model. Each is loaded only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relayvm.errors import InputError, UnsupportedError
from relayvm.frontend.inputs import Shapes
from relayvm.ir.module import IRModule


def import_model(source: Any, shape: Shapes | None = None) -> IRModule:
    """Read a model from a path (`.onnx`, `.onnxtxt`, `.rly`) or from an `onnx.ModelProto`.

    Weights become constants. `shape` maps an input's name to its sizes: each is an integer, a name
    that inputs may share, or None for any size.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() == ".rly":
        from relayvm.ir.text.parser import parse_file

        if shape:
            raise InputError("shape= does not apply to Relay text, which states its own types")
        return parse_file(path)

    from relayvm.frontend.onnx import files, model

    if path:
        return model.convert(files.load(path), path.parent, shape)[0]
    return model.convert(files.require_model(source), None, shape)[0]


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
