"""What flows through a PyTorch graph, in our terms.

A tensor is an expression. A symbolic integer or truth value is a size, and a symbolic float is a
float64 expression of rank 0. Python's own numbers, strings, lists and None stay as they are.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import torch

from relayvm import dtypes
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.creation import from_sizes
from relayvm.ops.nn.composing import in_dtype
from relayvm.sizes import Size, Symbolic

# What ATen's schemas call a Scalar. Some of their Tensors arrive as one too.
Number: TypeAlias = Expr | Size | float


def dtype_of(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in ("bool", *dtypes.NUMBERS):
        raise UnsupportedError(f"tensors of type {name} are not supported")
    return name


def as_tensor(value: Number, dtype: str) -> Expr:
    """A tensor or a number, as a tensor of `dtype`. As in PyTorch, an integer wraps to fit."""
    if isinstance(value, Expr):
        return in_dtype(value, dtype)
    if isinstance(value, Symbolic):
        return in_dtype(from_sizes([value]), dtype)
    if isinstance(value, complex):
        raise UnsupportedError("complex numbers are not supported")
    with np.errstate(over="ignore", invalid="ignore"):
        return Constant(np.array(value).astype(dtypes.to_numpy(dtype)))


def as_constant(tensor: Any) -> Constant:
    """A copy, so that changing the tensor later cannot change the module."""
    dtype = dtypes.to_numpy(dtype_of(tensor.dtype))
    if tensor.layout != torch.strided or tensor.is_meta:
        raise UnsupportedError("weights must be dense tensors that hold their data")
    flat = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).view(-1)
    return Constant(flat.view(torch.uint8).numpy().view(dtype).reshape(tensor.shape))
