"""The steps that the attention operators of every importer are made from.

They spell attention as matrix product, bias, softmax and matrix product, which is the form that
the compiler recognises in exported models too. Tensors are (batch, heads, positions, features).
"""

from __future__ import annotations

import math
from functools import reduce

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.operands import constant
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise
from relayvm.ops.core import replaced, require_rank
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_dtype, in_shape, size_value, widened
from relayvm.ops.nn.matmul import broadcast_matmul
from relayvm.ops.reduction import max_
from relayvm.ops.shape import broadcast_to, concatenate, expand_dims, transpose
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size


def split_heads(x: Expr, heads: Size | None) -> Expr:
    """(batch, positions, heads * features) with an axis for the heads."""
    require_rank(x, 3, "an operand")
    if heads is None or (isinstance(heads, int) and heads < 1):
        raise ParseError("an operand of rank 3 needs a positive number of heads")
    return transpose(in_shape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(x: Expr) -> Expr:
    batch, heads, length, width = x.shape
    return in_shape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def features(x: Expr, start: Size, stop: Size, step: int = 1) -> Expr:
    """A slice of the last axis."""
    return strided_slice(x, [start], [stop], [step], [-1])


def after_past(past: Expr | None, new: Expr) -> Expr:
    return new if past is None else concatenate([past, new], 2)


def per_batch(vector: Expr) -> Expr:
    """An integer for each batch entry, shaped to broadcast over scores."""
    return in_shape(in_dtype(vector, "int64"), (sizes.product(vector.shape), 1, 1, 1))


def query_positions(count: Size, first: Expr | Size) -> Expr:
    """Where the queries stand among the keys, shaped to broadcast over scores."""
    offset = first if isinstance(first, Expr) else size_value(first, "int64")
    return expand_dims(iota(count), 1) + offset


def masked(bias: Expr | None, conditions: list[Expr], dtype: str) -> Expr | None:
    """`bias`, or zero, where all the conditions hold, and minus infinity elsewhere."""
    if not conditions:
        return bias
    allowed = reduce(elementwise.logical_and, conditions)
    kept = constant(0, dtype) if bias is None else bias
    return elementwise.where(allowed, kept, constant(-math.inf, dtype))


def scaled_scores(query: Expr, key: Expr, scale: float | None) -> Expr:
    """The scale is by default the inverse root of the number of features.

    If each head of `key` serves a group of query heads, the scores get an axis for the place in the
    group, so that nothing is copied. `by_head` merges it away.
    """
    for operand in (query, key):
        require_rank(operand, 4, "queries and keys")
    heads, shared = query.shape[1], key.shape[1]
    left, right = widened(query), transpose(widened(key), (0, 1, 3, 2))
    if shared not in (heads, 1):
        groups = replaced(query.shape, 1, shared, sizes.floor_divide(heads, shared))
        left, right = in_shape(left, groups), expand_dims(right, 2)
    return scaled_product(left, right, scale)


def scaled_product(left: Expr, right: Expr, scale: float | None) -> Expr:
    product = broadcast_matmul(left, right)
    if scale is None:
        return product * elementwise.rsqrt(size_value(left.shape[-1], product.dtype))
    return product * scale


def by_head(x: Expr) -> Expr:
    return in_shape(x, (x.shape[0], sizes.product(x.shape[1:-2]), *x.shape[-2:]))


def capped(scores: Expr, softcap: float) -> Expr:
    return elementwise.tanh(scores / softcap) * softcap if softcap > 0 else scores


def grouped_like(x: Expr, scores: Expr) -> Expr:
    """What broadcasts over `by_head(scores)`, shaped to broadcast over `scores`."""
    if scores.rank < 5 or x.rank < 3:
        return x
    axis, groups = x.rank - 3, scores.shape[1:3]
    if x.shape[axis] == 1:
        return expand_dims(x, axis)
    every_head = broadcast_to(x, replaced(x.shape, axis, sizes.product(groups)))
    return in_shape(every_head, replaced(x.shape, axis, *groups))


def biased(scores: Expr, bias: Expr | None) -> Expr:
    return scores if bias is None else scores + grouped_like(in_dtype(bias, scores.dtype), scores)


def weighted(probabilities: Expr, value: Expr) -> Expr:
    """The values mixed for each query, at the precision of the probabilities."""
    require_rank(value, 4, "values")
    value = in_dtype(value, probabilities.dtype)
    shared = value if probabilities.rank == 4 else expand_dims(value, 2)
    return by_head(broadcast_matmul(probabilities, shared))


def zero_if_blind(rows: Expr, bias: Expr) -> Expr:
    """`rows`, with zeros for each query that may see no key."""
    best = max_(bias, -1, keepdims=True) if bias.rank else bias
    return elementwise.where(elementwise.equal(best, -math.inf), 0, rows)


def rotated(x: Expr, cos: Expr, sin: Expr, interleaved: bool, width: Size) -> Expr:
    """The first `width` features turned in pairs. The angles are (batch, positions, pairs)."""
    half = width // 2
    cos, sin = (expand_dims(widened(features(table, 0, half)), 1) for table in (cos, sin))
    if interleaved:
        a, b = features(widened(x), 0, width, 2), features(widened(x), 1, width, 2)
    else:
        a, b = features(widened(x), 0, half), features(widened(x), half, width)
    pair = [in_dtype(part, x.dtype) for part in (a * cos - b * sin, a * sin + b * cos)]
    if interleaved:
        pair = [
            in_shape(
                concatenate([expand_dims(part, -1) for part in pair], -1), (*x.shape[:3], width)
            )
        ]
    rest = [] if width == x.shape[3] else [features(x, width, x.shape[3])]
    return in_shape(concatenate([*pair, *rest], -1), x.shape)
