"""Operators from codes to codes. Most dequantise, compute as on floats, and quantise again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters import activations, pooling
from relayvm.frontend.onnx.converters import quantization as standard
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.converters.pooling import Pooling
from relayvm.frontend.onnx.converters.quantization import dequantized, single
from relayvm.frontend.onnx.converters.shape import concat
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.windows import Filtering
from relayvm.frontend.operands import constant, move_axis
from relayvm.frontend.recipes.windows import spatial_rank, window_sums
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import reduction
from relayvm.ops.nn.normalization import softmax

converts("QuantizeLinear", domain=DOMAIN)(standard.quantize_linear)
converts("DequantizeLinear", domain=DOMAIN)(standard.dequantize_linear)
converts("QLinearMatMul", domain=DOMAIN)(standard.q_linear_mat_mul)  # Written for float8.


def _quantized(y: Expr, scale: Expr, zero: Expr | None, like: Expr) -> Expr:
    """The codes of a result. Without a zero point they have the dtype of `like`."""
    zero = constant(0, like.dtype) if zero is None else single(zero, "the result's zero point")
    return standard.quantize_linear(y, single(scale, "the result's scale"), zero)


def _on_images(function: Callable[[Expr], Expr], x: Expr, channels_last: bool) -> Expr:
    """A function of channel-first images, applied in either layout."""
    return move_axis(function(move_axis(x, -1, 1)), 1, -1) if channels_last else function(x)


def _binary(op_type: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @converts(op_type, domain=DOMAIN)
    def convert(
        a: Expr,
        a_scale: Expr,
        a_zero: Expr | None,
        b: Expr,
        b_scale: Expr,
        b_zero: Expr | None,
        y_scale: Expr,
        y_zero: Expr | None = None,
    ) -> Expr:
        y = operator(dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
        return _quantized(y, y_scale, y_zero, a)


_binary("QLinearAdd", ops.add)
_binary("QLinearMul", ops.multiply)


@converts("QLinearWhere", domain=DOMAIN)
def q_linear_where(
    condition: Expr,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    y = ops.where(condition, dequantized(a, a_scale, a_zero), dequantized(b, b_scale, b_zero))
    return _quantized(y, y_scale, y_zero, a)


@converts("QLinearConcat", domain=DOMAIN)
def q_linear_concat(y_scale: Expr, y_zero: Expr, *inputs: Expr, axis: int) -> Expr:
    if not inputs or len(inputs) % 3:
        raise ParseError("each part needs its codes, a scale and a zero point")
    parts = [dequantized(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return _quantized(concat(*parts, axis=axis), y_scale, y_zero, y_zero)


@converts("QLinearLeakyRelu", domain=DOMAIN)
def q_linear_leaky_relu(
    x: Expr,
    scale: Expr,
    zero: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
    *,
    alpha: float = 0.01,
) -> Expr:
    y = activations.leaky_relu(dequantized(x, scale, zero), alpha=alpha)
    return _quantized(y, y_scale, y_zero, x)


@converts("QLinearSigmoid", domain=DOMAIN)
def q_linear_sigmoid(
    x: Expr, scale: Expr, zero: Expr | None, y_scale: Expr, y_zero: Expr | None = None
) -> Expr:
    return _quantized(ops.sigmoid(dequantized(x, scale, zero)), y_scale, y_zero, x)


@converts("QLinearSoftmax", domain=DOMAIN)
def q_linear_softmax(
    x: Expr,
    scale: Expr,
    zero: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Expr:
    values = dequantized(x, scale, zero)
    y = softmax(values, axis) if opset >= 13 else activations.as_one_axis(softmax, values, axis)
    # ONNX Runtime divides a probability of 1 into a whole number of steps.
    return _quantized(y, 1 / ops.floor(1 / y_scale), y_zero, x)


@converts("QLinearReduceMean", domain=DOMAIN)
def q_linear_reduce_mean(
    x: Expr,
    scale: Expr,
    zero: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
    *,
    axes: Sequence[int] = (),
    keepdims: bool = True,
) -> Expr:
    y = reduction.mean(dequantized(x, scale, zero), axes or None, bool(keepdims))
    return _quantized(y, y_scale, y_zero, x)


@converts("QLinearGlobalAveragePool", domain=DOMAIN)
def q_linear_global_average_pool(
    x: Expr, scale: Expr, zero: Expr, y_scale: Expr, y_zero: Expr, *, channels_last: bool = False
) -> Expr:
    def pool(x: Expr) -> Expr:
        y = pooling.global_average_pool(dequantized(x, scale, zero))
        return _quantized(y, y_scale, y_zero, x)

    return _on_images(pool, x, channels_last)


@converts("QLinearAveragePool", domain=DOMAIN)
def q_linear_average_pool(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    scale: Expr,
    zero: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
    *,
    how: Pooling,
    channels_last: bool = False,
    count_include_pad: bool = False,
) -> Expr:
    def pool(x: Expr) -> Expr:
        values = dequantized(x, scale, zero)
        if count_include_pad and how.rounds_up:  # Unlike AveragePool, it counts the overhang too.
            steps = how.stated_steps(spatial_rank(x))
            y = window_sums(values, how.kernel_shape, steps, True) / math.prod(how.kernel_shape)
        else:
            y = pooling.average_pool(
                block, node, values, how=how, count_include_pad=count_include_pad
            )
        return _quantized(y, y_scale, y_zero, x)

    return _on_images(pool, x, channels_last)


@converts("NhwcMaxPool", domain=DOMAIN)
def nhwc_max_pool(block: Builder, /, x: Expr, *, how: Pooling) -> Expr:
    return _on_images(lambda x: pooling.max_pool(block, x, how=how)[0], x, channels_last=True)


@converts("QLinearConv", domain=DOMAIN)
def q_linear_conv(
    x: Expr,
    scale: Expr,
    zero: Expr,
    weight: Expr,
    weight_scale: Expr,
    weight_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    *,
    how: Filtering,
    channels_last: bool = False,
) -> Expr:
    rest = scale, zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias
    return _on_images(lambda x: standard.q_linear_conv(x, *rest, how=how), x, channels_last)
