"""The Gelu family."""

from __future__ import annotations

from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.activations import gelu
from relayvm.ir.expr import Expr
from relayvm.ops.elementwise import sigmoid


@converts("Gelu", "BiasGelu", domain=DOMAIN)
def exact_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return gelu(x if bias is None else x + bias, approximate="none")


@converts("FastGelu", domain=DOMAIN)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@converts("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * sigmoid(x * alpha)
