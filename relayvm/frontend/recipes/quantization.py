"""Unpacking narrow codes, and rounding activations in blocks."""

from __future__ import annotations

from relayvm import sizes
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes.reshaping import merge_axes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise, reduction
from relayvm.ops.helpers import in_shape, widened
from relayvm.ops.nn.padding import padded
from relayvm.ops.qnn.conversions import dequantize, quantize
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.sizes import Size


def unpacked(packed: Expr, bits: int, count: Size, *, high_first: bool = False) -> Expr:
    """The first `count` unsigned codes in each row of bytes, one to an element."""
    if bits < 8:
        shifts = range(0, 8, bits)[:: -1 if high_first else 1]
        column = expand_dims(packed, packed.rank)
        fields = [
            elementwise.bitwise_and(elementwise.right_shift(column, shift), (1 << bits) - 1)
            for shift in shifts
        ]
        codes = concatenate(fields, -1).astype(f"uint{bits}")
        packed = merge_axes(codes, packed.rank - 1, codes.rank)
    return narrow(packed, packed.rank - 1, 0, count)


def rounded_in_blocks(x: Expr, block_size: int) -> Expr:
    """`x` in float32, rounded to int8 with a scale for each block of its last axis.

    NaN or infinity gets into its block's scale, and from there into all of the block.
    """
    x, (*rows, depth) = widened(x), x.shape
    count = sizes.ceil_divide(depth, block_size)
    whole = padded(x, [*[(0, 0)] * len(rows), (0, count * block_size - depth)])
    blocks = in_shape(whole, (*rows, count, block_size))
    scale, zero = reduction.max_(elementwise.abs_(blocks), -1) / 127, constant(0, "int8")
    codes = quantize(x, scale, zero, -1, "int8", block_size, "TOEVEN")
    return dequantize(codes, scale, zero, -1, block_size=block_size)
