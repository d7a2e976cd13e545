"""Weights, inside the model or in a data file beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper, serialization

from relayvm._files import replace_files
from relayvm.errors import InputError
from relayvm.export.graph import Array, element_type_of

MAX_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_OVERHEAD = 128  # More than an initializer's name and shape take.
_MAX_INLINE_BYTES = 1024  # Shape inference reads the small constants, so they stay inside.
_PAGE = 4096


def store(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path | None) -> None:
    """Add the weights to `model`, and write it if there is a path."""
    fits = model.ByteSize() + sum(w.nbytes + _OVERHEAD for w in weights.values()) < MAX_BYTES
    if fits:
        model.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in weights.items())
    if path is None:
        if not fits:
            raise InputError("a model of over 2 GB needs a data file beside it; pass path=")
        return

    data = path.with_name(f"{path.name}.data")
    beside = {} if fits else {data: _data_pieces(_add_external(model, weights, data.name))}
    form = serialization.registry.get_format_from_file_extension(path.suffix) or "protobuf"
    replace_files({**beside, path: serialization.registry.get(form).serialize_proto(model)})


def _add_external(
    model: onnx.ModelProto, weights: Mapping[str, Array], location: str
) -> list[Array]:
    """Returns the weights that go in the data file, where each starts a page."""
    outside, offset = [], 0
    for name, weight in weights.items():
        if weight.nbytes <= _MAX_INLINE_BYTES:
            model.graph.initializer.append(numpy_helper.from_array(weight, name))
            continue
        element_type = element_type_of(weight.dtype.name)
        tensor = model.graph.initializer.add(name=name, dims=weight.shape, data_type=element_type)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": weight.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        outside.append(weight)
        offset += weight.nbytes + -weight.nbytes % _PAGE
    return outside


def _data_pieces(weights: list[Array]) -> Iterator[bytes | memoryview]:
    for weight in weights:
        yield np.ascontiguousarray(weight).view(np.uint8).data
        yield bytes(-weight.nbytes % _PAGE)
