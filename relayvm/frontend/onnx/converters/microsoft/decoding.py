"""GroupQueryAttention and RotaryEmbedding, the operators of decoder-only language models."""

from __future__ import annotations

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters import attention as standard
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes import attention as steps
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.creation import iota
from relayvm.ops.indexing import take
from relayvm.ops.nn.composing import expect_rank, in_dtype, in_shape, padded, size_value
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.shape import broadcast_to, concatenate, split
from relayvm.sizes import Size


@converts("RotaryEmbedding", domain=DOMAIN)
def rotary_embedding(
    x: Expr,
    position_ids: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Expr:
    if is_packed_batching or scale != 1:
        raise UnsupportedError("is_packed_batching and a scale are not supported")
    expect_rank(x, 3, "data", or_more=True)
    expect_rank(cos, 2, "a table of cosines")
    if position_ids.rank < 2:  # It is the position of the first token.
        position_ids = in_shape(position_ids, (1, 1)) + iota(x.shape[-2], position_ids.dtype)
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


def _with_sink(scores: Expr, sink: Expr) -> Expr:
    """The softmax over the scores and one more for each head, whose share goes to no key."""
    extra = in_shape(in_dtype(sink, scores.dtype), (sizes.product(sink.shape), 1, 1))
    column = broadcast_to(steps.grouped_like(extra, scores), (*scores.shape[:-1], 1))
    return steps.features(softmax(concatenate([scores, column], -1)), 0, scores.shape[-1])


@converts("GroupQueryAttention", domain=DOMAIN)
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
    do_rotary: bool = False,
    local_window_size: int = -1,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> list[Expr]:
    """Batch entries differ in length, and the past may be a buffer with room to spare."""
    if key is None or value is None:
        packed = steps.split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = block.fields(split(packed, [num_heads, num_heads + kv_num_heads], 1))
    else:
        query = steps.split_heads(query, num_heads)
        key, value = (steps.split_heads(x, kv_num_heads) for x in (key, value))
    batch, _, count, _ = query.shape
    total = block.read_size(total_sequence_length, "total", signed=False)
    capacity = total if past_key is None else sizes.maximum(total, past_key.shape[2])

    # A first prompt has no past, and may be padded on the right.
    lengths = in_shape(seqlens_k.astype("int64"), (batch, 1)) + 1
    has_past = size_value(1 - sizes.equal(count, total), "int64")
    used = (lengths - size_value(count, "int64")) * has_past
    room = size_value(0 if past_key is None else past_key.shape[2], "int64")
    fits = elementwise.logical_and(used <= room, lengths <= size_value(total, "int64"))
    is_valid = reduction.all_(
        elementwise.logical_and(fits, elementwise.logical_and(used >= 0, lengths > 0))
    )
    used = block.checked(used, is_valid, "seqlens_k does not fit the past and the total length")

    if do_rotary:
        if cos is None or sin is None:
            raise ParseError("do_rotary needs the tables of cosines and sines")
        expect_rank(cos, 2, "a table of cosines")
        positions = used + iota(count) if position_ids is None else position_ids
        angles = [take(table, positions, 0, mode="raise") for table in (cos, sin)]
        query, key = (
            steps.rotated(x, angles[0], angles[1], rotary_interleaved, 2 * cos.shape[1])
            for x in (query, key)
        )
    key, value = _cached(past_key, key, used, capacity), _cached(past_value, value, used, capacity)

    keys, queries = iota(capacity), steps.query_positions(count, steps.per_batch(used))
    conditions = [keys <= queries] if causal else [keys < steps.per_batch(lengths)]
    if local_window_size >= 0:
        conditions.append(keys > queries - local_window_size)
    scores = steps.capped(steps.scaled_scores(query, key, scale or None), softcap)
    if attention_bias is not None:
        expect_rank(attention_bias, 4, "a bias")
        widths = [(0, 0)] * 3 + [(0, capacity - attention_bias.shape[3])]
        attention_bias = padded(in_dtype(attention_bias, scores.dtype), widths)
    scores = steps.biased(scores, steps.masked(attention_bias, conditions, scores.dtype))
    if head_sink is None and smooth_softmax == 1:
        head_sink = constant(0, scores.dtype)
    probabilities = softmax(scores) if head_sink is None else _with_sink(scores, head_sink)
    result = steps.merge_heads(steps.weighted(probabilities, value))
    return [in_dtype(result, query.dtype), key, value]
