"""Attention and MultiHeadAttention."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes import attention as steps
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise
from relayvm.ops.creation import iota
from relayvm.ops.indexing import take
from relayvm.ops.nn.composing import expect_rank, in_dtype, in_shape, padded
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.sizes import Size


def _unpadded(mask: Expr, batch: Size, key_count: Size) -> Expr:
    """Which keys count, shaped to broadcast over scores."""
    if mask.rank == 2:
        return expand_dims(mask > 0, 1, 2)
    if mask.rank == 3:
        return expand_dims(mask > 0, 1)
    if mask.rank != 1:
        raise UnsupportedError(f"a mask needs rank 1, 2 or 3, but got {mask.checked_type}")
    # The ends of the sequences come first. Their starts may follow, and are otherwise 0.
    has_starts = sizes.equal(mask.shape[0], 2 * batch)
    bounds = in_shape(padded(mask, [(0, batch * (1 - has_starts))]), (2, batch))
    ends, starts = (steps.per_batch(take(bounds, constant(row, "int64"), 0)) for row in (0, 1))
    return elementwise.logical_and(iota(key_count) >= starts, iota(key_count) < ends)


def _attend(
    heads: tuple[Expr, Expr, Expr],
    past_count: Size,
    mask: Expr | None,
    bias: Expr | None,
    mask_filter_value: float,
    scale: float,
    is_causal: bool,
) -> tuple[Expr, Expr]:
    """The merged result, and the scores that it came from."""
    query, key, value = heads
    scores = steps.scaled_scores(query, key, scale or None)
    batch, *_, query_count, key_count = scores.shape
    if bias is not None:
        bias = in_dtype(bias, scores.dtype)
    if mask is not None:
        counts = _unpadded(mask, batch, key_count)
        bias = steps.biased(
            elementwise.where(counts, constant(0, scores.dtype), mask_filter_value), bias
        )
    if is_causal:
        is_earlier = iota(key_count) <= steps.query_positions(query_count, past_count)
        bias = steps.masked(bias, [is_earlier], scores.dtype)
    scores = steps.biased(scores, bias)
    result = steps.merge_heads(steps.weighted(softmax(scores), value))
    return in_dtype(result, query.dtype), in_dtype(steps.by_head(scores), query.dtype)


@converts("Attention", domain=DOMAIN)
def attention(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask_index: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> list[Expr | None]:
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("do_rotary and past_present_share_buffer are not supported")
    expect_rank(weights, 2, "weights")
    widths: Sequence[Size] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    if len(widths) != 3:
        raise ParseError(f"qkv_hidden_sizes needs 3 values, but has {len(widths)}")
    projected = matmul(x, weights, units=sum(widths))
    if bias is not None:
        projected = projected + bias
    cuts = itertools.pairwise(itertools.accumulate(widths, initial=0))
    query, key, value = (
        steps.split_heads(steps.features(projected, *cut), num_heads) for cut in cuts
    )
    if past is not None:
        expect_rank(past, 5, "a past")
        key, value = (
            steps.after_past(take(past, constant(at, "int64"), 0, mode="raise"), new)
            for at, new in enumerate((key, value))
        )
    past_count = 0 if past is None else past.shape[3]
    result, _ = _attend(
        (query, key, value),
        past_count,
        mask_index,
        attention_bias,
        mask_filter_value,
        scale,
        unidirectional,
    )
    if widths[1] != widths[2]:
        return [result]
    return [result, concatenate([expand_dims(key, 0), expand_dims(value, 0)])]


@converts("MultiHeadAttention", domain=DOMAIN)
def multi_head_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    key_padding_mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> list[Expr]:
    if key is None or value is None:
        raise UnsupportedError("queries, keys and values must be separate inputs, not packed")
    expect_rank(query, 3, "queries")
    width = query.shape[2]

    def as_heads(x: Expr, start: Size) -> Expr:
        if x.rank == 4:  # It comes from a cache, and has had its bias.
            return x
        if bias is not None:
            x = x + steps.features(bias, start, start + x.shape[-1])
        return steps.split_heads(x, num_heads)

    keys = steps.after_past(past_key, as_heads(key, width))
    values = steps.after_past(past_value, as_heads(value, 2 * width))
    past_count = 0 if past_key is None else past_key.shape[2]
    heads = (as_heads(query, 0), keys, values)
    result, scores = _attend(
        heads,
        past_count,
        key_padding_mask,
        attention_bias,
        mask_filter_value,
        scale,
        unidirectional,
    )
    return [result, keys, values, scores]
