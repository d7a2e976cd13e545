"""The activations that recurrent layers and fused operators name in an attribute."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from relayvm.errors import ParseError
from relayvm.frontend.recipes import activations as recipes
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops


class Named(NamedTuple):
    function: Callable[..., Expr]
    defaults: Mapping[str, float] = {}  # Those of its parameters, in order.


_ACTIVATIONS = {
    "affine": Named(lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "clip": Named(
        lambda x, low, high: ops.clip(x, low, high), {"low": -math.inf, "high": math.inf}
    ),
    "elu": Named(recipes.elu, {"alpha": 1.0}),
    "hardsigmoid": Named(recipes.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "hardswish": Named(recipes.hard_swish),
    "leakyrelu": Named(lambda x, alpha: recipes.leaky_relu(x, alpha), {"alpha": 0.01}),
    "parametricsoftplus": Named(
        lambda x, alpha, beta: alpha * recipes.softplus(beta * x), {"alpha": 1.0, "beta": 1.0}
    ),
    "relu": Named(ops.relu),
    "scaledtanh": Named(
        lambda x, alpha, beta: alpha * ops.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}
    ),
    "selu": Named(recipes.selu, {"alpha": recipes.SELU_ALPHA, "gamma": recipes.SELU_GAMMA}),
    "sigmoid": Named(ops.sigmoid),
    "softplus": Named(recipes.softplus),
    "softsign": Named(recipes.softsign),
    "tanh": Named(ops.tanh),
    "thresholdedrelu": Named(recipes.thresholded_relu, {"alpha": 1.0}),
}


def activation_named(name: str) -> Named:
    if name.lower() not in _ACTIVATIONS:
        raise ParseError(f'"{name}" is not an activation that an attribute can name')
    return _ACTIVATIONS[name.lower()]
