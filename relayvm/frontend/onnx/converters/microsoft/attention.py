"""Attention and MultiHeadAttention."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes import attention as steps
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise
from relayvm.ops.core import require_rank
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_dtype, size_value
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.sizes import Size


def _unpadded(block: Builder, mask: Expr, batch: Size, key_count: Size) -> Expr:
    """Which keys count, shaped to broadcast over scores."""
    if mask.rank == 2:
        return expand_dims(mask > 0, 1, 2)
    if mask.rank == 3:
        return expand_dims(mask > 0, 1)
    if mask.rank != 1:
        raise UnsupportedError(f"a mask needs rank 1, 2 or 3, but got {mask.checked_type}")
    # The ends of the sequences come first. Twice as many values have the starts next, and the
    # longest form has running totals there, which add nothing.
    length = mask.shape[0]
    has_starts = sizes.equal(length, 2 * batch)
    is_known = has_starts | sizes.equal(length, batch) | sizes.equal(length, 3 * batch + 2)
    mask = block.checked(mask, is_known, "a mask of rank 1 needs b, 2b or 3b + 2 values")
    ends = steps.per_batch(narrow(mask, 0, 0, batch))
    starts = steps.per_batch(narrow(mask, 0, batch * has_starts, batch))
    starts = starts * size_value(has_starts, "int64")
    return elementwise.logical_and(iota(key_count) >= starts, iota(key_count) < ends)


@dataclass(frozen=True)
class _Scoring(AttributeGroup):
    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: bool = False


def _attend(
    block: Builder,
    heads: tuple[Expr, Expr, Expr],
    past_count: Size,
    mask: Expr | None,
    bias: Expr | None,
    how: _Scoring,
) -> tuple[Expr, Expr]:
    """The merged result, and the scores that it came from."""
    query, key, value = heads
    scores = steps.scaled_scores(query, key, how.scale or None)
    batch, *_, query_count, key_count = scores.shape
    zero, penalty = constant(0, scores.dtype), None
    if mask is not None:
        penalty = elementwise.where(
            _unpadded(block, mask, batch, key_count), zero, how.mask_filter_value
        )
    if how.unidirectional:
        # In ONNX Runtime the last query sees every key, even if there are more keys than queries.
        queries = steps.query_positions(query_count, past_count)
        is_last = elementwise.equal(queries, size_value(past_count + query_count - 1, "int64"))
        is_seen = elementwise.logical_or(iota(key_count) <= queries, is_last)
        lowest = float(np.finfo(scores.dtype).min)
        penalty = elementwise.where(is_seen, zero if penalty is None else penalty, lowest)
    scores = steps.biased(scores, bias if penalty is None else steps.biased(penalty, bias))
    result = steps.merge_heads(steps.weighted(softmax(scores), value))
    return in_dtype(result, query.dtype), in_dtype(steps.by_head(scores), query.dtype)


@converts("Attention", domain=DOMAIN)
def attention(
    block: Builder,
    /,
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask_index: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    *,
    how: _Scoring,
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sequence[int] | None = None,
) -> list[Expr | None]:
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    require_rank(weights, 2, "weights")
    widths: Sequence[Size] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    if len(widths) != 3:
        raise ParseError(f"qkv_hidden_sizes needs 3 values, but has {len(widths)}")
    projected = matmul(x, weights, units=sum(widths))
    if bias is not None:
        projected = projected + bias
    cuts = itertools.pairwise(itertools.accumulate(widths, initial=0))
    query, key, value = (
        steps.split_heads(steps.features(projected, *cut), how.num_heads) for cut in cuts
    )
    if past is not None:
        require_rank(past, 5, "a past")
        key, value = (
            steps.after_past(take(past, constant(at, "int64"), 0, mode="raise"), new)
            for at, new in enumerate((key, value))
        )
    past_count = 0 if past is None else past.shape[3]
    result, _ = _attend(block, (query, key, value), past_count, mask_index, attention_bias, how)
    if widths[1] != widths[2]:
        return [result]
    return [result, concatenate([expand_dims(key, 0), expand_dims(value, 0)])]


@converts("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    block: Builder,
    /,
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    key_padding_mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *,
    how: _Scoring,
) -> list[Expr]:
    if key is None or value is None:
        raise UnsupportedError("queries, keys and values must be separate inputs, not packed")
    require_rank(query, 3, "queries")
    width = query.shape[2]

    def as_heads(x: Expr, start: Size) -> Expr:
        if x.rank == 4:  # It comes from a cache, and has had its bias.
            return x
        if bias is not None:
            x = x + steps.features(bias, start, start + x.shape[-1])
        return steps.split_heads(x, how.num_heads)

    keys = steps.after_past(past_key, as_heads(key, width))
    values = steps.after_past(past_value, as_heads(value, 2 * width))
    past_count = 0 if past_key is None else past_key.shape[2]
    heads = (as_heads(query, 0), keys, values)
    result, scores = _attend(block, heads, past_count, key_padding_mask, attention_bias, how)
    return [result, keys, values, scores]
