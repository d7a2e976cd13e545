"""Rounding activations as a model runs, with a scale for each block of a row."""

from __future__ import annotations

from relayvm import sizes
from relayvm.ir.expr import Expr, const
from relayvm.ops.elementwise import abs_
from relayvm.ops.helpers import cast_to, in_shape
from relayvm.ops.nn.padding import padded
from relayvm.ops.qnn.conversions import dequantize, quantize
from relayvm.ops.reduction import max_


def rounded_in_blocks(x: Expr, block_size: int) -> Expr:
    """`x` in float32, rounded to int8 with a scale for each block of its last axis.

    NaN or infinity gets into its block's scale, and from there into all of the block.
    """
    x, (*rows, depth) = cast_to(x, "float32"), x.shape
    count = sizes.ceil_divide(depth, block_size)
    whole = padded(x, [*[(0, 0)] * len(rows), (0, count * block_size - depth)])
    blocks = in_shape(whole, (*rows, count, block_size))
    scale, zero = max_(abs_(blocks), -1) / 127, const(0, "int8")
    codes = quantize(x, scale, zero, -1, "int8", block_size, "TOEVEN")
    return dequantize(codes, scale, zero, -1, block_size=block_size)
