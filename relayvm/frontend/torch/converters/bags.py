"""Embeddings that are combined bag by bag. The outputs that only gradients use are left out."""

from __future__ import annotations

from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes.indexing import (
    combine_segments,
    look_up,
    require_rising,
    segments_or_zero,
)
from relayvm.frontend.torch.registry import Node, converts, name_of
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.helpers import in_dtype, widened
from relayvm.ops.reduction import all_
from relayvm.ops.shape import expand_dims
from relayvm.ops.slices import strided_slice
from relayvm.ops.sorting import searchsorted

_MODES = ("add", "mean", "max")


def _bag_of_each(block: Builder, offsets: Expr, indices: Expr) -> Expr:
    starts, (length,) = in_dtype(offsets, "int64"), indices.shape
    first = strided_slice(starts, [0], [1])
    fits = ops.logical_and(all_(ops.equal(first, 0)), all_(starts <= from_sizes([length])))
    block.require(fits, "the offsets must start at 0, and stay within the indices")
    require_rising(block, starts, "the offsets are not in order")
    return searchsorted(starts, iota(length), right=True, dtype="int64") - 1


@converts("embedding_bag", "embedding_bag.padding_idx")
@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    block: Builder,
    node: Node,
    /,
    weight: Expr,
    indices: Expr,
    offsets: Expr,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Expr | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Expr]:
    count = offsets.shape[0] - int(include_last_offset)
    bags = _bag_of_each(block, offsets, indices)
    is_used = bags < from_sizes([count])
    if mode and include_last_offset:  # PyTorch's mean and maximum half count what lies past it.
        block.require(all_(is_used), "the last offset must be the number of indices")
    if padding_idx is not None:
        # A negative one counts from the end in the public operator, and means none in the others.
        is_public = not name_of(node.fx.target).startswith("aten::_")
        skipped = from_sizes([padding_idx + weight.shape[0] * (is_public and padding_idx < 0)])
        is_used = ops.logical_and(is_used, ops.not_equal(in_dtype(indices, "int64"), skipped))
    bags = ops.where(is_used, bags, -1)
    rows = widened(look_up(weight, indices))
    if per_sample_weights is not None:
        rows *= expand_dims(widened(block.expect(per_sample_weights, indices.shape)), 1)
    combine = segments_or_zero if mode else combine_segments
    return [combine(block, rows, bags, count, _MODES[mode])]
