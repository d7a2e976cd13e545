"""Activation functions."""

from __future__ import annotations

from relayvm import sizes
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.precision import in_floats
from relayvm.frontend.recipes import activations
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import one_hot
from relayvm.ops.helpers import in_shape
from relayvm.ops.reduction import argmax


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return activations.leaky_relu(x, alpha)


@converts("PRelu")
def prelu(x: Expr, slope: Expr) -> Expr:
    return activations.leaky_relu(x, slope)


@converts("ThresholdedRelu")
def thresholded_relu(x: Expr, *, alpha: float) -> Expr:
    return ops.where(x > alpha, x, 0)


@converts("Elu")
def elu(x: Expr, *, alpha: float) -> Expr:
    return activations.elu(x, alpha)


@converts("Selu")
def selu(x: Expr, *, alpha: float, gamma: float) -> Expr:
    return activations.selu(x, alpha, gamma)


@converts("Celu")
def celu(x: Expr, *, alpha: float) -> Expr:
    return activations.celu(x, alpha)


@converts("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return activations.hard_sigmoid(x, alpha, beta)


@converts("HardSwish")
def hard_swish(x: Expr) -> Expr:
    return activations.hard_swish(x)


@converts("Swish")
def swish(x: Expr, *, alpha: float) -> Expr:
    return activations.swish(x, alpha)


@converts("Softplus")
def softplus(x: Expr) -> Expr:
    return activations.softplus(x)


@converts("Mish")
def mish(x: Expr) -> Expr:
    return activations.mish(x)


@converts("Softsign")
def softsign(x: Expr) -> Expr:
    return activations.softsign(x)


@converts("Shrink")
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    return in_floats(
        lambda x: ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x
    )


@converts("Gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    return activations.gelu(x, approximate)


@converts("Hardmax", since=13)
def hardmax(x: Expr, *, axis: int) -> Expr:
    return one_hot(argmax(x, axis, dtype="int64"), 1, 0, x.shape[axis], axis, x.dtype)


@converts("Hardmax")
def hardmax_of_rows(x: Expr, *, axis: int) -> Expr:
    """At first, all the axes from `axis` on counted as one."""
    axis = normalize_axis(axis, x.rank)
    rows = in_shape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    return in_shape(hardmax(rows, axis=-1), x.shape)
