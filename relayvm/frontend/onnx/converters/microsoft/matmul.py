"""Matrix products with folded transposes, and with weights of a few bits."""

from __future__ import annotations

from relayvm import sizes
from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.reshaping import permuted
from relayvm.ir.expr import Expr
from relayvm.ops import creation, elementwise
from relayvm.ops.helpers import cast_to, in_dtype, in_shape, widened
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import dense
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import concatenate, expand_dims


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
