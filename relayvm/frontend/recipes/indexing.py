"""Reading and writing at indices that come from data."""

from __future__ import annotations

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis
from relayvm.ir.expr import Expr
from relayvm.ops import indexing
from relayvm.ops.helpers import in_shape


def from_start(indices: Expr) -> Expr:
    """`indices`, for a framework in which a negative one is an error, and not from the end."""
    known = indices.tensor_type.values
    if indices.dtype in dtypes.UNSIGNED or (known and all(sizes.prove(i >= 0) for i in known)):
        return indices
    return indexing.non_negative(indices)


def coordinates_first(indices: Expr) -> Expr:
    """Most frameworks list coordinates along the last axis, and Relay along the first."""
    return move_axis(indices, -1, 0)


def positions(block: Builder, mask: Expr) -> Expr:
    """The indices at which a vector is not zero."""
    found = block.emit(indexing.argwhere(mask, "int64"))
    return in_shape(found, found.shape[:1])


def look_up(table: Expr, ids: Expr) -> Expr:
    """The rows of a table. An id that has none, a negative one included, fails the run."""
    return indexing.take(table, from_start(ids), 0, mode="raise")
