"""Activation functions."""

from __future__ import annotations

import math

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import normalize_axis, with_shape
from relayvm.frontend.precision import in_floats
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import one_hot
from relayvm.ops.reduction import argmax


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return ops.where(x < 0, x * alpha, x)


@converts("PRelu")
def prelu(x: Expr, slope: Expr) -> Expr:
    return ops.where(x < 0, x * slope, x)


@converts("ThresholdedRelu")
def thresholded_relu(x: Expr, *, alpha: float) -> Expr:
    return ops.where(x > alpha, x, 0)


@converts("Elu")
def elu(x: Expr, *, alpha: float) -> Expr:
    return ops.where(x < 0, alpha * ops.expm1(x), x)


@converts("Selu")
def selu(x: Expr, *, alpha: float, gamma: float) -> Expr:
    return in_floats(lambda x: gamma * elu(x, alpha=alpha), x)


@converts("Celu")
def celu(x: Expr, *, alpha: float) -> Expr:
    return in_floats(lambda x: ops.where(x < 0, alpha * ops.expm1(x / alpha), x), x)


@converts("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return ops.clip(x * alpha + beta, 0, 1)


@converts("HardSwish")
def hard_swish(x: Expr) -> Expr:
    return in_floats(lambda x: x * hard_sigmoid(x, alpha=1 / 6, beta=0.5), x)


@converts("Swish")
def swish(x: Expr, *, alpha: float) -> Expr:
    return in_floats(lambda x: x * ops.sigmoid(x if alpha == 1 else x * alpha), x)


@converts("Softplus")
def softplus(x: Expr) -> Expr:
    return in_floats(lambda x: ops.relu(x) + ops.log1p(ops.exp(-ops.abs_(x))), x)


@converts("Mish")
def mish(x: Expr) -> Expr:
    return in_floats(lambda x: x * ops.tanh(softplus(x)), x)


@converts("Softsign")
def softsign(x: Expr) -> Expr:
    return x / (1 + ops.abs_(x))


@converts("Shrink")
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    return in_floats(
        lambda x: ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x
    )


@converts("Gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    if approximate != "none":
        raise ParseError(f'approximate must be "none" or "tanh", but is "{approximate}"')
    return x * 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))


@converts("Hardmax", since=13)
def hardmax(x: Expr, *, axis: int) -> Expr:
    return one_hot(argmax(x, axis, dtype="int64"), 1, 0, x.shape[axis], axis, x.dtype)


@converts("Hardmax")
def hardmax_of_rows(x: Expr, *, axis: int) -> Expr:
    """At first, all the axes from `axis` on counted as one."""
    axis = normalize_axis(axis, x.rank)
    rows = with_shape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    return with_shape(hardmax(rows, axis=-1), x.shape)
