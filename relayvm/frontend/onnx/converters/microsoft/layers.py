"""The Gelu family, normalisations with the sums before them, and fused or quantised products."""

from __future__ import annotations

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.converters.normalization import layer_normalization, rms_normalization
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.activations import gelu
from relayvm.frontend.recipes.indexing import look_up
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.reshaping import permuted
from relayvm.ir.expr import Expr
from relayvm.ops import creation, elementwise, reduction
from relayvm.ops.core import require_rank
from relayvm.ops.creation import iota, zeros
from relayvm.ops.elementwise import sigmoid
from relayvm.ops.helpers import cast_to, in_dtype, in_shape, widened
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import dense
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import concatenate, expand_dims


@converts("Gelu", "BiasGelu", domain=DOMAIN)
def exact_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return gelu(x if bias is None else x + bias, approximate="none")


@converts("FastGelu", domain=DOMAIN)
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@converts("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * sigmoid(x * alpha)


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


def _arranged(x: Expr, moves_batch: bool, transposes: bool) -> Expr:
    order = list(range(x.rank))
    if moves_batch and x.rank > 2:
        order = [*order[1:-1], 0, order[-1]]
    if transposes:
        order[-2:] = order[:-3:-1]
    return permuted(x, order)


@converts("FusedMatMul", domain=DOMAIN)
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


def _unpacked(packed: Expr, bits: int, rows: int, columns: int) -> Expr:
    """A matrix of codes, of which each row starts a new byte and fills it from the low bits."""
    per_byte = 8 // bits
    width = sizes.ceil_divide(columns, per_byte)
    grid = in_shape(packed, (rows, width, 1))
    fields = [
        elementwise.bitwise_and(elementwise.right_shift(grid, shift), (1 << bits) - 1)
        for shift in range(0, 8, bits)
    ]
    codes = in_shape(concatenate(fields, -1), (rows, width * per_byte))
    return padded(codes, [(0, 0), (0, columns - width * per_byte)])


@converts("MatMulNBits", domain=DOMAIN)
def mat_mul_n_bits(
    a: Expr,
    b: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    g_idx: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Expr:
    """The weights are dequantised, which is at least as exact as any `accuracy_level`."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights need 2, 4 or 8 bits, but have {bits}")
    if block_size < 1:
        raise ParseError(f"block_size cannot be {block_size}")
    if 0 in b.shape:  # This is how a model leaves out a projection, such as an unused adapter.
        nothing = creation.zeros((*a.shape[:-1], N), a.dtype)
        return nothing if bias is None else nothing + bias
    blocks = -(-K // block_size)
    scales = widened(in_shape(scales, (N, blocks)))
    if zero_points is None:
        zeros = elementwise.ones_like(scales) * (1 << bits - 1)
    elif zero_points.dtype == "uint8":
        zeros = _unpacked(zero_points, bits, N, blocks).astype(scales.dtype)
    else:
        zeros = in_dtype(in_shape(zero_points, (N, blocks)), scales.dtype)

    codes = _unpacked(b, bits, N, blocks * block_size).astype(scales.dtype)
    cropping = [(0, 0), (0, K - blocks * block_size)]
    if g_idx is None:
        steps = in_shape(codes, (N, blocks, block_size)) - expand_dims(zeros, -1)
        weight = padded(in_shape(steps * expand_dims(scales, -1), codes.shape), cropping)
    else:
        groups = take(g_idx, creation.iota(K), 0, mode="raise")
        zeros, scales = (take(x, groups, 1, mode="raise") for x in (zeros, scales))
        weight = (padded(codes, cropping) - zeros) * scales
    result = dense(a, cast_to(weight, a.dtype))
    return result if bias is None else result + bias
