"""Operators that read at indices, or find them. On the CPU a negative index is an error."""

from __future__ import annotations

from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import with_axis
from relayvm.frontend.recipes.indexing import coordinates_first, from_start, positions
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops import indexing, sorting
from relayvm.ops.helpers import in_dtype


@converts("GatherV2")
def gather_along(block: Builder, /, x: Expr, indices: Expr, axis: Expr, *, batch_dims: int) -> Expr:
    chosen = from_start(indices)
    return with_axis(
        block, axis, x.rank, lambda at: indexing.take(x, chosen, at, batch_dims, "raise")
    )


@converts("Gather", "ResourceGather")
def gather(
    x: Expr, indices: Expr, *, validate_indices: bool, batch_dims: int = 0, dtype: str = ""
) -> Expr:
    shared = batch_dims + indices.rank * (batch_dims < 0)
    return indexing.take(x, from_start(indices), shared, shared, "raise")


@converts("GatherNd", "ResourceGatherNd")
def gather_nd(x: Expr, indices: Expr, *, dtype: str = "") -> Expr:
    return indexing.gather_nd(x, coordinates_first(from_start(indices)))


@converts("Where")
def where(condition: Expr) -> Expr:
    return indexing.argwhere(condition, "int64")


@converts("ListDiff")
def list_diff(block: Builder, /, x: Expr, y: Expr, *, out_idx: str) -> list[Expr]:
    if (x.rank, y.rank) != (1, 1):
        raise TypeCheckError(f"expected vectors, but got {x.checked_type} and {y.checked_type}")
    ordered = sorting.sort(y)
    is_absent = ops.equal(*(sorting.searchsorted(ordered, x, right) for right in (False, True)))
    kept = positions(block, ops.logical_or(is_absent, ops.not_equal(x, x)))
    return [indexing.take(x, kept, 0), in_dtype(kept, out_idx)]


@converts("UnravelIndex")
def unravel_index(indices: Expr, dims: Expr) -> Expr:
    return indexing.unravel_index(indices, dims)
