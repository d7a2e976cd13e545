"""Activations."""

from __future__ import annotations

from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops


@converts("relu")
def relu(x: Expr) -> Expr:
    return ops.relu(x)


@converts("leaky_relu")
def leaky_relu(x: Expr, slope: Number) -> Expr:
    return ops.where(x > 0, x, x * as_tensor(slope, x.dtype))
