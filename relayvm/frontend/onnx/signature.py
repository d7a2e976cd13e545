"""The types that a graph declares for its inputs."""

from __future__ import annotations

import re

import onnx

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.ir.types import Dim, TensorType, Type
from relayvm.sizes import Symbol

# Exporters write an unknown size in many ways. Only a name promises that two sizes agree.
_NOT_A_NAME = re.compile(r"^(\d*|None)$|[-+*/%?()]")


def declared_type(proto: onnx.TypeProto, shape: list[Dim] | None, dtype: str | None) -> Type:
    """`shape` overrides the declared sizes, and `dtype` serves if none is declared."""
    kind = proto.WhichOneof("value")
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"a value of {kind} is not supported")
    tensor = proto.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else dtype
    if dtype is None:
        raise ParseError("its dtype is not declared")
    if shape is None and not tensor.HasField("shape"):
        raise UnsupportedError("its rank is not declared; give its sizes with shape=")
    return TensorType(map(_dim, tensor.shape.dim) if shape is None else shape, dtype)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if _NOT_A_NAME.search(dim.dim_param) else Symbol.named(dim.dim_param)
