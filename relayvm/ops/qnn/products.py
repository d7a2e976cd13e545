"""Exact products of quantised tensors.

The zero points are taken out of each sum by algebra, so that the sum itself stays one of bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Call, Constant, Expr, const
from relayvm.ir.folding import fold
from relayvm.ops.core.operator import Operator, Primitive, composite
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, replaced
from relayvm.ops.creation import ones
from relayvm.ops.elementwise import bitwise_xor, reinterpret
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape, size_value
from relayvm.ops.nn import convolution, matmul, weights
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.windows import spatial_letters
from relayvm.ops.qnn.conversions import is_single, per_channel, per_channel_reference
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import repeat, transpose
from relayvm.sizes import Size

BYTES = ("int8", "uint8")


def is_zero(values: Expr) -> bool:
    """Whether an integer tensor is known to hold only zeros."""
    if isinstance(values, Constant):
        return not values.data.any()
    known = values.tensor_type.values
    return known is not None and all(value == 0 for value in known)


def flip_sign(data: Expr) -> Expr:
    """int8 as the uint8 that is 128 more, or the reverse."""
    top_bit, other = (-128, "uint8") if data.dtype == "int8" else (128, "int8")
    return reinterpret(bitwise_xor(data, top_bit), other)


def _as_signed(weight: Expr, zero: Expr) -> tuple[Expr, Expr]:
    """Bytes as int8, which dot products take. Constants lose their zero point if they can."""
    if not (isinstance(weight, Constant) and isinstance(zero, Constant) and weight.dtype in BYTES):
        if weight.dtype != "uint8":
            return weight, zero
        wide = in_dtype(zero, "int32")
        lower = (fold(wide) or wide) - 128
        return flip_sign(weight), fold(lower) or lower
    if weight.dtype == "int8" and is_zero(zero):
        return weight, zero
    offset = zero.data.astype("int32")
    steps = weight.data - offset
    if steps.shape != weight.shape or not np.array_equal(steps, steps.astype("int8")):
        offset = np.asarray(128 * (weight.dtype == "uint8"), "int32")
        steps = weight.data - offset
    return Constant(np.asarray(steps, "int8"), weight.span), Constant(
        np.asarray(zero.data - offset)
    )


def _without_zero_points(
    product: Expr,
    data_sums: Expr,
    data_zero: Expr,
    weight_sums: Expr,
    weight_zero: Expr,
    depth: Size,
) -> Expr:
    """The sums of `(data - data_zero) * (weight - weight_zero)`, from those of their parts."""
    dtype, terms = product.dtype, []
    if not is_zero(weight_zero):
        terms.append(data_sums * -in_dtype(weight_zero, dtype))
        weight_sums = weight_sums - size_value(depth, dtype) * in_dtype(weight_zero, dtype)
    if not is_zero(data_zero):
        terms.append(weight_sums * -in_dtype(data_zero, dtype))
    # The product comes last, so that the additions are its epilogue and not another sum's.
    return sum(terms[1:], terms[0]) + product if terms else product


def centred_matmul(a: Expr, a_zero: Expr, b: Expr, b_zero: Expr, out_dtype: str = "int32") -> Expr:
    """`(a - a_zero) @ (b - b_zero)`. A zero point broadcasts to its operand and to the result."""
    b, b_zero = _as_signed(b, b_zero)
    multiply: Callable[..., Expr] = matmul.matmul if b.rank == 2 else matmul.broadcast_matmul
    product = multiply(a, b, out_dtype=out_dtype)
    rows = sum_(a.astype(product.dtype), -1, keepdims=True)
    columns = sum_(b.astype(product.dtype), -2, keepdims=b.rank > 2)
    return _without_zero_points(product, rows, a_zero, columns, b_zero, a.shape[-1])


def centred_convolution(
    op: Primitive,
    data: Expr,
    data_zero: Expr,
    weight: Expr,
    weight_zero: Expr,
    attrs: Mapping[str, Any],
) -> Expr:
    """`op` on the operands less their zero points, which are single or one for each channel."""
    plain = op(data, weight, **attrs)
    assert isinstance(plain, Call)
    windows, attrs = convolution.windows_of(plain), plain.attrs
    layout, filter_axis = attrs.data_layout, attrs.kernel_layout.index("O")
    sides = {
        a: (w.before, w.after) for a, w in zip(spatial_letters(len(windows)), windows, strict=True)
    }
    is_padding = all(sizes.prove(side >= 0) for pair in sides.values() for side in pair)
    if not ({data.dtype, weight.dtype} <= set(BYTES) and is_single(data_zero) and is_padding):
        data = _centred(data, data_zero, layout.index("C"))
        return op(data, _centred(weight, weight_zero, filter_axis), **attrs)

    zero = per_channel(weight_zero, weight, filter_axis)
    weight, zero = _as_signed(weight, fold(zero) or zero)
    data_zero, unpadded = in_shape(data_zero, ()), {**attrs, "padding": 0}
    if any(pair != (0, 0) for pair in sides.values()):
        data = pad(data, in_dtype(data_zero, data.dtype), [sides.get(a, (0, 0)) for a in layout])
    if weight.shape[attrs.kernel_layout.index("I")] == 1 and not is_zero(zero):
        # With one input to a filter, the windows' sums would cost as much as the products.
        weight, zero = weight.astype("int16") - in_dtype(zero, "int16"), const(0)
    product = op(data, weight, **unpadded)
    channel_axis = (attrs.out_layout or layout).index("C")

    def by_filter(values: Expr) -> Expr:
        return per_channel(in_shape(values, [sizes.product(values.shape)]), product, channel_axis)

    filters, depth = weight.shape[filter_axis], sizes.product(replaced(weight.shape, filter_axis))
    counter = ones(replaced(weight.shape, filter_axis, attrs.groups), "int8")
    window_sums = op(data, counter, **{**unpadded, "channels": None})
    if attrs.groups != 1 and filters != attrs.groups:
        window_sums = repeat(window_sums, filters // attrs.groups, channel_axis)
    filter_sums = by_filter(sum_(weight.astype(product.dtype), filter_axis, exclude=True))
    zero = zero if zero.rank == 0 or is_zero(zero) else by_filter(zero)
    return _without_zero_points(product, window_sums, data_zero, filter_sums, zero, depth)


def _centred(data: Expr, zero_point: Expr, axis: int) -> Expr:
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
    matrix, zero = transpose(weight), per_channel(kernel_zero_point, product, -1)
    matrix, zero = fold(matrix) or matrix, fold(zero) or zero
    result = centred_matmul(data, in_shape(input_zero_point, ()), matrix, zero, out_dtype)
    return result if units is None else checked_shape(result, (*data.shape[:-1], units), "a result")


def _convolution_reference(
    op: Operator, data: Array, weight: Array, *parameters: Array, **attrs: Any
) -> Any:
    data = _centred_reference(data, parameters[0], attrs["data_layout"].index("C"))
    weight = _centred_reference(weight, parameters[1], attrs["kernel_layout"].index("O"))
    return op.reference(data, weight, **attrs)


@composite(
    "qnn.conv2d",
    reference=partial(_convolution_reference, convolution.conv2d),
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
    attrs["out_dtype"] = out_dtype
    operands = data, input_zero_point, weight, kernel_zero_point
    return centred_convolution(convolution.conv2d, *operands, attrs)


@composite(
    "qnn.batch_matmul",
    reference=lambda x, y, x_zero, y_zero, *scales, out_dtype: (
        _centred_reference(x, x_zero, -1) @ _centred_reference(y, y_zero, 1).swapaxes(1, 2)
    ),
    samples=[case("u8[2, n, k] in 0..256", "i8[2, 5, k]", "i32[]", "i32[]", "f32[]", "f32[]")],
)
def batch_matmul(
    x: Expr,
    y: Expr,
    x_zero_point: Expr,
    y_zero_point: Expr,
    x_scale: Expr,
    y_scale: Expr,
    *,
    out_dtype: str = "int32",
) -> Expr:
    """`nn.batch_matmul` of the operands less their zero points. Its scale is that of both."""
    matmul.batch_matmul(x, y, out_dtype)  # For its checks of ranks and sizes.
    zeros = in_shape(x_zero_point, ()), in_shape(y_zero_point, ())
    return centred_matmul(x, zeros[0], matmul.swapped(y), zeros[1], out_dtype)


@composite(
    "qnn.conv2d_transpose",
    reference=partial(_convolution_reference, convolution.conv2d_transpose),
    samples=[
        case(
            *("u8[1, 2, h, 3] in 0..256", "i8[2, 3, 3, 2]"),
            *("i32[] in 100..150", "i32[3]", "f32[]", "f32[3]"),
            strides=2,
        )
    ],
    weight_shapes=weights.filters,
    like=convolution.conv2d_transpose,
)
def conv2d_transpose(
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
    """`nn.conv2d_transpose` of the operands less their zero points. Its scale is that of both."""
    data = _centred(data, input_zero_point, attrs["data_layout"].index("C"))
    weight = _centred(weight, kernel_zero_point, attrs["kernel_layout"].index("O"))
    return convolution.conv2d_transpose(data, weight, out_dtype=out_dtype, **attrs)
