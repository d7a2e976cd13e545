"""Operators that read at indices, or find them. Only subscripts and `take` count from the end."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.indexing import from_start, look_up, positions
from relayvm.frontend.recipes.reshaping import common_shape, expanded, flat, permuted
from relayvm.frontend.torch.axes import at_least_1d
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.subscripts import read_subscript
from relayvm.ir.expr import Expr
from relayvm.ops import indexing
from relayvm.ops.creation import iota
from relayvm.ops.cumulative import cumsum
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import repeat
from relayvm.ops.sorting import searchsorted
from relayvm.sizes import Size


@converts("embedding")
def embedding(
    weight: Expr, indices: Expr, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Expr:
    """The options are for gradients only."""
    return look_up(weight, indices)


@converts("index_select")
def index_select(x: Expr, dim: int, index: Expr) -> Expr:
    chosen = indexing.take(at_least_1d(x), from_start(at_least_1d(index)), dim, mode="raise")
    return chosen if x.rank else in_shape(chosen, ())


@converts("gather")
def gather(x: Expr, dim: int, index: Expr, *, sparse_grad: bool) -> Expr:
    chosen = indexing.gather(at_least_1d(x), from_start(at_least_1d(index)), axis=dim)
    return in_shape(chosen, index.shape)


@converts("take")
def take(x: Expr, index: Expr) -> Expr:
    return indexing.take(x, index, mode="raise")


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(block: Builder, /, x: Expr, indices: Sequence[Expr | None]) -> Expr:
    subscript = read_subscript(block, x, indices)
    if len(subscript.indices) == 1:
        ((axis, only),) = subscript.indices.items()
        return indexing.take(subscript.data, only, axis, mode="raise")
    data = permuted(subscript.data, subscript.order)
    return permuted(indexing.adv_index([data, *subscript.indices.values()]), subscript.result_order)


@converts("nonzero")
def nonzero(x: Expr) -> Expr:
    return indexing.argwhere(x, "int64")


@converts("nonzero_numpy", "where")
def nonzero_by_axis(block: Builder, /, x: Expr) -> list[Expr]:
    rows = block.emit(nonzero(at_least_1d(x)))
    return [take_one(rows, axis, 1) for axis in range(max(x.rank, 1))]


@converts("masked_select")
def masked_select(block: Builder, /, x: Expr, mask: Expr) -> Expr:
    shape = common_shape(x.shape, mask.shape)
    return indexing.take(expanded(x, shape), positions(block, flat(expanded(mask, shape))))


@converts("repeat_interleave.Tensor")
def repeated_positions(block: Builder, /, repeats: Expr, *, output_size: Size | None) -> Expr:
    counts = in_dtype(from_start(repeats), "int64")
    total = block.read_size(sum_(counts), "n", signed=False)
    found = searchsorted(cumsum(counts, 0), iota(total), right=True, dtype="int64")
    return found if output_size is None else block.expect(found, [output_size])


@converts("repeat_interleave.self_int", "repeat_interleave.self_Tensor")
def repeat_interleave(
    block: Builder, /, x: Expr, repeats: Expr | Size, dim: int | None, *, output_size: Size | None
) -> Expr:
    if not isinstance(repeats, Expr):
        return repeat(x, repeats, dim)
    x, axis = (flat(x), 0) if dim is None else (x, dim)
    counts = expanded(repeats, [x.shape[axis]])
    return indexing.take(x, repeated_positions(block, counts, output_size=output_size), axis)
