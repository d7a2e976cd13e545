"""Random draws: new ones each time a node runs, or the same ones each time if it has a seed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from relayvm.errors import TypeCheckError
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of, element_type_of
from relayvm.frontend.operands import with_dtype
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes
from relayvm.ops.cumulative import cumsum
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.random import entropy, fractions
from relayvm.ops.sorting import searchsorted
from relayvm.sizes import Size


def _key(seed: float | None) -> Expr:
    return entropy() if seed is None else Constant(np.array(seed, np.float64).view(np.int64))


def draws(shape: Sequence[Size], seed: float | None, dtype: str = "float64") -> Expr:
    """Uniform fractions."""
    return fractions(_key(seed), shape, dtype)


def _element_type(dtype: int | None, like: Expr) -> int:
    return element_type_of(like.dtype) if dtype is None else dtype


@converts("RandomUniform")
def random_uniform(
    *, shape: Sequence[Size], dtype: int, low: float, high: float, seed: float | None = None
) -> Expr:
    return low + draws(shape, seed, dtype_of(dtype)) * (high - low)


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
    """Box and Muller's method: a random radius, at a random angle."""
    key, real = _key(seed), "float64" if dtype_of(dtype) == "float64" else "float32"
    radius = ops.sqrt(-2 * ops.log(1 - fractions(key, shape, real)))
    angle = math.tau * fractions(ops.bitwise_xor(key, 1), shape, real)
    return with_dtype(mean + scale * radius * ops.cos(angle), dtype_of(dtype))


@converts("RandomNormalLike")
def random_normal_like(
    like: Expr, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    chosen = _element_type(dtype, like)
    return random_normal(shape=like.shape, dtype=chosen, mean=mean, scale=scale, seed=seed)


@converts("Bernoulli")
def bernoulli(chances: Expr, *, dtype: int | None = None, seed: float | None = None) -> Expr:
    is_one = draws(chances.shape, seed) < with_dtype(chances, "float64")
    return with_dtype(is_one, dtype_of(_element_type(dtype, chances)))


@converts("Multinomial")
def multinomial(logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None) -> Expr:
    if logits.rank != 2:
        raise TypeCheckError(f"expected (batch, classes), but got {logits.checked_type}")
    batch, classes = logits.shape
    totals = cumsum(softmax(with_dtype(logits, "float64")), axis=1)
    chosen = searchsorted(totals, draws([batch, sample_size], seed), right=True, dtype="int64")
    # Rounding may leave the last total just short of 1.
    return with_dtype(ops.minimum(chosen, from_sizes([classes - 1])), dtype_of(dtype))
