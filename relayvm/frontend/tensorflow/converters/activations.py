"""Activations, softmax, and the losses that follow it."""

from __future__ import annotations

from relayvm.frontend.recipes import activations
from relayvm.frontend.tensorflow.converters.elementwise import unary
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.indexing import take
from relayvm.ops.nn.normalization import log_softmax, softmax
from relayvm.ops.reduction import sum_

unary("Elu", activations.elu)
unary("LogSoftmax", log_softmax)
unary("Relu6", lambda x: ops.clip(x, 0, 6))
unary("Selu", activations.selu)
unary("Softmax", softmax)
unary("Softplus", activations.softplus)
unary("Softsign", activations.softsign)


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return activations.leaky_relu(x, alpha)


@converts("SoftmaxCrossEntropyWithLogits")
def cross_entropy(logits: Expr, labels: Expr) -> list[Expr]:
    """The loss and its gradient."""
    return [-sum_(labels * log_softmax(logits), -1), softmax(logits) - labels]


@converts("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(logits: Expr, labels: Expr) -> list[Expr]:
    """The loss alone, since its gradient is for training."""
    return [-take(log_softmax(logits), labels, axis=1, batch_dims=1, mode="raise")]
