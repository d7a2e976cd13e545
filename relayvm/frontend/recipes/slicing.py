"""Cutting tensors along an axis or a diagonal, and putting the pieces together again."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.ir.expr import Expr
from relayvm.ops import linalg, slices
from relayvm.ops import shape as ops
from relayvm.ops.core import normalize_axis, replaced
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.elementwise import equal
from relayvm.ops.nn.padding import padded
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size

# A bound beyond the end of any axis.
FAR = 2**62


def narrow(data: Expr, axis: int, start: Size, length: Size) -> Expr:
    """Exactly `length` slices, or a failure. Clamping would leave a minimum in the type."""
    if start == 0 and length == data.shape[axis]:
        return data
    if sizes.prove((start >= 0) & (length >= 0) & (start + length <= data.shape[axis])):
        return slices.strided_slice(data, [start], [start + length], [1], [axis])
    return slices.narrow(data, axis, start, length)


def split(block: Builder, data: Expr, lengths: Sequence[Size], axis: int) -> Expr:
    """A tuple of parts that have these lengths."""
    *cuts, total = itertools.accumulate(lengths)
    message = f"the sizes of the {len(lengths)} parts must add up to the axis"
    fits = sizes.equal(total, data.shape[normalize_axis(axis, data.rank)])
    return block.emit(slices.split(block.checked(data, fits, message), cuts, axis))


def unstack(block: Builder, data: Expr, count: int, axis: int) -> list[Expr]:
    """Each slice of an axis, which must have `count` of them."""
    axis = normalize_axis(axis, data.rank)
    data = block.expect(data, replaced(data.shape, axis, count))
    return [take_one(data, index, axis) for index in range(count)]


def lengthened(data: Expr, length: Size) -> Expr:
    """`data` with rows of zeros after its own, up to `length`."""
    return padded(data, [(0, length - data.shape[0]), *[(0, 0)] * (data.rank - 1)])


def concatenate(parts: Sequence[Expr], axis: int) -> Expr:
    return ops.concatenate(parts, axis) if len(parts) > 1 else parts[0]


def roll(data: Expr, shift: Size, axis: int) -> Expr:
    """Each slice moved `shift` places on, and around the end."""
    if shift == 0:
        return data
    length = data.shape[axis]
    moved = shift % sizes.maximum(length, 1)
    parts = [narrow(data, axis, length - moved, moved), narrow(data, axis, 0, length - moved)]
    return ops.concatenate(parts, axis)


def diagonal(data: Expr, offset: int) -> Expr:
    """A diagonal of the matrices in the last two axes. A positive offset is above the main one."""
    rows, columns = data.shape[-2:]
    top, left = sizes.minimum(max(-offset, 0), rows), sizes.minimum(max(offset, 0), columns)
    length = sizes.minimum(rows - top, columns - left)
    square = narrow(narrow(data, -2, top, length), -1, left, length)
    return linalg.diagonal(square, -2, -1)


def eye(rows: Size, columns: Size, offset: int = 0) -> Expr:
    """A matrix that is true on one diagonal."""
    return equal(iota(columns) - expand_dims(iota(rows), 1), from_sizes([offset]))
