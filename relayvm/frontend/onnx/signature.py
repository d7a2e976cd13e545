"""The types that a graph declares."""

from __future__ import annotations

import re

import onnx

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.library import LIST, OPTION, SEQUENCE
from relayvm.frontend.onnx.files import as_text
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.ir.types import Dim, TensorType, Type, substitute_sizes, type_symbols
from relayvm.sizes import Symbol

# Exporters write an unknown size in many ways. Only a name promises that two sizes agree.
_NOT_A_NAME = re.compile(r"^(\d*|None)$|[-+*/%?()]")


def input_type(proto: onnx.TypeProto, shape: list[Dim] | None, dtype: str | None) -> Type:
    """`shape` overrides the declared sizes, and `dtype` serves if none is declared."""
    match kind := proto.WhichOneof("value"):
        case "tensor_type" | None:
            return _tensor_type(proto.tensor_type, shape, dtype)
        case "optional_type":
            return OPTION(_unnamed(input_type(proto.optional_type.elem_type, shape, dtype)))
        case "sequence_type" if proto.sequence_type.elem_type.HasField("tensor_type"):
            return LIST(_unnamed(input_type(proto.sequence_type.elem_type, shape, dtype)))
    raise UnsupportedError(f"only tensors and sequences of them are supported, not this {kind}")


def hinted_type(proto: onnx.TypeProto) -> Type:
    """The type declared for a value inside a graph, with no faith in its sizes."""
    if proto.HasField("sequence_type"):
        return SEQUENCE(hinted_type(proto.sequence_type.elem_type))
    return _tensor_type(proto.tensor_type, [None] * len(proto.tensor_type.shape.dim), None)


def _tensor_type(proto: onnx.TypeProto.Tensor, shape: list[Dim] | None, dtype: str | None) -> Type:
    dtype = dtype_of(proto.elem_type) if proto.elem_type else dtype
    if dtype is None:
        raise ParseError("its dtype is not declared")
    if shape is None and not proto.HasField("shape"):
        raise UnsupportedError("its rank is not declared; give its sizes with shape=")
    return TensorType(map(_dim, proto.shape.dim) if shape is None else shape, dtype)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    name = as_text(dim.dim_param)
    return None if _NOT_A_NAME.search(name) else Symbol.named(name)


def _unnamed(type_: Type) -> Type:
    """Each item of a sequence has sizes of its own, whatever they are called."""
    return substitute_sizes(type_, dict.fromkeys(type_symbols(type_)))
