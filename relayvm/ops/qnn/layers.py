"""Activations and pooling of quantised tensors: the float operator between two conversions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Expr
from relayvm.ir.op import get_op
from relayvm.ops.core.operator import Composite, composite
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array
from relayvm.ops.elementwise import clip
from relayvm.ops.nn import layers, normalization, pooling
from relayvm.ops.nn.windows import PerAxis
from relayvm.ops.qnn.arithmetic import GRID
from relayvm.ops.qnn.conversions import dequantize, quantize

_DATA = "u8[n, 9] in 21..120"  # Above its zero point, so that it has a root and a logarithm.


def _between(real: Callable[..., Expr], x: Expr, *grids: Expr, **attrs: Any) -> Expr:
    return quantize(real(dequantize(x, *grids[:2]), **attrs), *grids[2:], out_dtype=x.dtype)


def _reference(real: Callable[..., Any]) -> Callable[..., Any]:
    def reference(x: Array, *grids: Array, **attrs: Any) -> Any:
        result = real(dequantize.evaluate([x, *grids[:2]], dequantize.defaults), **attrs)
        settings = Attrs({**quantize.defaults, "out_dtype": x.dtype.name})
        return quantize.evaluate([np.asarray(result, "float32"), *grids[2:]], settings)

    return reference


def _activation(name: str, real: Callable[[Expr], Expr], plain: Callable[..., Any]) -> Composite:
    def definition(
        x: Expr, scale: Expr, zero_point: Expr, output_scale: Expr, output_zero_point: Expr
    ) -> Expr:
        return _between(real, x, scale, zero_point, output_scale, output_zero_point)

    definition.__doc__ = f"The {name} of the real values, quantised in the dtype of `x`."
    samples = [case(_DATA, *GRID * 2)]
    return composite(f"qnn.{name}", reference=_reference(plain), samples=samples)(definition)


for _name in ("abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"):
    _real: Any = get_op(_name)
    _activation(_name, _real, _real.reference)

_activation(
    "hardswish", lambda x: x * clip(x + 3, 0, 6) / 6, lambda x: x * np.clip(x + 3, 0, 6) / 6
)


@composite(
    "qnn.leaky_relu",
    reference=_reference(layers.leaky_relu.reference),
    samples=[case("i8[n, 9] in -128..128", *GRID * 2, alpha=0.25)],
)
def leaky_relu(
    x: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    alpha: float,
) -> Expr:
    """`nn.leaky_relu` of the real values, quantised in the dtype of `x`."""
    grids = input_scale, input_zero_point, output_scale, output_zero_point
    return _between(layers.leaky_relu, x, *grids, alpha=alpha)


@composite(
    "qnn.softmax",
    reference=_reference(normalization.softmax.reference),
    samples=[case(_DATA, *GRID, np.float32(1 / 256), np.int32(0))],
)
def softmax(
    x: Expr,
    scale: Expr,
    zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int = -1,
) -> Expr:
    """`nn.softmax` of the real values, quantised in the dtype of `x`."""
    grids = scale, zero_point, output_scale, output_zero_point
    return _between(normalization.softmax, x, *grids, axis=axis)


@composite(
    "qnn.avg_pool2d",
    reference=_reference(pooling.AVG_POOLS[2].reference),
    samples=[case("i8[n, 5, w, 3]", *GRID * 2, pool_size=3, strides=2, padding=1, dilation=1)],
)
def avg_pool2d(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    pool_size: PerAxis,
    strides: PerAxis,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NHWC",
    out_layout: str = "",
) -> Expr:
    """`nn.avg_pool2d` of the real values, quantised in the dtype of `data`."""

    def pool(real: Expr) -> Expr:
        window = pool_size, strides, dilation, padding, layout, out_layout, ceil_mode
        return pooling.AVG_POOLS[2](real, *window, count_include_pad)

    return _between(pool, data, input_scale, input_zero_point, output_scale, output_zero_point)
