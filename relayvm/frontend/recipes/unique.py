"""The distinct slices of a tensor."""

from __future__ import annotations

from typing import NamedTuple

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis
from relayvm.ir.expr import Expr
from relayvm.ops.creation import iota
from relayvm.ops.elementwise import isnan, where
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import take
from relayvm.ops.reduction import any_
from relayvm.ops.shape import concatenate, expand_dims
from relayvm.ops.sorting import group_rows


class Distinct(NamedTuple):
    values: Expr
    first: Expr  # Where each value first appears.
    inverse: Expr  # Which value each slice of the data has.
    counts: Expr


def distinct(
    block: Builder, x: Expr, axis: int, *, in_order: bool, nans_differ: bool = False
) -> Distinct:
    """The distinct slices along an axis: sorted if `in_order`, and otherwise as they first appear."""
    slices = move_axis(x, axis, 0)
    rows = in_shape(slices, [slices.shape[0], sizes.product(slices.shape[1:])])
    if nans_differ and x.dtype in dtypes.FLOATS:
        own = expand_dims(iota(rows.shape[0], "float64"), 1)
        marks = where(any_(isnan(rows), 1, True), own, 0)
        rows = concatenate([in_dtype(rows, "float64"), marks], 1)
    first, inverse, total, counts = block.fields(group_rows(rows, in_order, "int64"))
    count = block.read_size(total, "distinct", signed=False)
    first, counts = (take(padded, iota(count), axis=0) for padded in (first, counts))
    return Distinct(take(x, first, axis=axis), first, inverse, counts)
