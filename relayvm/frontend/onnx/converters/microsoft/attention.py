"""Attention in its several forms, and the rotary embedding that decoders use with it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder, as_condition
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.onnx.converters import attention as standard
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.converters.microsoft.integers import mat_mul_integer_to_float
from relayvm.frontend.onnx.converters.quantization import single
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant, take_one
from relayvm.frontend.recipes import attention as steps
from relayvm.frontend.recipes.indexing import look_up
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import require_rank
from relayvm.ops.creation import iota
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape, size_value
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import broadcast_to, concatenate, expand_dims
from relayvm.ops.slices import split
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


_PLAIN_ATTENTION = {"do_rotary": 0, "past_present_share_buffer": 0}


@converts("Attention", domain=DOMAIN, only=_PLAIN_ATTENTION)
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
    qkv_hidden_sizes: Sequence[int] | None = None,
    rotary_embedding_dim: int = 0,
) -> list[Expr | None]:
    """`rotary_embedding_dim` counts only with `do_rotary`."""
    require_rank(weights, 2, "weights")
    projected = matmul(x, weights)
    return _self_attention(
        block, projected, bias, mask_index, past, how, attention_bias, qkv_hidden_sizes
    )


@converts("QAttention", domain=DOMAIN, only=_PLAIN_ATTENTION)
def q_attention(
    block: Builder,
    /,
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask_index: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    how: _Scoring,
) -> list[Expr | None]:
    require_rank(weights, 2, "weights")
    x_scale = single(x_scale, "the input's scale")
    projected = mat_mul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero)
    return _self_attention(block, in_dtype(projected, bias.dtype), bias, mask_index, past, how)


def _self_attention(
    block: Builder,
    projected: Expr,
    bias: Expr | None,
    mask_index: Expr | None,
    past: Expr | None,
    how: _Scoring,
    attention_bias: Expr | None = None,
    widths: Sequence[Size] | None = None,
) -> list[Expr | None]:
    """The result and the present, from queries, keys and values that lie side by side."""
    widths = widths or [projected.shape[-1] // 3] * 3
    if len(widths) != 3:
        raise ParseError(f"qkv_hidden_sizes needs 3 values, but has {len(widths)}")
    projected = checked_shape(projected, (*projected.shape[:-1], sum(widths)), "the projection")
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


@converts("RotaryEmbedding", domain=DOMAIN, only={"is_packed_batching": 0, "scale": 1.0})
def rotary_embedding(
    x: Expr,
    position_ids: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Expr:
    require_rank(x, 3, "data", or_more=True)
    require_rank(cos, 2, "a table of cosines")
    if position_ids.rank < 2:  # It is the position of the first token.
        position_ids = in_shape(position_ids, (1, 1)) + iota(x.shape[-2], position_ids.dtype)
    if rotary_embedding_dim:
        # ONNX Runtime takes a wider table as rows of this width, laid end to end.
        pairs = rotary_embedding_dim // 2
        cos, sin = (in_shape(t, (sizes.product(t.shape) // pairs, pairs)) for t in (cos, sin))
    return standard.rotary_embedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        rotary_embedding_dim=rotary_embedding_dim,
        num_heads=num_heads or sizes.floor_divide(x.shape[-1], 2 * cos.shape[1]),
    )


def _cached(past: Expr | None, new: Expr, used: Expr, capacity: Size) -> Expr:
    """For each batch entry, the `used` rows of `past`, then `new`, then zeros."""
    slots, kept = iota(capacity), 0 if past is None else past.shape[2]
    sources = elementwise.where(slots < used, slots, slots - used + size_value(kept, "int64"))
    rows = take(steps.after_past(past, new), sources, 2, batch_dims=1)
    is_filled = slots < used + size_value(new.shape[2], "int64")
    return elementwise.where(in_shape(is_filled, (used.shape[0], 1, capacity, 1)), rows, 0)


def _starts(
    block: Builder, lengths: Expr, count: Size, added: Size, held: Size, total: Size
) -> tuple[Expr, Expr]:
    """For each batch entry, the position of its first query, and the rows of its past that count.

    A first prompt starts at position 0, and may be padded on the right.
    """
    is_later, has_keys = 1 - sizes.equal(count, total), sizes.equal(added, count)
    start = (lengths - size_value(count, "int64")) * size_value(is_later, "int64")
    start = block.checked(
        start, has_keys | sizes.equal(added, 0), "there must be a key for each query, or none"
    )
    used = elementwise.where(as_condition(has_keys), start, lengths)
    fits = elementwise.logical_and(
        used <= size_value(held, "int64"), lengths <= size_value(total, "int64")
    )
    is_valid = reduction.all_(
        elementwise.logical_and(fits, elementwise.logical_and(start >= 0, lengths > 0))
    )
    message = "seqlens_k does not fit the past and the total length"
    return start, block.checked(used, is_valid, message)


def _harmless_padding(new: Expr, used: Expr, lengths: Expr) -> Expr:
    """`new` with no NaN or infinity in its padding, from where a weight of 0 would spread it."""
    is_real = steps.query_positions(new.shape[2], steps.per_batch(used)) < steps.per_batch(lengths)
    return elementwise.where(elementwise.logical_or(is_real, elementwise.isfinite(new)), new, 0)


def _positions(given: Expr | None, start: Expr, count: Size, is_prompt: Size) -> Expr:
    """A first prompt counts on from the first of the given positions, whatever the others are."""
    if given is None:
        return start + iota(count)
    given = checked_shape(given, (start.shape[0], count), "position_ids")
    counted = take_one(take_one(given, 0), 0) + iota(count, given.dtype)
    return elementwise.where(as_condition(is_prompt), counted, given)


def _with_sink(scores: Expr, sink: Expr) -> Expr:
    """The softmax over the scores and one more for each head, whose share goes to no key."""
    extra = in_shape(in_dtype(sink, scores.dtype), (sizes.product(sink.shape), 1, 1))
    column = broadcast_to(steps.grouped_like(extra, scores), (*scores.shape[:-1], 1))
    return steps.features(softmax(concatenate([scores, column], -1)), 0, scores.shape[-1])


_PLAIN_CACHE = {
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
    "sliding_window_cache": 0,
}


@converts("GroupQueryAttention", domain=DOMAIN, only={**_PLAIN_CACHE, "qk_output": 0})
def group_query_attention(
    block: Builder,
    /,
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    seqlens_k: Expr,
    total_sequence_length: Expr,
    cos: Expr | None = None,
    sin: Expr | None = None,
    position_ids: Expr | None = None,
    attention_bias: Expr | None = None,
    head_sink: Expr | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: bool = True,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 1e-6,
    k_norm_epsilon: float = 1e-6,
) -> list[Expr]:
    """Batch entries differ in length, and the past may be a buffer with room to spare.

    A layer that shares another's cache has no keys of its own: they are all in the past already.
    The epsilons count only with the weights of a normalisation, which are later inputs.
    """
    if key is None or value is None:
        packed = steps.split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = block.fields(split(packed, [num_heads, num_heads + kv_num_heads], 1))
    else:
        query = steps.split_heads(query, num_heads)
        key, value = (steps.split_heads(x, kv_num_heads) for x in (key, value))
    batch, _, count, _ = query.shape
    total = block.read_size(total_sequence_length, "total", signed=False)
    capacity = total if past_key is None else sizes.maximum(total, past_key.shape[2])

    is_prompt, held = sizes.equal(count, total), 0 if past_key is None else past_key.shape[2]
    # Where the sizes show that every entry fills its past, the keys are only joined to that.
    is_full = (
        seqlens_k.tensor_type.values == (total - 1,)
        and total == held + count == held + key.shape[2]
    )
    if is_full:
        start, lengths = (broadcast_to(size_value(x, "int64"), (batch, 1)) for x in (held, total))
        capacity, used = total, start
    else:
        lengths = in_shape(seqlens_k.astype("int64"), (batch, 1)) + 1
        start, used = _starts(block, lengths, count, key.shape[2], held, total)

    if do_rotary == 1:
        if cos is None or sin is None:
            raise ParseError("do_rotary needs the tables of cosines and sines")
        require_rank(cos, 2, "a table of cosines")
        positions, width = _positions(position_ids, start, count, is_prompt), 2 * cos.shape[1]

        def rotated(x: Expr, *tables: Expr) -> Expr:
            cosines, sines = (look_up(t, narrow(positions, 1, 0, x.shape[2])) for t in tables)
            return steps.rotated(x, cosines, sines, rotary_interleaved == 1, width)

        query, key = (rotated(x, cos, sin) for x in (query, key))
    key, value = (
        steps.after_past(past, new)
        if is_full
        else _cached(past, _harmless_padding(new, used, lengths), used, capacity)
        for past, new in ((past_key, key), (past_value, value))
    )

    if head_sink is None and smooth_softmax == 1:
        head_sink = constant(0, query.dtype)
    keys, queries = iota(capacity), steps.query_positions(count, steps.per_batch(start))
    last = steps.per_batch(lengths) - 1
    last = elementwise.minimum(last, queries) if causal else last
    conditions = [keys <= last]
    if local_window_size >= 0:
        # Only for padding do these differ. ONNX Runtime has a kernel for each, and chooses so.
        end = last if causal and (softcap > 0 or head_sink is not None) else queries
        conditions.append(keys > end - local_window_size)
    scores = steps.capped(steps.scaled_scores(query, key, scale or None), softcap)
    if attention_bias is not None:
        require_rank(attention_bias, 4, "a bias")
        given = checked_shape(attention_bias, (*attention_bias.shape[:3], total), "the bias")
        widths = [(0, 0)] * 3 + [(0, capacity - total)]
        attention_bias = padded(in_dtype(given, scores.dtype), widths)
    bias = steps.masked(attention_bias, conditions, scores.dtype)
    assert bias is not None
    scores = steps.biased(scores, bias)
    probabilities = softmax(scores) if head_sink is None else _with_sink(scores, head_sink)
    result = steps.weighted(probabilities, value)
    if attention_bias is not None or local_window_size >= 0:
        result = steps.zero_if_blind(result, bias)
    return [in_dtype(steps.merge_heads(result), query.dtype), key, value]
