"""Simple layers: a bias, leaky activations, dropout and flattening."""

from __future__ import annotations

import math

import numpy as np

from relayvm import sizes
from relayvm.ir.expr import Expr
from relayvm.kernel.scalar import select
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.operator import Floats, composite, op
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, elementwise, normalize_axis, require_rank
from relayvm.ops.elementwise import ones_like, where
from relayvm.ops.helpers import in_shape, on_axis, on_axis_reference
from relayvm.ops.nn import weights
from relayvm.ops.shape import broadcast_to


def _spread(vector: Expr, data: Expr, axis: int, what: str) -> Expr:
    """`on_axis`, for a vector that may also hold one value for all positions."""
    require_rank(vector, 1, what)
    length = data.shape[normalize_axis(axis, data.rank)]
    whole = vector if vector.shape == (length,) else broadcast_to(vector, [length])
    return on_axis(whole, data, axis, what)


def _spread_reference(vector: Array, data: Array, axis: int) -> Array:
    return on_axis_reference(np.broadcast_to(vector, data.shape[axis]), data, axis)


@composite(
    "nn.bias_add",
    reference=lambda data, bias, axis: data + _spread_reference(bias, data, axis),
    samples=[
        case("f32[2, n, m]", "f32[n]"),
        case("i32[n, 3]", "i32[3]", axis=-1),
        case("f32[2, n]", "f32[1]"),
    ],
    weight_shapes=weights.per_channel,
)
def bias_add(data: Expr, bias: Expr, *, axis: int = 1) -> Expr:
    """`data` plus one value for each position on an axis, or one for all."""
    return data + _spread(bias, data, axis, "a bias")


@op(
    "nn.leaky_relu",
    reference=lambda data, alpha: np.where(data < 0, data * alpha, data),
    samples=[case("f32[n, 9]"), case("f64[n]", alpha=1.5)],
    text_defaults={"alpha": 0.25},
)
def leaky_relu(data: Floats, *, alpha: float = 0.01) -> Tensor:
    """`data`, with what is negative scaled by `alpha`."""
    return elementwise(lambda x: select(x < 0, x * alpha, x), data)


@composite(
    "nn.prelu",
    reference=lambda data, alpha, axis: np.where(
        data < 0, data * _spread_reference(alpha, data, axis), data
    ),
    samples=[case("f32[2, n, m]", "f32[n]"), case("f32[n, 9]", "f32[9]", axis=-1)],
    weight_shapes=weights.per_channel,
)
def prelu(data: Expr, alpha: Expr, *, axis: int = 1) -> Expr:
    """`leaky_relu` with one slope for each position on an axis."""
    return where(data < 0, data * _spread(alpha, data, axis, "slopes"), data)


@composite(
    "nn.dropout",
    reference=lambda data, rate: (data, np.ones_like(data)),
    samples=[case("f32[n, 3]")],
)
def dropout(data: Expr, *, rate: float = 0.5) -> tuple[Expr, Expr]:
    """`data` itself and a mask of ones: inference drops nothing."""
    return data, ones_like(data)


@composite(
    "nn.batch_flatten",
    reference=lambda data: data.reshape(len(data), math.prod(data.shape[1:])),
    samples=[case("f32[n, 2, m]"), case("i8[n]")],
)
def batch_flatten(data: Expr) -> Expr:
    """`data` with all axes but the first merged."""
    require_rank(data, 1, "data", or_more=True)
    return in_shape(data, (data.shape[0], sizes.product(data.shape[1:])))
