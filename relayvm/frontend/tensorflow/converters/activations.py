"""Activations and softmax."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.recipes import activations
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.nn.normalization import log_softmax, softmax


def _activation(op: str, function: Callable[[Expr], Expr]) -> None:
    @converts(op)
    def convert(x: Expr) -> Expr:
        return function(x)


_activation("Elu", activations.elu)
_activation("LogSoftmax", log_softmax)
_activation("Relu", ops.relu)
_activation("Relu6", lambda x: ops.clip(x, 0, 6))
_activation("Selu", activations.selu)
_activation("Sigmoid", ops.sigmoid)
_activation("Softmax", softmax)
_activation("Softplus", activations.softplus)
_activation("Softsign", activations.softsign)
_activation("Tanh", ops.tanh)


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return activations.leaky_relu(x, alpha)
