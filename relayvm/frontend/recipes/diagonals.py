"""Diagonals of the matrices in the last two axes. A positive offset lies above the main one."""

from __future__ import annotations

from relayvm import sizes
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import linalg
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.elementwise import equal
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size


def diagonal(data: Expr, offset: int) -> Expr:
    rows, columns = data.shape[-2:]
    top, left = sizes.minimum(max(-offset, 0), rows), sizes.minimum(max(offset, 0), columns)
    length = sizes.minimum(rows - top, columns - left)
    square = narrow(narrow(data, -2, top, length), -1, left, length)
    return linalg.diagonal(square, -2, -1)


def eye(rows: Size, columns: Size, offset: int = 0) -> Expr:
    """A matrix that is true on one diagonal."""
    return equal(iota(columns) - expand_dims(iota(rows), 1), from_sizes([offset]))
