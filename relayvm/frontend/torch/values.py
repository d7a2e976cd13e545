"""What flows through a PyTorch graph, in our terms.

A tensor is an expression. A symbolic integer or truth value is a size, and a symbolic float is a
float64 expression of rank 0. Python's own numbers, strings, lists and None stay as they are.
A complex tensor is a real one of pairs, with one more axis.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from relayvm import dtypes
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Constant, Expr, const
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import from_sizes
from relayvm.ops.elementwise import abs_, where
from relayvm.ops.helpers import cast_to, in_dtype, in_shape
from relayvm.sizes import Size, Symbolic

# What ATen's schemas call a Scalar. Some of their Tensors arrive as one too.
Number: TypeAlias = Expr | Size | float
# PyTorch takes a float to these integers in two steps, so it wraps where ours would saturate.
_CAST_BY_WAY_OF = {
    **dict.fromkeys(("int8", "int16", "uint16"), "int32"),
    **dict.fromkeys(("uint8", "uint32"), "int64"),
}


def dtype_of(dtype: Any) -> str:
    """For a complex one, that of its parts."""
    name = str(dtype.to_real()).removeprefix("torch.")
    if name not in ("bool", *dtypes.NUMBERS):
        raise UnsupportedError(f"tensors of type {name} are not supported")
    return name


def is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and bool(example.is_complex())


def as_tensor(value: Number, dtype: str) -> Expr:
    """A tensor or a number, as a tensor of `dtype`. As in PyTorch, an integer wraps to fit."""
    if isinstance(value, Expr):
        return in_dtype(value, dtype) if dtype in dtypes.FLOATS else cast(value, dtype)
    if isinstance(value, Symbolic):
        return in_dtype(from_sizes([value]), dtype)
    if isinstance(value, complex):
        raise UnsupportedError("this argument cannot be a complex number")
    with np.errstate(over="ignore", invalid="ignore"):
        return Constant(np.array(value).astype(dtypes.to_numpy(dtype)))


def cast(x: Expr, dtype: str) -> Expr:
    """A conversion that the program asks for, so that half precision is rounded."""
    if x.dtype in dtypes.FLOATS and dtype in _CAST_BY_WAY_OF:
        x = cast_to(x, "float32") if x.dtype in dtypes.HALVES else x
        # A float32 that is too large for an int32, which is faster, has nothing in its lowest byte.
        wide = "int32" if (x.dtype, dtype) == ("float32", "uint8") else _CAST_BY_WAY_OF[dtype]
        fits = abs_(x) < float(-dtypes.limits(wide)[0])
        x = where(fits, x, const(0, x.dtype)).astype(wide)
    return cast_to(x, dtype)


def as_constant(tensor: Any) -> Constant:
    """A copy, so that changing the tensor later cannot change the module."""
    dtype = dtypes.to_numpy(dtype_of(tensor.dtype))
    if tensor.layout != torch.strided or tensor.is_meta:
        raise UnsupportedError("weights must be dense tensors that hold their data")
    with _disable_current_modes():  # A back end is called while PyTorch is still tracing.
        copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        flat, shape = copy.view(-1), (*tensor.shape, *[2] * tensor.is_complex())
        return Constant(flat.view(torch.uint8).numpy().view(dtype).reshape(shape))


def axis_of(x: Expr, dim: int) -> int:
    """The axis that `dim` names. In PyTorch a tensor of rank 0 has an axis 0 too."""
    return normalize_axis(dim, max(x.rank, 1))


def at_least_1d(x: Expr) -> Expr:
    return in_shape(x, x.shape or [1])
