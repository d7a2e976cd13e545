"""Random draws, which are new each time a node runs.

A seed fixes a node's draws for a whole run of the model. As in ONNX Runtime, nodes with equal seeds
draw alike, and each call of a function has its own copy of the nodes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of, element_type_of
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.recipes import random
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise
from relayvm.ops.creation import ones, zeros
from relayvm.ops.helpers import in_dtype
from relayvm.ops.random import entropy, fractions
from relayvm.sizes import Size

_NO_TRAINING = "training is not supported; export the model in evaluation mode"


def _key(seed: float | None) -> Expr:
    if seed is None:
        return entropy()
    return random.key_of_iteration(Constant(np.array(seed, np.float64).view(np.int64)))


def _element_type(dtype: int | None, like: Expr) -> int:
    return element_type_of(like.dtype) if dtype is None else dtype


@converts("RandomUniform")
def random_uniform(
    *, shape: Sequence[Size], dtype: int, low: float, high: float, seed: float | None = None
) -> Expr:
    return low + fractions(_key(seed), shape, dtype_of(dtype)) * (high - low)


@converts("RandomUniformLike")
def random_uniform_like(
    like: Expr, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    chosen = _element_type(dtype, like)
    return random_uniform(shape=like.shape, dtype=chosen, low=low, high=high, seed=seed)


@converts("RandomNormal")
def random_normal(
    *, shape: Sequence[Size], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Expr:
    return random.normal(_key(seed), shape, dtype_of(dtype), mean, scale)


@converts("RandomNormalLike")
def random_normal_like(
    like: Expr, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    chosen = _element_type(dtype, like)
    return random_normal(shape=like.shape, dtype=chosen, mean=mean, scale=scale, seed=seed)


@converts("Bernoulli")
def bernoulli(chances: Expr, *, dtype: int | None = None, seed: float | None = None) -> Expr:
    is_one = fractions(_key(seed), chances.shape, "float64") < in_dtype(chances, "float64")
    return in_dtype(is_one, dtype_of(_element_type(dtype, chances)))


@converts("Multinomial")
def multinomial(logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None) -> Expr:
    return in_dtype(random.categorical(_key(seed), logits, sample_size), dtype_of(dtype))


@converts("Dropout")
def dropout(
    block: Builder,
    node: Node,
    /,
    x: Expr,
    ratio: Expr | None = None,
    training_mode: Expr | None = None,
    *,
    seed: int | None = None,
) -> list[Expr]:
    """Nothing is dropped in inference."""
    if training_mode is not None:
        keeps_all = elementwise.logical_not(as_scalar(training_mode))
        if ratio is not None:
            keeps_all = elementwise.logical_or(keeps_all, elementwise.equal(as_scalar(ratio), 0))
        keeps_all = block.emit(keeps_all)
        if isinstance(keeps_all, Constant) and not keeps_all.data:
            raise UnsupportedError(_NO_TRAINING)
        x = block.checked(x, keeps_all, _NO_TRAINING)
    # The standard gave the mask no value in inference until opset 12. ONNX Runtime gives zeros.
    mask = ones if node.opset >= 12 else zeros
    return [x, mask(x.shape, "bool" if node.opset >= 10 else x.dtype)]
