"""Layer normalisation, fused with the additions before it."""

from __future__ import annotations

from relayvm.errors import ParseError
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.converters.normalization import layer_normalization, rms_normalization
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.indexing import look_up
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import require_rank
from relayvm.ops.creation import iota, zeros


@converts("SkipLayerNormalization", domain=DOMAIN)
def skip_layer_normalization(
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    total = x + skip if bias is None else x + bias + skip
    return [*layer_normalization(total, gamma, beta, epsilon=epsilon), total]


@converts("SkipSimplifiedLayerNormalization", domain=DOMAIN)
def skip_simplified_layer_normalization(
    x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr]:
    total = x + skip if bias is None else x + bias + skip
    result, factor = rms_normalization(total, gamma, epsilon=epsilon)
    return [result, elementwise.zeros_like(factor), factor, total]


@converts("EmbedLayerNormalization", domain=DOMAIN)
def embed_layer_normalization(
    input_ids: Expr,
    segment_ids: Expr | None,
    word_embedding: Expr,
    position_embedding: Expr,
    segment_embedding: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    position_ids: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Expr]:
    """`mask_index_type` only tells whether the graph uses the second output."""
    require_rank(input_ids, 2, "input_ids")
    batch, length = input_ids.shape
    positions = iota(length) if position_ids is None else position_ids
    total = look_up(word_embedding, input_ids) + look_up(position_embedding, positions)
    if segment_ids is not None and segment_embedding is not None:
        total = total + look_up(segment_embedding, segment_ids)
    elif segment_ids is not None or segment_embedding is not None:
        raise ParseError("segment_ids and segment_embedding must be given together")
    if mask is None:
        lengths = zeros((batch,), "int32")
    else:
        lengths = reduction.sum_(elementwise.equal(mask, 1).astype("int32"), 1)
    return [layer_normalization(total, gamma, beta, epsilon=epsilon)[0], lengths, total]
