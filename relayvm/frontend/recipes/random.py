"""Distributions, drawn from a key."""

from __future__ import annotations

import math
from collections.abc import Sequence

from relayvm.errors import TypeCheckError
from relayvm.frontend.loops import open_counters
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes
from relayvm.ops.cumulative import cumsum
from relayvm.ops.helpers import in_dtype
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.random import fractions
from relayvm.ops.sorting import argsort, searchsorted
from relayvm.sizes import Size


def key_of_iteration(key: Expr) -> Expr:
    """A key that follows from `key`, but differs in each iteration of the loops around it."""
    for counter in open_counters():
        mixed = fractions(ops.bitwise_xor(key, from_sizes([counter])), (), "float64")
        key = (mixed * 2.0**53).astype("int64")
    return key


def normal(key: Expr, shape: Sequence[Size], dtype: str, mean: float = 0, scale: float = 1) -> Expr:
    """Box and Muller's method: a random radius, at a random angle."""
    real = "float64" if dtype == "float64" else "float32"
    radius = ops.sqrt(-2 * ops.log(1 - fractions(key, shape, real)))
    angle = math.tau * fractions(ops.bitwise_xor(key, 1), shape, real)
    return in_dtype(mean + scale * radius * ops.cos(angle), dtype)


def integers(key: Expr, shape: Sequence[Size], low: Expr, high: Expr) -> Expr:
    """Draws that are at least `low` and below `high`."""

    def word(own_key: Expr) -> Expr:
        return (fractions(own_key, shape, "float64") * 2.0**32).astype("uint64")

    # One fraction has too few bits for a wide range.
    bits = ops.left_shift(word(key), 32) + word(ops.bitwise_xor(key, 1))
    start, stop = (in_dtype(bound, "int64").astype("uint64") for bound in (low, high))
    return (start + ops.mod(bits, stop - start)).astype(low.dtype)


def permutation(key: Expr, length: Size) -> Expr:
    return argsort(fractions(key, [length], "float64"), dtype="int64")


def categorical(key: Expr, logits: Expr, count: Size) -> Expr:
    """For each row of logits, that many classes, drawn with replacement."""
    if logits.rank != 2:
        raise TypeCheckError(f"expected (batch, classes), but got {logits.checked_type}")
    batch, classes = logits.shape
    totals = cumsum(softmax(in_dtype(logits, "float64")), axis=1)
    draws = fractions(key, [batch, count], "float64")
    chosen = searchsorted(totals, draws, right=True, dtype="int64")
    # Rounding may leave the last total just short of 1.
    return ops.minimum(chosen, from_sizes([classes - 1]))
