"""Attention and RotaryEmbedding."""

from __future__ import annotations

import math

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.recipes import attention as steps
from relayvm.frontend.recipes.indexing import look_up
from relayvm.ir.expr import Expr
from relayvm.ops.core import require_rank
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_dtype, size_value
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.nn.padding import padded
from relayvm.sizes import Size


def _for_all_keys(mask: Expr, count: Size) -> Expr:
    """A mask that stops short of the last keys shuts them out."""
    if mask.rank == 0:
        return mask
    widths = [(0, 0)] * (mask.rank - 1) + [(0, sizes.maximum(count - mask.shape[-1], 0))]
    return padded(mask, widths, 0 if mask.dtype == "bool" else -math.inf)


@converts("Attention")
def attention(
    node: Node,
    /,
    query: Expr,
    key: Expr,
    value: Expr,
    attn_mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    nonpad_kv_seqlen: Expr | None = None,
    *,
    is_causal: bool,
    qk_matmul_output_mode: int,
    softcap: float,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    right_window_size: int = -1,
    scale: float | None = None,
    softmax_precision: int | None = None,
) -> list[Expr]:
    """Scores are never less precise than float32, whatever `softmax_precision` allows."""
    if (past_key is None) != (past_value is None):
        raise ParseError("past_key and past_value must be given together")
    if not 0 <= qk_matmul_output_mode <= 3:
        raise ParseError(f"{qk_matmul_output_mode} is not a qk_matmul_output_mode")
    is_merged = query.rank == 3
    if is_merged:
        query = steps.split_heads(query, q_num_heads)
        key, value = (steps.split_heads(x, kv_num_heads) for x in (key, value))
    key, value = steps.after_past(past_key, key), steps.after_past(past_value, value)
    raw = steps.scaled_scores(query, key, scale)
    query_count, key_count = raw.shape[-2:]

    keys, conditions = iota(key_count), []
    first: Expr | Size = 0 if past_key is None else past_key.shape[2]
    if nonpad_kv_seqlen is not None:
        conditions.append(keys < steps.per_batch(nonpad_kv_seqlen))
        first = steps.per_batch(nonpad_kv_seqlen) - size_value(query_count, "int64")
    queries = steps.query_positions(query_count, first)
    if left_window_size >= 0:
        conditions.append(keys >= queries - left_window_size)
    can_be_empty = bool(conditions) or attn_mask is not None
    if is_causal and past_key is not None:
        # In ONNX Runtime a single query after a past sees all the new keys, however many.
        ahead = sizes.equal(query_count, 1) * (key_count - past_key.shape[2] - query_count)
        conditions.append(keys <= queries + size_value(ahead, "int64"))
    elif is_causal or right_window_size >= 0:
        conditions.append(keys <= queries + (0 if is_causal else right_window_size))
    if attn_mask is not None and attn_mask.dtype != "bool":
        attn_mask = in_dtype(attn_mask, raw.dtype)
    if attn_mask is not None and node.opset >= 24:
        attn_mask = _for_all_keys(attn_mask, key_count)
    if attn_mask is not None and attn_mask.dtype == "bool":
        conditions, attn_mask = [*conditions, attn_mask], None
    bias = steps.masked(attn_mask, conditions, raw.dtype)

    def without_empty_rows(rows: Expr) -> Expr:
        if bias is None or bias.rank == 0 or not can_be_empty:
            return rows
        return steps.zero_if_blind(rows, bias)

    capped = steps.capped(raw, softcap)
    scores = steps.biased(capped, bias)
    is_double = softmax_precision and dtype_of(softmax_precision) == "float64"
    probabilities = in_dtype(
        softmax(in_dtype(scores, "float64") if is_double else scores), raw.dtype
    )
    result = in_dtype(without_empty_rows(steps.weighted(probabilities, value)), query.dtype)
    shown = steps.by_head((raw, capped, scores, probabilities)[qk_matmul_output_mode])
    if qk_matmul_output_mode == 3:
        shown = without_empty_rows(shown)
    return [
        steps.merge_heads(result) if is_merged else result,
        key,
        value,
        in_dtype(shown, query.dtype),
    ]


@converts("RotaryEmbedding")
def rotary_embedding(
    x: Expr,
    cos: Expr,
    sin: Expr,
    position_ids: Expr | None = None,
    *,
    interleaved: bool,
    rotary_embedding_dim: Size,
    num_heads: Size | None = None,
) -> Expr:
    heads = x if x.rank == 4 else steps.split_heads(x, num_heads)
    if position_ids is not None:
        cos, sin = (look_up(table, position_ids) for table in (cos, sin))
    for table in (cos, sin):
        require_rank(table, 3, "angles for each batch entry and position")
    width = heads.shape[3] if rotary_embedding_dim == 0 else rotary_embedding_dim
    result = steps.rotated(heads, cos, sin, bool(interleaved), width)
    return result if x.rank == 4 else steps.merge_heads(result)
