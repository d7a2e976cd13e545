"""Activations and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

from relayvm.errors import UnsupportedError
from relayvm.frontend.operands import in_floats
from relayvm.frontend.recipes import activations
from relayvm.frontend.torch.converters.elementwise import scaled, unary
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor, at_least_1d
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.nn.normalization import log_softmax, softmax
from relayvm.ops.reduction import all_
from relayvm.ops.slices import split

unary("hardsigmoid", lambda x: in_floats(activations.hard_sigmoid, x))
unary("hardswish", activations.hard_swish)
unary("log_sigmoid", lambda x: -activations.softplus(-x))
unary("mish", activations.mish)
unary("relu6", lambda x: ops.clip(x, 0, 6))
unary("selu", activations.selu)
unary("silu", activations.swish)


@converts("leaky_relu")
def leaky_relu(x: Expr, slope: Number) -> Expr:
    return in_floats(lambda x: activations.leaky_relu(x, as_tensor(slope, x.dtype)), x)


@converts("rrelu")
def random_leaky_relu(x: Expr, lower: float, upper: float, training: bool, generator: None) -> Expr:
    if training:
        raise UnsupportedError("random slopes are for training; put the module in eval mode")
    return leaky_relu(x, (lower + upper) / 2)


@converts("prelu")
def prelu(x: Expr, slopes: Expr) -> Expr:
    """There is one slope, or one for each position on axis 1."""
    shape = [*(slopes.shape or [1]), *[1] * (x.rank - 2)] if x.rank > 1 else []
    return activations.leaky_relu(x, in_shape(slopes, shape))


@converts("elu")
def elu(x: Expr, alpha: Number, scale: Number, input_scale: Number) -> Expr:
    x = widened(x)
    return scaled(ops.where(x < 0, scaled(ops.expm1(scaled(x, input_scale)), alpha), x), scale)


@converts("celu")
def celu(x: Expr, alpha: float) -> Expr:
    return activations.celu(x, alpha=alpha)


@converts("gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    return activations.gelu(widened(x), approximate=approximate)


@converts("softplus")
def softplus(x: Expr, beta: Number, threshold: Number) -> Expr:
    x = widened(x)
    steep = scaled(x, beta)
    curve = activations.softplus(steep) / as_tensor(beta, x.dtype)
    return ops.where(steep > as_tensor(threshold, x.dtype), x, curve)


@converts("threshold")
def threshold(x: Expr, limit: Number, value: Number) -> Expr:
    return ops.where(x <= as_tensor(limit, x.dtype), as_tensor(value, x.dtype), x)


@converts("hardshrink")
def hard_shrink(x: Expr, limit: Number) -> Expr:
    return ops.where(ops.abs_(x) <= as_tensor(limit, x.dtype), 0, x)


@converts("softshrink")
def soft_shrink(x: Expr, limit: Number) -> Expr:
    bound = as_tensor(limit, x.dtype)
    return x - ops.minimum(ops.maximum(x, -bound), bound)


@converts("glu")
def glu(x: Expr, dim: int) -> Expr:
    halves = split(x, 2, dim)
    return TupleGetItem(halves, 0) * ops.sigmoid(TupleGetItem(halves, 1))


def _along_rows(names: str, operator: Callable[[Expr, int], Expr]) -> None:
    @converts(*names.split())
    def convert(node: Node, /, x: Expr, dim: int, dtype: str | bool | None) -> Expr:
        """The last argument asks for a dtype, which the node states too."""
        rows = at_least_1d(in_dtype(x, node.dtype))
        return in_shape(operator(rows, dim), x.shape)


def _safe_softmax(x: Expr, axis: int) -> Expr:
    """A row that is masked throughout gives zeros."""
    return ops.where(all_(ops.equal(x, -math.inf), axis, True), 0, softmax(x, axis))


_along_rows("softmax.int _softmax", softmax)
_along_rows("log_softmax.int _log_softmax", log_softmax)
_along_rows("_safe_softmax", _safe_softmax)
