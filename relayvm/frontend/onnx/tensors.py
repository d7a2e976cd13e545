"""ONNX's element types, declared types and stored tensors, as dtypes, types and arrays."""

from __future__ import annotations

import math
import re
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from relayvm import dtypes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.library import LIST, OPTION, SEQUENCE
from relayvm.frontend.onnx.files import DataFiles, as_text
from relayvm.ir.types import Dim, TensorType, Type, substitute_sizes, type_symbols
from relayvm.sizes import Symbol

Array: TypeAlias = np.ndarray[Any, Any]

# The element types that are stored several to a byte.
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}

# Exporters write an unknown size in many ways. Only a name promises that two sizes agree.
_NOT_A_NAME = re.compile(r"^(\d*|None)$|[-+*/%?()]")


def numpy_dtype(element_type: int) -> np.dtype[Any]:
    if element_type == TensorProto.STRING:
        raise UnsupportedError("strings are not supported; do the text handling outside the model")
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise ParseError(f"{element_type} is not one of ONNX's element types") from None


def dtype_of(element_type: int) -> str:
    return supported(numpy_dtype(element_type).name)


def supported(dtype: str) -> str:
    if dtype not in dtypes.ALL:
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return dtype


def element_type_of(dtype: str) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype))


def to_array(tensor: TensorProto | onnx.SparseTensorProto, files: DataFiles) -> Array:
    name = tensor.name if isinstance(tensor, TensorProto) else tensor.values.name
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        return _dense(tensor, files) if isinstance(tensor, TensorProto) else _sparse(tensor, files)
    except (ValueError, IndexError) as error:
        raise ParseError(
            f'the data of "{name}" does not fit its shape {list(tensor.dims)}: {error}'
        ) from None


def _dense(tensor: TensorProto, files: DataFiles) -> Array:
    dtype, count = numpy_dtype(tensor.data_type), math.prod(tensor.dims)
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    if dtype.name not in _PACKED_BITS:
        return files.bytes_of(tensor, count * dtype.itemsize).view(dtype).reshape(tensor.dims)
    packed = files.bytes_of(tensor, -(-count * _PACKED_BITS[dtype.name] // 8)).tobytes()
    return numpy_helper.to_array(
        TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=packed)
    )


def _sparse(tensor: onnx.SparseTensorProto, files: DataFiles) -> Array:
    values, indices = _dense(tensor.values, files), _dense(tensor.indices, files)
    dense = np.zeros(tensor.dims, values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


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


def is_as_declared(type_: Type, proto: onnx.TypeProto) -> bool:
    """Whether a tensor has the rank and dtype that are declared for it, if any are."""
    declared = proto.tensor_type
    return (
        isinstance(type_, TensorType)
        and declared.elem_type in (0, element_type_of(type_.dtype))
        and (not declared.HasField("shape") or len(declared.shape.dim) == type_.rank)
    )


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
