"""Activations and softmax."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.operands import with_dtype, with_shape
from relayvm.frontend.precision import in_floats
from relayvm.frontend.recipes import activations
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.nn.normalization import log_softmax, softmax


def _activation(name: str, function: Callable[[Expr], Expr]) -> None:
    @converts(name)
    def convert(node: Node, /, x: Expr) -> Expr:
        return function(with_dtype(x, node.dtype))


_activation("hardsigmoid", lambda x: in_floats(activations.hard_sigmoid, x))
_activation("hardswish", activations.hard_swish)
_activation("log_sigmoid", lambda x: -activations.softplus(-x))
_activation("mish", activations.mish)
_activation("relu", ops.relu)
_activation("relu6", lambda x: ops.clip(x, 0, 6))
_activation("selu", activations.selu)
_activation("sigmoid", ops.sigmoid)
_activation("silu", activations.swish)
_activation("tanh", ops.tanh)


@converts("leaky_relu")
def leaky_relu(x: Expr, slope: Number) -> Expr:
    return in_floats(lambda x: activations.leaky_relu(x, as_tensor(slope, x.dtype)), x)


@converts("gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    return in_floats(lambda x: activations.gelu(x, approximate), x)


def _along_rows(names: str, operator: Callable[[Expr, int], Expr]) -> None:
    @converts(*names.split())
    def convert(node: Node, /, x: Expr, dim: int, dtype: str | bool | None) -> Expr:
        """The last argument asks for a dtype, which the node states too."""
        rows = with_shape(with_dtype(x, node.dtype), x.shape or [1])
        return with_shape(operator(rows, dim), x.shape)


_along_rows("softmax.int _softmax", softmax)
_along_rows("log_softmax.int _log_softmax", log_softmax)
