"""Weights, inside the model or in a data file beside it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from relayvm.errors import InputError
from relayvm.frontend.onnx.tensors import Array, element_type_of

MOST_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_OVERHEAD = 128  # More than an initializer's name and shape take.
_MOST_INLINE_BYTES = 1024  # Shape inference reads the small constants, so they stay inside.
_PAGE = 4096


def store(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path | None) -> None:
    """Add the weights to `model`, and write it if there is a path."""
    fits = model.ByteSize() + sum(w.nbytes + _OVERHEAD for w in weights.values()) < MOST_BYTES
    if fits:
        model.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in weights.items())
    if path is None:
        if not fits:
            raise InputError("a model of over 2 GB needs a data file beside it; pass path=")
        return

    # The old files stay whole until the new ones are, and may be where the weights are mapped from.
    with TemporaryDirectory(dir=path.parent.resolve(strict=True)) as folder:
        draft, data = Path(folder, path.name), Path(folder, f"{path.name}.data")
        if not fits:
            with data.open("wb") as file:
                tensors = (_written(name, w, file, data.name) for name, w in weights.items())
                model.graph.initializer.extend(tensors)
        onnx.save(model, draft)
        if not fits:
            data.replace(path.with_name(data.name))
        draft.replace(path)


def _written(name: str, weight: Array, file: BinaryIO, location: str) -> TensorProto:
    if weight.nbytes <= _MOST_INLINE_BYTES:
        return numpy_helper.from_array(weight, name)
    file.write(bytes(-file.tell() % _PAGE))
    tensor = TensorProto(name=name, dims=weight.shape, data_type=element_type_of(weight.dtype.name))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {
        "location": location,
        "offset": file.tell(),
        "length": weight.nbytes,
    }.items():
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(weight).view(np.uint8).data)
    return tensor
