"""Quantised models, in QDQ form and in operator form."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes, sizes
from relayvm.errors import ParseError, TypeCheckError
from relayvm.frontend.onnx.converters.elementwise import saturating_cast
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.onnx.windows import Filtering
from relayvm.frontend.operands import as_scalar, constant
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.windows import biased, spatial_rank
from relayvm.ir.expr import Expr
from relayvm.ir.folding import fold
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import normalize_axis, replaced, require_rank
from relayvm.ops.helpers import cast_to, checked_shape, in_dtype, widened
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.qnn.conversions import WHOLE, dequantize, is_single, per_channel, quantize
from relayvm.ops.qnn.products import centred_convolution, centred_matmul
from relayvm.ops.shape import expand_dims, squeeze
from relayvm.sizes import Size


def single(values: Expr, what: str) -> Expr:
    """A scale or zero point that must be one for the whole tensor."""
    return as_scalar(checked_shape(values, [1] * values.rank, what))


def _one_or_each(values: Expr, shape: Sequence[Size], what: str) -> Expr:
    """`values`, checked to have this shape, or size 1 on the axes where they are shared."""
    require_rank(values, len(shape), what)
    pairs = zip(values.shape, shape, strict=True)
    fitting = [sizes.select(sizes.equal(given, 1), 1, size) for given, size in pairs]
    return checked_shape(values, fitting, what)


def _fitted(values: Expr, what: str, x: Expr, axis: int, block_size: int) -> Expr:
    """A scale or zero point, checked to be for the tensor, for an axis or for blocks on one."""
    if block_size < 0:
        raise ParseError(f"block_size cannot be {block_size}")
    if values.rank == 0 or (is_single(values) and not block_size):
        return values
    axis = normalize_axis(axis, x.rank)
    if not block_size:
        return _one_or_each(values, [x.shape[axis]], what)
    count = sizes.ceil_divide(x.shape[axis], block_size)
    return checked_shape(values, replaced(x.shape, axis, count), f"the blocks' {what}")


def _zero_of(codes: Expr, zero: Expr | None) -> Expr:
    if zero is not None and zero.dtype != codes.dtype:
        raise TypeCheckError(f"{codes.dtype} codes cannot have a zero point of {zero.dtype}")
    return constant(0, "int32") if zero is None else zero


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
    scale = _fitted(scale, "scales", x, axis, block_size)
    zero = _fitted(_zero_of(x, zero_point), "zero points", x, axis, block_size)
    result = dequantize(x, scale, zero, axis, block_size=block_size)
    return in_dtype(result, dtype if dtype in dtypes.FLOATS else "float32")


def dequantized(x: Expr, scale: Expr, zero: Expr | None) -> Expr:
    """The values of a tensor that has one scale."""
    zero = None if zero is None else single(zero, "a zero point")
    return dequantize_linear(x, single(scale, "a scale"), zero)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Expr) -> list[Expr]:
    low = elementwise.minimum(reduction.min_(x), 0)
    high = elementwise.maximum(reduction.max_(x), 0)
    scale = elementwise.where(elementwise.equal(high, low), 1, (high - low) / 255)
    zero = elementwise.round_even(-low / scale).astype("uint8")
    return [quantize_linear(x, scale, zero), scale, zero]


def _per_row(values: Expr, a: Expr, what: str) -> Expr:
    """A scale or zero point of a left operand, shaped to broadcast over a product."""
    if is_single(values) or a.rank == 1:
        return single(values, what)
    if values.rank == 1:
        return expand_dims(_one_or_each(values, [a.shape[-2]], what), 1)
    return _one_or_each(values, (*a.shape[-values.rank : -1], 1), what)


def _per_column(values: Expr, b: Expr, what: str) -> Expr:
    """The same for a right operand."""
    if is_single(values) or b.rank == 1:
        return single(values, what)
    return _one_or_each(values, replaced(b.shape, b.rank - 2, 1)[-values.rank :], what)


def product_scale(a: Expr, a_scale: Expr, b: Expr, b_scale: Expr) -> Expr:
    """What one step of `mat_mul_integer(a, b)` stands for."""
    rows = widened(_per_row(a_scale, a, "the left scales"))
    return rows * widened(_per_column(b_scale, b, "the right scales"))


@converts("MatMulInteger")
def mat_mul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    if a.rank == 1:
        return squeeze(mat_mul_integer(expand_dims(a, 0), b, a_zero, b_zero), [-min(b.rank, 2)])
    if b.rank == 1:
        return squeeze(mat_mul_integer(a, expand_dims(b, 1), a_zero, b_zero), [-1])
    a_zero = _per_row(_zero_of(a, a_zero), a, "the left zero points")
    b_zero = _per_column(_zero_of(b, b_zero), b, "the right zero points")
    return centred_matmul(a, fold(a_zero) or a_zero, b, fold(b_zero) or b_zero)


def requantized(total: Expr, scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    """Sums that count steps of `scale`, as the codes of a result."""
    factor = scale / widened(single(y_scale, "the result's scale"))
    steps = in_dtype(total, "float32") * factor
    return quantize_linear(steps, constant(1, "float32"), single(y_zero, "the result's zero point"))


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
        a_zero = _per_row(a_zero, a, "the left zero points").astype("float32")
        b_zero = _per_column(b_zero, b, "the right zero points").astype("float32")
        total = product(a.astype("float32") - a_zero, b.astype("float32") - b_zero)
    return requantized(total, product_scale(a, a_scale, b, b_scale), y_scale, y_zero)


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
    x_zero = _fitted(_zero_of(x, x_zero), "the input's zero points", x, 1, 0)
    weight_zero = _fitted(_zero_of(weight, weight_zero), "the weight's zero points", weight, 0, 0)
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
    weight_scale = _fitted(weight_scale, "the weight's scales", weight, 0, 0)
    scale = widened(single(x_scale, "the input's scale")) * widened(
        per_channel(weight_scale, total, 1)
    )
    return requantized(total, scale, y_scale, y_zero)
