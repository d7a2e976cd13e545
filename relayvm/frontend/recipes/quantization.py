"""Unpacking narrow codes, and rounding activations in blocks."""

from __future__ import annotations

from relayvm.frontend.recipes.reshaping import merge_axes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise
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
