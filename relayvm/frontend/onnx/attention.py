"""The steps that the attention operators of every domain are made from.

They spell attention as matrix product, bias, softmax and matrix product, which is the form that
the compiler recognises in exported models too. Tensors are (batch, heads, positions, features).
"""

from __future__ import annotations

import math
from functools import reduce

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.onnx.operands import constant, with_dtype, with_shape
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise
from relayvm.ops.creation import iota
from relayvm.ops.nn.composing import expect_rank, size_value, widened
from relayvm.ops.nn.matmul import broadcast_matmul
from relayvm.ops.shape import concatenate, expand_dims, strided_slice, transpose
from relayvm.sizes import Size


def split_heads(x: Expr, heads: Size | None) -> Expr:
    """(batch, positions, heads * features) with an axis for the heads."""
    expect_rank(x, 3, "an operand")
    if heads is None or (isinstance(heads, int) and heads < 1):
        raise ParseError("an operand of rank 3 needs a positive number of heads")
    return transpose(with_shape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(x: Expr) -> Expr:
    batch, heads, length, width = x.shape
    return with_shape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def features(x: Expr, start: Size, stop: Size, step: int = 1) -> Expr:
    """A slice of the last axis."""
    return strided_slice(x, [start], [stop], [step], [-1])


def after_past(past: Expr | None, new: Expr) -> Expr:
    return new if past is None else concatenate([past, new], 2)


def per_batch(vector: Expr) -> Expr:
    """An integer for each batch entry, shaped to broadcast over scores."""
    return with_shape(with_dtype(vector, "int64"), (sizes.product(vector.shape), 1, 1, 1))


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


def _grouped_product(a: Expr, b: Expr) -> Expr:
    """`a @ b`, where each head of `b` serves a run of the heads of `a`, without being copied."""
    batch, heads, *rest = a.shape
    shared = b.shape[1]
    if shared in (heads, 1):
        return broadcast_matmul(a, b)
    groups = with_shape(a, (batch, shared, sizes.floor_divide(heads, shared), *rest))
    product = broadcast_matmul(groups, expand_dims(b, 2))
    return with_shape(product, (product.shape[0], heads, *product.shape[3:]))


def scaled_scores(query: Expr, key: Expr, scale: float | None) -> Expr:
    """The scale is by default the inverse root of the number of features."""
    for operand in (query, key):
        expect_rank(operand, 4, "queries and keys")
    product = _grouped_product(widened(query), transpose(widened(key), (0, 1, 3, 2)))
    if scale is None:
        return product * elementwise.rsqrt(size_value(query.shape[3], product.dtype))
    return product * scale


def capped(scores: Expr, softcap: float) -> Expr:
    return elementwise.tanh(scores / softcap) * softcap if softcap > 0 else scores


def biased(scores: Expr, bias: Expr | None) -> Expr:
    return scores if bias is None else scores + with_dtype(bias, scores.dtype)


def weighted(probabilities: Expr, value: Expr) -> Expr:
    """The values mixed for each query, at the precision of the probabilities."""
    expect_rank(value, 4, "values")
    return _grouped_product(probabilities, with_dtype(value, probabilities.dtype))


def rotated(x: Expr, cos: Expr, sin: Expr, interleaved: bool, width: Size) -> Expr:
    """The first `width` features turned in pairs. The angles are (batch, positions, pairs)."""
    half = width // 2
    cos, sin = (expand_dims(widened(features(table, 0, half)), 1) for table in (cos, sin))
    if interleaved:
        a, b = features(widened(x), 0, width, 2), features(widened(x), 1, width, 2)
    else:
        a, b = features(widened(x), 0, half), features(widened(x), half, width)
    pair = [with_dtype(part, x.dtype) for part in (a * cos - b * sin, a * sin + b * cos)]
    if interleaved:
        pair = [
            with_shape(
                concatenate([expand_dims(part, -1) for part in pair], -1), (*x.shape[:3], width)
            )
        ]
    rest = [] if width == x.shape[3] else [features(x, width, x.shape[3])]
    return with_shape(concatenate([*pair, *rest], -1), x.shape)
