"""Weights that are quantised in blocks. Each becomes one `qnn.dequantize` of its narrow codes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import ParseError, TypeCheckError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters.microsoft import DOMAIN
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.products import product
from relayvm.frontend.recipes.quantization import unpacked
from relayvm.frontend.recipes.ranges import all_below
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.core import normalize_axis, replaced, require_rank
from relayvm.ops.creation import zeros
from relayvm.ops.elementwise import logical_and, where
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape, size_value, widened
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import dense
from relayvm.ops.qnn.blocks import rounded_in_blocks
from relayvm.ops.qnn.conversions import dequantize
from relayvm.sizes import Size

_FP4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_FP4 = tuple(sign * float(np.float32(x)) for sign in (1, -1) for x in _FP4_MAGNITUDES)
# Quantiles of the normal distribution, as the QLoRA paper lists them.
_NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def _block_count(length: Size, block_size: int) -> Size:
    if block_size < 1:
        raise ParseError(f"block_size cannot be {block_size}")
    return sizes.ceil_divide(length, block_size)


def _byte_count(packed: Expr, count: Size, bits: int) -> Size:
    """How many elements of `packed` hold `count` codes."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights need 2, 4 or 8 bits, but have {bits}")
    if packed.dtype != "uint8":
        raise TypeCheckError(f"packed codes must be uint8, but are {packed.dtype}")
    return sizes.ceil_divide(count * bits, 8)


def _stored(x: Expr, shape: Sequence[Size], what: str) -> Expr:
    """`x` in this shape. Older quantisers store it with its axes merged."""
    if x.rank == len(shape):
        return checked_shape(x, shape, what)
    return in_shape(checked_shape(flat(x), [sizes.product(shape)], what), shape)


def _zero_points(given: Expr | None, bits: int, shape: Sequence[Size]) -> Expr:
    """Those of packed codes, for blocks of this shape. The default is the middle code."""
    if given is None:
        return constant(1 << bits - 1, f"uint{bits}")
    if given.dtype in dtypes.FLOATS:
        return _stored(given, shape, "the zero points")
    *rows, count = shape
    packed = _stored(given, (*rows, _byte_count(given, count, bits)), "the zero points")
    return unpacked(packed, bits, count)


def _order_of_groups(groups: Expr, block_size: int) -> Expr | None:
    """An order of the depth that makes each group a block, if there is one."""
    if not isinstance(groups, Constant):
        return None
    order = np.argsort(groups.data, kind="stable")
    is_even = np.array_equal(groups.data[order], np.arange(order.size) // block_size)
    return constant(order, "int32") if is_even else None


@converts("MatMulNBits", domain=DOMAIN, only={"weight_prepacked": 0})
def mat_mul_n_bits(
    block: Builder,
    /,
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
    def biased(result: Expr) -> Expr:
        return result if bias is None else result + checked_shape(bias, [N], "the bias")

    a = checked_shape(a, (*a.shape[:-1], K), "the activations")
    if 0 in b.shape:  # This is how a model leaves out a projection, such as an unused adapter.
        return biased(zeros((*a.shape[:-1], N), a.dtype))
    count = _block_count(K, block_size)
    packed = _stored(b, (N, count, _byte_count(b, block_size, bits)), "the weights")
    codes = unpacked(merge_axes(packed, 1, 3), bits, K)
    scales = _stored(scales, (N, count), "the scales")
    zero, rows = _zero_points(zero_points, bits, (N, count)), widened(a)
    if g_idx is not None:
        is_padded = g_idx.shape == (count * block_size,)
        groups = narrow(g_idx, 0, 0, K) if is_padded else checked_shape(g_idx, [K], "g_idx")
        exist = all_below(groups, count)
        groups = block.checked(groups, exist, f"g_idx must name one of the {count} groups")
        if (order := _order_of_groups(groups, block_size)) is not None:
            rows, codes = take(rows, order, -1), take(codes, order, -1)
        else:
            scales, block_size = take(scales, groups, 1), 1
            zero = take(zero, groups, 1) if zero.rank else zero
    elif accuracy_level == 4 and isinstance(b, Constant) and zero.dtype not in dtypes.FLOATS:
        # ONNX Runtime too rounds only beside stored weights with whole zero points, and no groups.
        rows = rounded_in_blocks(rows, block_size)
    weight = dequantize(codes, scales, zero, 1, block_size=block_size)
    return biased(in_dtype(dense(rows, weight), a.dtype))


@converts("MatMulBnb4", domain=DOMAIN)
def mat_mul_bnb4(
    a: Expr,
    b: Expr,
    absmax: Expr,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: bool = False,
    transB: bool = True,
) -> Expr:
    """The blocks run over the flat weight. `training_mode` changes no result."""
    if quant_type not in (0, 1):
        raise ParseError(f"quant_type must be 0 for FP4 or 1 for NF4, but is {quant_type}")
    packed = _stored(b, [_byte_count(b, N * K, 4)], "the weights")
    codes = unpacked(packed, 4, N * K, high_first=True)
    scales = _stored(absmax, [_block_count(N * K, block_size)], "absmax")
    if K % block_size == 0:
        codes, scales = in_shape(codes, (N, K)), in_shape(scales, (N, K // block_size))
    levels, zero = (_FP4, _NF4)[quant_type], constant(0, "float32")
    values = dequantize(codes, scales, zero, codes.rank - 1, block_size=block_size, levels=levels)
    multiply = dense if transB else product
    return in_dtype(multiply(widened(a), in_shape(values, (N, K))), a.dtype)


def _slices_or_zeros(table: Expr, indices: Expr, axis: int) -> Expr:
    axis = normalize_axis(axis, table.rank)
    count = size_value(table.shape[axis], indices.dtype)
    exists = logical_and(indices >= -count, indices < count)
    found = take(table, where(exists, indices, 0), axis, mode="raise")
    return where(in_shape(exists, (*exists.shape, *[1] * (table.rank - axis - 1))), found, 0)


@converts("GatherBlockQuantized", domain=DOMAIN)
def gather_block_quantized(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """Only uint8 is packed. Narrow floats may share their scales, and have whole rows as blocks."""
    axis = normalize_axis(quantize_axis, data.rank)
    is_packed, is_float = data.dtype == "uint8", data.dtype in dtypes.NARROW_FLOATS
    if is_packed:
        data = unpacked(data, bits, data.shape[-1] * 8 // _byte_count(data, 8, bits))
    count = 1 if is_float and not block_size else _block_count(data.shape[axis], block_size)
    require_rank(scales, data.rank, "the scales")
    shape = replaced(scales.shape if is_float else data.shape, axis, count)
    scales = checked_shape(scales, shape, "the scales")
    if is_packed:
        zero = _zero_points(zero_points, bits, shape)
    elif zero_points is None:
        zero = constant(0, "int32")
    else:
        zero = checked_shape(zero_points, shape, "the zero points")
    table = dequantize(data, scales, zero, axis, block_size=block_size)
    return in_dtype(_slices_or_zeros(table, indices, gather_axis), scales.dtype)
