"""Exact products of quantised tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.core import Array, case, composite
from relayvm.ops.nn import convolution, matmul, weights
from relayvm.ops.nn.composing import in_dtype, in_shape, size_value
from relayvm.ops.nn.windows import PerAxis
from relayvm.ops.qnn.conversion import per_channel, per_channel_reference
from relayvm.ops.reduction import sum_
from relayvm.sizes import Size


def is_zero(values: Expr) -> bool:
    """Whether an integer tensor is known to hold only zeros."""
    if isinstance(values, Constant):
        return not values.data.any()
    known = values.tensor_type.values
    return known is not None and all(value == 0 for value in known)


def with_zero_points(product: Expr, a: Expr, a_zero: Expr, b_sums: Expr, b_zero: Expr) -> Expr:
    """`(a - a_zero) @ (b - b_zero)`, given `a @ b` and the sums of the columns of `b`.

    The product itself thus stays one of narrow integers. The zero points broadcast to it.
    """
    dtype = product.dtype
    if not is_zero(a_zero):
        depth = size_value(a.shape[-1], dtype)
        centred_sums = b_sums if is_zero(b_zero) else b_sums - depth * in_dtype(b_zero, dtype)
        product = product - in_dtype(a_zero, dtype) * centred_sums
    if not is_zero(b_zero):
        product = product - sum_(a.astype(dtype), -1, keepdims=True) * in_dtype(b_zero, dtype)
    return product


def centred(data: Expr, zero_point: Expr, axis: int) -> Expr:
    """`data - zero_point`, in a dtype that holds it. Padding the result with 0 is then right."""
    if data.dtype not in dtypes.INTEGERS:
        raise TypeCheckError(f"needs quantised operands, but got {data.dtype}")
    if is_zero(zero_point):
        return data
    wide = "int16" if dtypes.itemsize(data.dtype) == 1 else "int32"
    return in_dtype(data, wide) - in_dtype(per_channel(zero_point, data, axis), wide)


def _centred_reference(data: Array, zero_point: Array, axis: int) -> Any:
    return data.astype("int64") - per_channel_reference(zero_point, data, axis)


@composite(
    "qnn.dense",
    reference=lambda data, weight, data_zero, weight_zero, *scales, **attrs: (
        _centred_reference(data, data_zero, -1) @ _centred_reference(weight, weight_zero, 0).T
    ),
    samples=[
        case("u8[n, k] in 0..256", "i8[5, k] in -128..128", "i32[]", "i32[5]", "f32[]", "f32[5]"),
        case("i8[2, n, 9]", "i8[3, 9]", np.int32(3), np.int32(0), "f32[]", "f32[]", units=3),
    ],
    weight_shapes=weights.matrix,
)
def dense(
    block: BlockBuilder,
    /,
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    *,
    units: Size | None = None,
    out_dtype: str = "int32",
) -> Expr:
    """`nn.dense` of the operands less their zero points. Its scale is the product of theirs."""
    product = matmul.dense(data, weight, units, out_dtype)
    sums = sum_(weight.astype(product.dtype), 1)
    zero = per_channel(kernel_zero_point, product, -1)
    return with_zero_points(product, data, in_shape(input_zero_point, ()), sums, zero)


def _conv2d_reference(data: Array, weight: Array, *parameters: Array, **attrs: Any) -> Any:
    data = _centred_reference(data, parameters[0], attrs["data_layout"].index("C"))
    weight = _centred_reference(weight, parameters[1], attrs["kernel_layout"].index("O"))
    return convolution.conv2d.reference(data, weight, **attrs)


@composite(
    "qnn.conv2d",
    reference=_conv2d_reference,
    samples=[
        case(
            "u8[1, 2, h, 5] in 0..256",
            "i8[3, 2, 3, 2]",
            "i32[] in 100..150",
            "i32[3]",
            "f32[]",
            "f32[3]",
            padding=1,
        ),
        case(
            "i8[n, 4, 4, 4]",
            "i8[2, 2, 2, 6]",
            "i32[]",
            np.int32(0),
            "f32[]",
            "f32[]",
            groups=2,
            data_layout="NHWC",
            kernel_layout="HWIO",
        ),
    ],
    weight_shapes=weights.filters,
)
def conv2d(
    block: BlockBuilder,
    /,
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    *,
    strides: PerAxis = (1, 1),
    padding: PerAxis = (0, 0),
    dilation: PerAxis = (1, 1),
    groups: int = 1,
    channels: Size | None = None,
    kernel_size: PerAxis | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "int32",
) -> Expr:
    """`nn.conv2d` of the operands less their zero points. Its scale is the product of theirs.

    A zero point must be a value of its operand's dtype.
    """
    return convolution.conv2d(
        centred(data, input_zero_point, data_layout.find("C")),
        centred(weight, kernel_zero_point, kernel_layout.find("O")),
        strides=strides,
        padding=padding,
        dilation=dilation,
        groups=groups,
        channels=channels,
        kernel_size=kernel_size,
        data_layout=data_layout,
        kernel_layout=kernel_layout,
        out_layout=out_layout,
        out_dtype=out_dtype,
    )
