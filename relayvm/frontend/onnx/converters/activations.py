"""Activation functions, the softmax family, and the losses that follow it."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import in_floats
from relayvm.frontend.recipes import activations
from relayvm.frontend.recipes.reshaping import merge_axes
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.core import normalize_axis, require_rank
from relayvm.ops.creation import one_hot, ones
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.losses import nll_loss
from relayvm.ops.nn.normalization import log_softmax, softmax
from relayvm.ops.reduction import argmax

converts("Celu")(activations.celu)
converts("Elu")(activations.elu)
converts("Gelu")(activations.gelu)
converts("HardSigmoid")(activations.hard_sigmoid)
converts("HardSwish")(activations.hard_swish)
converts("Mish")(activations.mish)
converts("PRelu", since=7)(activations.leaky_relu)
converts("Selu")(activations.selu)
converts("Softplus")(activations.softplus)
converts("Softsign")(activations.softsign)
converts("Swish")(activations.swish)
converts("ThresholdedRelu")(activations.thresholded_relu)


@converts("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return activations.leaky_relu(x, alpha)


@converts("Shrink")
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    return in_floats(
        lambda x: ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x
    )


def as_one_axis(operator: Callable[[Expr, int], Expr], x: Expr, axis: int) -> Expr:
    """Before opset 13, all the axes from `axis` on counted as one."""
    rows = merge_axes(x, normalize_axis(axis, x.rank), x.rank)
    return in_shape(operator(rows, -1), x.shape)


def _along_rows(op_type: str, operator: Callable[[Expr, int], Expr]) -> None:
    @converts(op_type)
    def over_trailing_axes(x: Expr, *, axis: int) -> Expr:
        return as_one_axis(operator, x, axis)

    @converts(op_type, since=13)
    def along_one_axis(x: Expr, *, axis: int) -> Expr:
        return operator(x, axis)


def _hardmax(x: Expr, axis: int) -> Expr:
    return one_hot(argmax(x, axis, dtype="int64"), 1, 0, x.shape[axis], axis, x.dtype)


_along_rows("Hardmax", _hardmax)
_along_rows("Softmax", softmax)
_along_rows("LogSoftmax", log_softmax)


@converts("NegativeLogLikelihoodLoss")
def negative_log_likelihood_loss(
    x: Expr,
    target: Expr,
    weight: Expr | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Expr:
    require_rank(x, 2, "scores", or_more=True)
    weights = ones(x.shape[1:2], x.dtype) if weight is None else weight
    return nll_loss(x, target, weights, reduction, ignore_index)


@converts("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy_loss(
    scores: Expr,
    labels: Expr,
    weights: Expr | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> list[Expr]:
    logs = log_softmax(scores, 1)
    loss = negative_log_likelihood_loss(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return [loss, logs]
