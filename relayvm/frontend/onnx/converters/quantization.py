"""Quantised models, in QDQ form and in operator form."""

from __future__ import annotations

from relayvm import dtypes, sizes
from relayvm.errors import ParseError
from relayvm.frontend.onnx.converters.elementwise import saturating_cast
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.onnx.windows import Filtering
from relayvm.frontend.operands import as_scalar, constant
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.windows import biased, spatial_rank
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import normalize_axis, replaced
from relayvm.ops.helpers import cast_to, checked_shape, in_dtype, widened
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.qnn.conversions import WHOLE, dequantize, is_single, per_channel, quantize
from relayvm.ops.qnn.products import centred_convolution, centred_matmul, is_zero
from relayvm.ops.shape import expand_dims, squeeze


def _fitted(values: Expr, what: str, x: Expr, axis: int, block_size: int) -> Expr:
    """A scale or zero point, checked to be for the tensor, for an axis or for blocks on one."""
    if block_size < 0:
        raise ParseError(f"block_size cannot be {block_size}")
    if values.rank == 0 or (is_single(values) and not block_size):
        return values
    axis = normalize_axis(axis, x.rank)
    if not block_size:
        return values if values.rank == 1 else checked_shape(values, [x.shape[axis]], what)
    count = sizes.ceil_divide(x.shape[axis], block_size)
    return checked_shape(values, replaced(x.shape, axis, count), f"the blocks' {what}")


@converts("QuantizeLinear")
def quantize_linear(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Expr:
    if zero_point is None:
        zero_point = constant(0, dtype_of(output_dtype) if output_dtype else "uint8")
    elif output_dtype and dtype_of(output_dtype) != zero_point.dtype:
        raise ParseError(f"output_dtype must be the zero point's, which is {zero_point.dtype}")
    dtype = dtype_of(precision) if precision else scale.dtype
    dtype = dtype if dtype in dtypes.FLOATS else "float32"
    scale = _fitted(in_dtype(scale, dtype), "scales", x, axis, block_size)
    x, zero = in_dtype(x, dtype), _fitted(zero_point, "zero points", x, axis, block_size)
    if zero.dtype in WHOLE:
        return quantize(x, scale, zero, axis, zero.dtype, block_size, "TOEVEN")

    def spread(values: Expr) -> Expr:
        return dequantize(
            elementwise.ones_like(x), values, constant(0, "int32"), axis, block_size=block_size
        )

    shifted = cast_to(widened(x), "float32") / spread(scale) + spread(zero.astype("float32"))
    return saturating_cast(shifted, zero.dtype) if saturate else shifted.astype(zero.dtype)


@converts("DequantizeLinear")
def dequantize_linear(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = scale if scale.dtype in dtypes.HALVES else cast_to(scale, "float32")
    zero = constant(0, "int32") if zero_point is None else zero_point
    scale = _fitted(scale, "scales", x, axis, block_size)
    zero = _fitted(zero, "zero points", x, axis, block_size)
    result = dequantize(x, scale, zero, axis, block_size=block_size)
    return in_dtype(result, dtype if dtype in dtypes.FLOATS else "float32")


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Expr) -> list[Expr]:
    low = elementwise.minimum(reduction.min_(x), 0)
    high = elementwise.maximum(reduction.max_(x), 0)
    scale = elementwise.where(elementwise.equal(high, low), 1, (high - low) / 255)
    zero = elementwise.round_even(-low / scale).astype("uint8")
    return [quantize_linear(x, scale, zero), scale, zero]


def _per_row(values: Expr) -> Expr:
    """A scale or zero point of a left operand, shaped to broadcast over a product."""
    if values.rank > 1:
        return values
    return as_scalar(values) if values.shape in ((), (1,)) else expand_dims(values, 1)


@converts("MatMulInteger")
def mat_mul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    if a.rank == 1:
        return squeeze(mat_mul_integer(expand_dims(a, 0), b, a_zero, b_zero), [-min(b.rank, 2)])
    if b.rank == 1:
        return squeeze(mat_mul_integer(a, expand_dims(b, 1), a_zero, b_zero), [-1])
    none = constant(0, "int32")
    a_zero = none if a_zero is None or is_zero(a_zero) else _per_row(a_zero)
    return centred_matmul(a, a_zero, b, none if b_zero is None else b_zero)


def _requantized(total: Expr, a_scale: Expr, b_scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    factor = widened(a_scale) * widened(b_scale) / widened(as_scalar(y_scale))
    steps = in_dtype(total, "float32") * factor
    return quantize_linear(steps, constant(1, "float32"), as_scalar(y_zero))


@converts("QLinearMatMul")
def q_linear_mat_mul(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    if a.dtype in WHOLE and b.dtype in WHOLE:
        total = mat_mul_integer(a, b, a_zero, b_zero)
    else:
        left = a.astype("float32") - _per_row(a_zero).astype("float32")
        total = product(left, b.astype("float32") - b_zero.astype("float32"))
    return _requantized(
        total,
        _per_row(a_scale),
        as_scalar(b_scale) if b_scale.shape == (1,) else b_scale,
        y_scale,
        y_zero,
    )


@converts("ConvInteger")
def conv_integer(
    x: Expr,
    weight: Expr,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    *,
    how: Filtering,
) -> Expr:
    x, steps = how.over(x, how.kernel(weight))
    attrs = {"groups": how.group, "kernel_size": how.kernel_shape, "out_dtype": "int32", **steps}
    x_zero, weight_zero = (constant(0, "int32") if z is None else z for z in (x_zero, weight_zero))
    return centred_convolution(CONVOLUTIONS[spatial_rank(x)], x, x_zero, weight, weight_zero, attrs)


@converts("QLinearConv")
def q_linear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    weight: Expr,
    weight_scale: Expr,
    weight_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    *,
    how: Filtering,
) -> Expr:
    total = biased(conv_integer(x, weight, x_zero, weight_zero, how=how), bias)
    return _requantized(
        total, as_scalar(x_scale), per_channel(weight_scale, total, 1), y_scale, y_zero
    )
