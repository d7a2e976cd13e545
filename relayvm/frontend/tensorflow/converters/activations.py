"""Activations."""

from __future__ import annotations

from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops


@converts("Relu")
def relu(x: Expr) -> Expr:
    return ops.relu(x)


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return ops.where(x > 0, x, x * alpha)
