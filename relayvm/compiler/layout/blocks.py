"""Products in integers, where rows and weights are both quantised in blocks of the depth."""

from __future__ import annotations

import numpy as np

from relayvm import dtypes
from relayvm.compiler.passes.weights import Coded
from relayvm.ir.expr import Call, Constant, Expr
from relayvm.kernel.dots import DOT4_BYTES, DOT4_INT8
from relayvm.ops.core.shapes import Array
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.padding import padded
from relayvm.ops.qnn.conversions import WHOLE, dequantize
from relayvm.ops.qnn.products import is_zero
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import broadcast_to
from relayvm.ops.vm.blocks import block_matmul
from relayvm.ops.vm.packed import pack_panels
from relayvm.ops.vm.words import in_words
from relayvm.target import Processor

_MAX_BLOCK = 512  # A block's sum must be exact in float32.


def product_by_blocks(rows: Expr, weight: Coded, processor: Processor) -> Expr | None:
    """`rows`, if that is a call that dequantises such blocks, times (inputs, units) weights."""
    if not (isinstance(rows, Call) and rows.op is dequantize and rows.dtype == "float32"):
        return None
    (data, row_scales, row_zero), size = rows.args, rows.attrs.block_size
    kind, (depth, units) = weight.codes.dtype.name, weight.codes.shape
    if (
        data.dtype != "int8"
        or not is_zero(row_zero)
        or rows.attrs.axis % rows.rank != rows.rank - 1
    ):
        return None
    if (
        kind not in WHOLE
        or (bits := dtypes.bits(kind)) > 8
        or weight.levels
        or row_scales.dtype == "float64"
        or row_scales.rank > rows.rank
        or not np.isfinite(weight.scale).all()
    ):
        return None
    is_one_scale = len(weight.scale) == len(weight.zero) == 1
    if not (0 < size <= _MAX_BLOCK and size % (32 // bits) == 0):
        return None
    if weight.block_size != size and not is_one_scale:
        return None
    is_signed = DOT4_INT8.instruction(processor.features) is not None
    instruction = (DOT4_INT8 if is_signed else DOT4_BYTES).instruction(processor.features)
    # An instruction that adds pairs in 16 bits can take no code above 127.
    if instruction is None or (instruction.max_weight and bits == 8 and not _are_short(weight)):
        return None

    # The codes are the dot's first operand. Their zero points move with them into its range.
    blocks = -(-depth // size)
    shift = (-128 if is_signed and bits == 8 else 0) - int(dtypes.limits(kind)[0])
    codes = np.pad(weight.codes.astype("int16") + shift, [(0, blocks * size - depth), (0, 0)])
    zeros = weight.zero.astype("float32") + shift
    if not np.array_equal(zeros - shift, weight.zero):
        return None  # A fraction would lose digits.
    zeros = zeros.astype("uint8") if np.array_equal(zeros, zeros.astype("uint8")) else zeros

    def in_panels(values: Expr) -> Expr:
        return pack_panels(in_shape(values, (1, *values.shape)), processor.panel_width)

    def by_block(values: Array) -> Expr:
        return in_panels(Constant(np.broadcast_to(values, (blocks, units))))

    leading = data.shape[:-1]
    data = padded(data, [*[(0, 0)] * len(leading), (0, blocks * size - depth)])
    sums = sum_(in_shape(data, (*leading, blocks, size)).astype("int32"), -1).astype("float32")
    row_scales = broadcast_to(row_scales, sums.shape)
    return block_matmul(
        data,
        row_scales,
        sums + row_scales.astype("float32") * 0,  # Under an infinite scale, the terms sum to NaN.
        in_panels(in_words(Constant(codes), 0, 32 // bits)),
        by_block(weight.scale),
        Constant(zeros.reshape(())) if zeros.size == 1 else by_block(zeros),
        units=units,
        bits=bits,
        signed=is_signed,
    )


def _are_short(weight: Coded) -> bool:
    return weight.codes.dtype == "uint8" and bool(weight.codes.max(initial=0) < 128)
