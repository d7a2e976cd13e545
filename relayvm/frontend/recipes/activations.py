"""Activation functions, whose parameters have ONNX's names, and plain functions of one element."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from relayvm.errors import ParseError
from relayvm.frontend.operands import in_floats
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops

SELU_ALPHA, SELU_GAMMA = 1.6732632423543772, 1.0507009873554805

# These mean the same in every framework, under these names. PyTorch's are in lower case.
UNARY: Mapping[str, Callable[[Expr], Expr]] = {
    "Abs": ops.abs_,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Neg": ops.negative,
    "Reciprocal": lambda x: 1 / x,
    "Relu": ops.relu,
    "Round": ops.round_even,
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}


def leaky_relu(x: Expr, slope: Expr | float) -> Expr:
    return ops.where(x < 0, x * slope, x)


def thresholded_relu(x: Expr, *, alpha: float) -> Expr:
    return ops.where(x > alpha, x, 0)


def elu(x: Expr, *, alpha: float = 1) -> Expr:
    return ops.where(x < 0, alpha * ops.expm1(x), x)


def selu(x: Expr, *, alpha: float = SELU_ALPHA, gamma: float = SELU_GAMMA) -> Expr:
    return in_floats(lambda x: gamma * elu(x, alpha=alpha), x)


def celu(x: Expr, *, alpha: float) -> Expr:
    return in_floats(lambda x: ops.where(x < 0, alpha * ops.expm1(x / alpha), x), x)


def hard_sigmoid(x: Expr, *, alpha: float = 1 / 6, beta: float = 0.5) -> Expr:
    return ops.clip(x * alpha + beta, 0, 1)


def hard_swish(x: Expr) -> Expr:
    return in_floats(lambda x: x * hard_sigmoid(x), x)


def swish(x: Expr, *, alpha: float = 1) -> Expr:
    return in_floats(lambda x: x * ops.sigmoid(x if alpha == 1 else x * alpha), x)


def softplus(x: Expr) -> Expr:
    return ops.relu(x) + ops.log1p(ops.exp(-ops.abs_(x)))


def mish(x: Expr) -> Expr:
    return x * ops.tanh(softplus(x))


def softsign(x: Expr) -> Expr:
    return x / (1 + ops.abs_(x))


def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    if approximate == "tanh":
        return x * 0.5 * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    if approximate != "none":
        raise ParseError(f'approximate must be "none" or "tanh", but is "{approximate}"')
    return x * 0.5 * (1 + ops.erf(x * math.sqrt(0.5)))
