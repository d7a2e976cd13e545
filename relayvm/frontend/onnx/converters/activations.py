"""Activation functions."""

from __future__ import annotations

from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.precision import in_floats
from relayvm.frontend.recipes import activations
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops

converts("Celu")(activations.celu)
converts("Elu")(activations.elu)
converts("Gelu")(activations.gelu)
converts("HardSigmoid")(activations.hard_sigmoid)
converts("HardSwish")(activations.hard_swish)
converts("Mish")(activations.mish)
converts("PRelu")(activations.leaky_relu)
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
