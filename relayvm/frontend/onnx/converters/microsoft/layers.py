"""The Gelu family, normalisations with the sums before them, and fused products."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.errors import ParseError
from relayvm.frontend.onnx.converters.convolution import conv
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.converters.normalization import layer_normalization, rms_normalization
from relayvm.frontend.onnx.converters.products import gemm
from relayvm.frontend.onnx.converters.quantization import dequantized
from relayvm.frontend.onnx.named_activations import activation_named
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.windows import Filtering
from relayvm.frontend.recipes.activations import gelu, swish
from relayvm.frontend.recipes.indexing import look_up
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.reshaping import permuted
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import require_rank
from relayvm.ops.creation import iota, zeros
from relayvm.ops.helpers import checked_shape


@converts("Gelu", "BiasGelu", domain=DOMAIN)
def exact_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return gelu(x if bias is None else x + bias, approximate="none")


@converts("FastGelu", domain=DOMAIN)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@converts("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return swish(x, alpha=alpha)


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


@converts("QEmbedLayerNormalization", domain=DOMAIN)
def q_embed_layer_normalization(
    input_ids: Expr,
    segment_ids: Expr | None,
    words: Expr,
    positions: Expr,
    segments: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None,
    word_scale: Expr,
    position_scale: Expr,
    segment_scale: Expr | None,
    gamma_scale: Expr,
    beta_scale: Expr,
    word_zero: Expr,
    position_zero: Expr,
    segment_zero: Expr | None,
    gamma_zero: Expr,
    beta_zero: Expr,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    if segments is not None:
        if segment_scale is None:
            raise ParseError("segment_embedding needs a scale")
        segments = dequantized(segments, segment_scale, segment_zero)
    return embed_layer_normalization(
        input_ids,
        segment_ids,
        dequantized(words, word_scale, word_zero),
        dequantized(positions, position_scale, position_zero),
        segments,
        dequantized(gamma, gamma_scale, gamma_zero),
        dequantized(beta, beta_scale, beta_zero),
        mask,
        epsilon=epsilon,
    )[:2]


def _arranged(x: Expr, moves_batch: bool, transposes: bool) -> Expr:
    order = list(range(x.rank))
    if moves_batch and x.rank > 2:
        order = [*order[1:-1], 0, order[-1]]
    if transposes:
        order[-2:] = order[:-3:-1]
    return permuted(x, order)


@converts("FusedMatMul", "TransposeMatMul", domain=DOMAIN)
def fused_mat_mul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Expr:
    result = product(_arranged(a, transBatchA, transA), _arranged(b, transBatchB, transB))
    return result if alpha == 1 else result * alpha


@converts("FusedGemm", domain=DOMAIN)
def fused_gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: bool = False,
    transB: bool = False,
) -> Expr:
    result = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if not activation:
        return result
    function, defaults = activation_named(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return function(
        result, **{k: v if given.get(k) is None else given[k] for k, v in defaults.items()}
    )


@converts("FusedConv", domain=DOMAIN)
def fused_conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    addend: Expr | None = None,
    *,
    how: Filtering,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Expr:
    result = conv(x, weight, bias, how=how)
    if addend is not None:
        result = result + checked_shape(addend, result.shape, "the addend")
    if not activation:
        return result
    function, names = activation_named(activation)
    if names and len(activation_params) != len(names):
        raise ParseError(
            f"{activation} needs {len(names)} activation_params, but has {len(activation_params)}"
        )
    return function(result, **dict(zip(names, activation_params, strict=False)))


@converts("GemmFastGelu", domain=DOMAIN)
def gemm_fast_gelu(x: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    return fast_gelu(product(x, weight), bias)
