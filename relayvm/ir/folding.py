"""Evaluating a call while compiling, when all of its operands are constants."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from relayvm import dtypes
from relayvm.errors import ExecutionError
from relayvm.ir import halves
from relayvm.ir.blocks import flatten
from relayvm.ir.expr import Call, Constant, DeferredConstant, Expr, Tuple
from relayvm.ir.op import Op
from relayvm.ir.types import TensorType, walk_type

# A result may have this many elements more than eight times its operands'. Anything larger, such as
# a broadcast, is cheaper to compute in the kernel that uses it than to store.
_MAX_GROWTH = 4096
_DECODERS = {"qnn.dequantize", "vm.unbundle", "vm.unpack_panels", "vm.winograd_filters"}
_DECODERS |= {"vm.paired_panels", "vm.rounded_panels"}


def is_large(tensor: Expr) -> bool:
    return _count(tensor) > _MAX_GROWTH


def decodes(value: Expr) -> TypeGuard[Call]:
    """Whether it dequantises or unpacks, or makes a large tensor's elements wider."""
    if not (isinstance(value, Call) and isinstance(value.op, Op)):
        return False
    if value.op.name in ("cast", "implicit_cast"):
        return dtypes.bits(value.dtype) > dtypes.bits(value.args[0].dtype) and is_large(value)
    return value.op.name in _DECODERS


def fold(value: Expr) -> Expr | None:
    """The constant, or tuple of constants, that an operator call on atoms stands for.

    Weights are not decoded: they stay narrow, and passes can see how they are quantised.
    """
    return None if decodes(value) else evaluate(value)


def evaluate(value: Expr) -> Expr | None:
    """Like `fold`, for weights too."""
    if not (isinstance(value, Call) and isinstance(value.op, Op) and value.op.is_pure):
        return None
    type_ = value.checked_type
    if isinstance(type_, TensorType) and type_.values is not None:
        if not all(isinstance(element, int) for element in type_.values):
            return None
        data = np.array(type_.values, dtypes.to_numpy(type_.dtype))
        return Constant(data.reshape(type_.concrete_shape), value.span)

    operands = flatten(value.args)
    if value.attrs.symbols or not all(isinstance(operand, Constant) for operand in operands):
        return None
    if _count(value) > 8 * sum(map(_count, operands)) + _MAX_GROWTH and not decodes(value):
        return None
    if value.op.name == "vm.pack_panels" and is_large(value):
        pack = partial(value.op.evaluate, attrs=value.attrs)
        return DeferredConstant(
            value.tensor_type, lambda: pack(list(map(_data, operands))), value.span
        )
    arrays = [_data(arg) for arg in value.args]
    try:
        result = (halves.evaluate if halves.involves_halves(value) else halves.apply_node)(
            value, arrays
        )
    except ExecutionError:
        return None  # The run fails, if it ever gets here.
    fields = result if isinstance(result, tuple) else [result]
    stored = list(map(_stored, fields, halves.dtypes_in(type_)))
    if any(field is None for field in stored):
        return None
    constants = [Constant(field, value.span) for field in stored]
    return Tuple(constants) if isinstance(result, tuple) else constants[0]


def _stored(array: Any, dtype: str) -> Any:
    """`array` as `dtype`, or None if that rounds it. The compiler then folds it as float32."""
    if array.dtype.name == dtype:
        return array
    with np.errstate(all="ignore"):
        narrow = array.astype(dtypes.to_numpy(dtype))
    return narrow if np.array_equal(narrow.astype(array.dtype), array, equal_nan=True) else None


def _data(operand: Expr) -> object:
    return operand.data if isinstance(operand, Constant) else tuple(map(_data, operand.children()))


def _count(expr: Expr) -> int:
    tensors = [t for t in walk_type(expr.checked_type) if isinstance(t, TensorType)]
    return sum(math.prod(dim for dim in t.shape if isinstance(dim, int)) for t in tensors)
