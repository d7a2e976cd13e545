"""Quantised models, in QDQ form and in operator form."""

from __future__ import annotations

from collections.abc import Callable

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
from relayvm.ops import elementwise, qnn, reduction
from relayvm.ops.core import normalize_axis, replaced
from relayvm.ops.helpers import cast_to, checked_shape, in_dtype, in_shape, widened
from relayvm.ops.nn import matmul
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import expand_dims, squeeze


def _with_parameters(
    rule: Callable[[Expr, Expr, Expr], Expr],
    x: Expr,
    scale: Expr,
    zero: Expr,
    axis: int,
    block_size: int,
) -> Expr:
    """`rule(x, scale, zero)`, with parameters for the tensor, for an axis or for blocks on one."""
    if not block_size:
        return rule(x, *(qnn.per_channel(p, x, axis) for p in (scale, zero)))
    if block_size < 0:
        raise ParseError(f"block_size cannot be {block_size}")
    axis = normalize_axis(axis, x.rank)
    count = sizes.ceil_divide(x.shape[axis], block_size)
    spare = count * block_size - x.shape[axis]

    def per_block(values: Expr) -> Expr:
        if values.rank == 0:
            return values
        shape = replaced(x.shape, axis, count)
        return expand_dims(checked_shape(values, shape, "the blocks' parameters"), axis + 1)

    whole = padded(x, replaced([(0, 0)] * x.rank, axis, (0, spare)))
    blocks = in_shape(whole, replaced(x.shape, axis, count, block_size))
    result = in_shape(rule(blocks, per_block(scale), per_block(zero)), whole.shape)
    return padded(result, replaced([(0, 0)] * x.rank, axis, (0, -spare)))


def _is_integer(dtype: str) -> bool:
    return dtype in (*dtypes.INTEGERS, *dtypes.NARROW_INTEGERS)


def _quantized(steps: Expr, zero: Expr, saturate: bool = True) -> Expr:
    """A real number of steps from `zero`, as a value of its dtype."""
    steps = widened(steps)
    if _is_integer(zero.dtype):
        steps = elementwise.round_even(steps)
        if zero.dtype in dtypes.NARROW:
            return elementwise.clip(
                steps + zero.astype(steps.dtype), *dtypes.limits(zero.dtype)
            ).astype(zero.dtype)
    shifted = steps + zero.astype(steps.dtype)
    return saturating_cast(shifted, zero.dtype) if saturate else shifted.astype(zero.dtype)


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

    def rule(x: Expr, scale: Expr, zero: Expr) -> Expr:
        return _quantized(x / scale, zero, saturate)

    return _with_parameters(
        rule, in_dtype(x, dtype), in_dtype(scale, dtype), zero_point, axis, block_size
    )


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
    def rule(x: Expr, scale: Expr, zero: Expr) -> Expr:
        steps = x.astype("float32")
        if zero_point is not None and not qnn.is_zero(zero_point):
            steps = steps - zero.astype("float32")
        return steps * in_dtype(scale, "float32")

    zero = constant(0, "float32") if zero_point is None else zero_point
    result = _with_parameters(rule, x, scale, zero, axis, block_size)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return cast_to(result, dtype if dtype in dtypes.FLOATS else "float32")


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Expr) -> list[Expr]:
    low = elementwise.minimum(reduction.min_(x), 0)
    high = elementwise.maximum(reduction.max_(x), 0)
    scale = elementwise.where(elementwise.equal(high, low), 1, (high - low) / 255)
    zero = elementwise.round_even(-low / scale).astype("uint8")
    return [_quantized(x / scale, zero), scale, zero]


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
    multiply = matmul.matmul if b.rank == 2 else matmul.broadcast_matmul
    none = constant(0, "int32")
    return qnn.with_zero_points(
        multiply(a, b, out_dtype="int32"),
        a,
        none if a_zero is None or qnn.is_zero(a_zero) else _per_row(a_zero),
        reduction.sum_(b.astype("int32"), -2, keepdims=b.rank > 2),
        none if b_zero is None else b_zero,
    )


def _requantized(total: Expr, a_scale: Expr, b_scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    factor = widened(a_scale) * widened(b_scale) / widened(as_scalar(y_scale))
    return _quantized(in_dtype(total, "float32") * factor, as_scalar(y_zero))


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
    if _is_integer(a.dtype) and _is_integer(b.dtype):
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
    return CONVOLUTIONS[spatial_rank(x)](
        x if x_zero is None else qnn.centred(x, x_zero, 1),
        weight if weight_zero is None else qnn.centred(weight, weight_zero, 0),
        groups=how.group,
        kernel_size=how.kernel_shape,
        out_dtype="int32",
        **steps,
    )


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
        total, as_scalar(x_scale), qnn.per_channel(weight_scale, total, 1), y_scale, y_zero
    )
