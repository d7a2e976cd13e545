"""Operators that order elements, search among ordered ones, or find the distinct ones."""

from __future__ import annotations

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis, take_one
from relayvm.frontend.recipes.indexing import distinct, from_start, positions, segment_sizes
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import Number, as_tensor
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.ops import elementwise as ops
from relayvm.ops import sorting
from relayvm.ops.creation import iota
from relayvm.ops.cumulative import cumsum
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.indexing import gather, take
from relayvm.ops.reduction import any_
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size


@converts("topk")
def top_k(x: Expr, k: Size, dim: int, largest: bool, sorted: bool = True) -> list[Expr]:
    """The result is always sorted, which is one of the orders that `sorted=False` allows."""
    if not x.rank:
        return [x, as_tensor(0, "int64")]
    both = sorting.topk(x, k, dim, is_ascend=not largest, dtype="int64", allowzero=True)
    return [TupleGetItem(both, 0), TupleGetItem(both, 1)]


@converts("sort", "sort.stable")
def sort(x: Expr, dim: int, descending: bool, *, stable: bool | None = None) -> list[Expr]:
    """The sort is always stable."""
    return top_k(x, x.shape[dim] if x.rank else 1, dim, descending)


@converts("argsort", "argsort.stable")
def argsort(x: Expr, dim: int, descending: bool, *, stable: bool | None = None) -> Expr:
    return sort(x, dim, descending)[1]


@converts("kthvalue")
def kth_value(x: Expr, k: Size, dim: int, keepdim: bool) -> list[Expr]:
    smallest = top_k(x, k, dim, largest=False)
    if not x.rank:
        return smallest
    found = [take_one(part, k - 1, dim % x.rank) for part in smallest]
    return [expand_dims(part, dim % x.rank) for part in found] if keepdim else found


@converts("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    node: Node,
    /,
    rows: Expr,
    values: Number,
    *,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Expr | None,
) -> Expr:
    if side not in (None, "left", "right"):
        raise ParseError(f'side must be "left" or "right", but is "{side}"')
    rows = rows if sorter is None else gather(rows, from_start(sorter), axis=-1)
    return bucketize(node, values, rows, out_int32=out_int32, right=right or side == "right")


@converts("bucketize.Tensor", "bucketize.Scalar")
def bucketize(node: Node, /, values: Number, rows: Expr, *, out_int32: bool, right: bool) -> Expr:
    dtype = node.common_dtype
    return sorting.searchsorted(
        in_dtype(rows, dtype), as_tensor(values, dtype), right=right, dtype=node.dtype
    )


@converts("isin.Tensor_Tensor")
def is_in(node: Node, /, x: Expr, members: Expr, *, assume_unique: bool, invert: bool) -> Expr:
    x, members = (in_dtype(each, node.common_dtype) for each in (x, members))
    is_found = any_(ops.equal(expand_dims(x, x.rank), flat(members)), -1)
    return ops.logical_not(is_found) if invert else is_found


@converts("_unique2")
def unique(
    block: Builder, /, x: Expr, sorted: bool, return_inverse: bool, return_counts: bool
) -> list[Expr]:
    """PyTorch sorts even when it is not asked to."""
    found = distinct(block, flat(x), 0, in_order=True, nans_differ=True)
    return [found.values, in_shape(found.inverse, x.shape), found.counts]


@converts("unique_dim")
def unique_slices(
    block: Builder, /, x: Expr, dim: int, sorted: bool, return_inverse: bool, return_counts: bool
) -> list[Expr]:
    found = distinct(block, x, dim, in_order=True, nans_differ=True)
    return [found.values, found.inverse, found.counts]


@converts("unique_consecutive")
def unique_consecutive(
    block: Builder, /, x: Expr, return_inverse: bool, return_counts: bool, dim: int | None
) -> list[Expr]:
    if dim == -1 and x.rank:
        raise UnsupportedError("PyTorch exports dim=-1 with a wrong shape; count from the front")
    if dim is not None and x.rank:
        return _runs(block, x, dim)
    values, inverse, counts = _runs(block, flat(x), 0)
    return [values, in_shape(inverse, x.shape), counts]


def _runs(block: Builder, x: Expr, dim: int) -> list[Expr]:
    """The first of each run of equal slices, each slice's run, and the runs' lengths."""
    slices, places = move_axis(x, dim, 0), iota(x.shape[dim])
    differs = ops.not_equal(slices, take(slices, places - 1, 0, mode="clip"))
    is_new = ops.logical_or(any_(merge_axes(differs, 1, x.rank), 1), ops.equal(places, 0))
    starts = positions(block, is_new)
    inverse = cumsum(is_new, 0, "int64") - 1
    return [take(x, starts, dim), inverse, segment_sizes(block, inverse, starts.shape[0], 1)]
