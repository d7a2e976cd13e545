"""Conversions and exact products of quantised tensors.

An integer `q` stands for `scale * (q - zero_point)`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.core.operator import composite
from relayvm.ops.core.requirements import require_choice
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, normalize_axis, require_rank
from relayvm.ops.elementwise import floor, round_
from relayvm.ops.helpers import in_dtype, in_shape, on_axis_reference, size_value, widened
from relayvm.ops.nn import convolution, matmul, weights
from relayvm.ops.reduction import sum_
from relayvm.sizes import Size


def per_channel(values: Expr, data: Expr, axis: int) -> Expr:
    """One value for all of `data`, or one for each position on an axis, shaped to broadcast."""
    if all(size == 1 for size in values.shape):
        return in_shape(values, ())
    require_rank(values, 1, "a scale or zero point")
    later_axes = data.rank - normalize_axis(axis, data.rank) - 1
    return in_shape(values, (*values.shape, *[1] * later_axes))


def per_channel_reference(values: Array, data: Array, axis: int) -> Array:
    return values.reshape(()) if values.size == 1 else on_axis_reference(values, data, axis)


def _require_floats(*reals: Expr) -> None:
    if found := [each.dtype for each in reals if each.dtype not in dtypes.FLOATS]:
        raise TypeCheckError(f"needs floats for scales and real values, but got {found[0]}")


def _saturated(whole: Expr, dtype: str) -> Expr:
    if dtype not in dtypes.INTEGERS:
        raise TypeCheckError(f"needs an integer out_dtype, but got {dtype}")
    return whole.astype(dtype)


def _saturated_reference(whole: Array, dtype: str) -> Any:
    return np.clip(np.nan_to_num(whole.astype(float)), *dtypes.limits(dtype))


def _quantize_reference(data: Array, scale: Array, zero: Array, axis: int, out_dtype: str) -> Any:
    scale, zero = (per_channel_reference(x, data, axis) for x in (scale, zero))
    real = np.promote_types(data.dtype, np.float32)
    steps = round_.reference(data.astype(real) / scale.astype(real))
    return _saturated_reference(steps + zero, out_dtype)


@composite(
    "qnn.quantize",
    reference=_quantize_reference,
    samples=[
        case("f32[n, 9]", "f32[] in 0.01..0.02", "i32[]"),
        case("f32[3, n]", "f32[3] in 0.01..0.1", "i32[3] in 100..140", axis=0, out_dtype="uint8"),
    ],
)
def quantize(
    data: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int = -1,
    out_dtype: str = "int8",
) -> Expr:
    """`round(data / scale) + zero_point`, saturated."""
    _require_floats(data, output_scale)
    data = widened(data)
    scale, zero = (
        in_dtype(per_channel(x, data, axis), data.dtype) for x in (output_scale, output_zero_point)
    )
    return _saturated(round_(data / scale) + zero, out_dtype)


def _less_zero_point(data: Expr, zero_point: Expr, axis: int) -> Expr:
    wide = "int64" if dtypes.itemsize(data.dtype) > 2 else "int32"
    return in_dtype(data, wide) - in_dtype(per_channel(zero_point, data, axis), wide)


def _real_reference(data: Array, scale: Array, zero: Array, axis: int) -> Any:
    scale, zero = (per_channel_reference(x, data, axis) for x in (scale, zero))
    return (data.astype(float) - zero) * scale


@composite(
    "qnn.dequantize",
    reference=lambda data, scale, zero, axis, out_dtype: _real_reference(data, scale, zero, axis),
    samples=[
        case("u8[n, 9]", "f32[]", "i32[]"),
        case("i32[3, n]", "f32[3]", "i32[1]", axis=0, out_dtype="float16"),
    ],
)
def dequantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    *,
    axis: int = -1,
    out_dtype: str = "float32",
) -> Expr:
    """`(data - zero_point) * scale`."""
    _require_floats(input_scale)
    scale = widened(per_channel(input_scale, data, axis))
    steps = _less_zero_point(data, input_zero_point, axis).astype(scale.dtype)
    return in_dtype(steps * scale, out_dtype)


def _requantize_reference(data: Array, *parameters: Array, **attrs: Any) -> Any:
    real = _real_reference(data, parameters[0], parameters[1], attrs["axis"])
    scale, zero = (per_channel_reference(x, data, attrs["axis"]) for x in parameters[2:])
    steps = real / scale
    rounded = round_.reference(steps) if attrs["rounding"] == "TONEAREST" else np.floor(steps + 0.5)
    return _saturated_reference(rounded + zero, attrs["out_dtype"])


@composite(
    "qnn.requantize",
    reference=_requantize_reference,
    samples=[
        case("i32[n, 3] in -999..999", "f32[3] in 0..1", "i32[]", "f32[] in 2..3", "i32[]"),
        *(
            case("i8[n]", np.float32(1), np.int32(0), np.float32(2), np.int32(1), rounding=rounding)
            for rounding in ("UPWARD", "TONEAREST")
        ),
    ],
)
def requantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int = -1,
    rounding: str = "None",
    compute_dtype: str = "None",
    out_dtype: str = "int8",
) -> Expr:
    """The same real values under another scale and zero point.

    Halves round up, or with "TONEAREST" away from zero. The arithmetic is in float64 unless
    `compute_dtype` is "float32".
    """
    _require_floats(input_scale, output_scale)
    require_choice(rounding, ("None", "UPWARD", "TONEAREST"), "rounding")
    require_choice(compute_dtype, ("None", "int64", "float32", "float64"), "compute_dtype")
    dtype = "float32" if compute_dtype == "float32" else "float64"
    old, new, zero = (
        in_dtype(per_channel(x, data, axis), dtype)
        for x in (input_scale, output_scale, output_zero_point)
    )
    exact = _less_zero_point(data, input_zero_point, axis).astype(dtype) * (old / new)
    whole = round_(exact) if rounding == "TONEAREST" else floor(exact + 0.5)
    return _saturated(whole + zero, out_dtype)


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
            *("u8[1, 2, h, 5] in 0..256", "i8[3, 2, 3, 2]"),
            *("i32[] in 100..150", "i32[3]", "f32[]", "f32[3]"),
            padding=1,
        ),
        case(
            *("i8[n, 4, 4, 4]", "i8[2, 2, 2, 6]"),
            *("i32[]", np.int32(0), "f32[]", "f32[]"),
            groups=2,
            **convolution.CHANNELS_LAST,
        ),
    ],
    weight_shapes=weights.filters,
    like=convolution.conv2d,
)
def conv2d(
    data: Expr,
    weight: Expr,
    input_zero_point: Expr,
    kernel_zero_point: Expr,
    input_scale: Expr,
    kernel_scale: Expr,
    *,
    out_dtype: str = "int32",
    **attrs: Any,
) -> Expr:
    """`nn.conv2d` of the operands less their zero points. Its scale is the product of theirs.

    A zero point must be a value of its operand's dtype.
    """
    data = centred(data, input_zero_point, attrs["data_layout"].find("C"))
    weight = centred(weight, kernel_zero_point, attrs["kernel_layout"].find("O"))
    return convolution.conv2d(data, weight, out_dtype=out_dtype, **attrs)
