"""Operators that fit a tensor to the shape of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.ops.core import (
    Array,
    Index,
    Numbers,
    Scalar,
    Tensor,
    case,
    composite,
    compute,
    normalize_axes,
    op,
    reduce_over,
    require,
)
from relayvm.ops.core.shapes import require_broadcast
from relayvm.ops.shape import broadcast_to, reshape, sliced
from relayvm.sizes import Size, Symbol


def _spliced(
    shape: Sequence[Size],
    other: Sequence[Size],
    lhs_begin: int,
    lhs_end: int | None,
    rhs_begin: int,
    rhs_end: int | None,
) -> list[Any]:
    result = list(shape)
    result[lhs_begin:lhs_end] = other[rhs_begin:rhs_end]
    return result


@composite(
    reference=lambda data, like, **ends: data.reshape(_spliced(data.shape, like.shape, **ends)),
    samples=[
        case("f32[n, 6]", "i8[3, n, 2]"),
        case("f32[n, 6, 2]", "f32[5, 2, 3]", lhs_begin=1, lhs_end=-1, rhs_begin=1),
    ],
)
def reshape_like(
    block: BlockBuilder,
    /,
    data: Expr,
    shape_like: Expr,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Expr:
    """`data` reshaped, with a range of its sizes replaced by a range of `shape_like`'s."""
    shape = _spliced(data.shape, shape_like.shape, lhs_begin, lhs_end, rhs_begin, rhs_end)
    return reshape(data, shape, allowzero=True)


@composite(
    reference=lambda data, like: np.broadcast_to(data, like.shape),
    samples=[case("f32[n, 1]", "i8[2, n, m]")],
)
def broadcast_to_like(block: BlockBuilder, /, data: Expr, broadcast_type: Expr) -> Expr:
    """`data`, broadcast to the shape of another tensor."""
    return broadcast_to(data, broadcast_type.shape)


def _slice_like_reference(data: Array, like: Array, axes: Sequence[int] | None) -> Array:
    for axis in axes or range(min(data.ndim, like.ndim)):
        data = np.take(data, np.arange(like.shape[axis % data.ndim]), axis)
    return data


@op(
    reference=_slice_like_reference,
    samples=[case("f32[20, n, 3]", "i8[m, 2]"), case("f32[n, 20]", "f32[1, m]", axes=(-1,))],
)
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    """`data`, cropped to the sizes of `shape_like` on some axes, or on all that they share."""
    for axis in normalize_axes(axes or range(min(data.rank, shape_like.rank)), data.rank):
        require(axis < shape_like.rank, f"has no size for axis {axis}")
        length, most = shape_like.shape[axis], data.shape[axis]
        require(length <= most, "cannot crop size {} to {}", most, length)
        data = sliced(data, axis, 0, length)
    return data


def _collapse_reference(data: Array, shape: Sequence[int]) -> Any:
    padded = (1,) * (data.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    wide = data.astype(float) if data.dtype.name in dtypes.FLOATS else data
    return wide.sum(axes).reshape(shape)


@op(
    reference=_collapse_reference,
    samples=[
        case("f32[2, n, m]", shape=(Symbol.named("n"), 1)),
        case("i32[19, m]", shape=(Symbol.named("k"), 1)),
    ],
)
def collapse_sum(data: Numbers, *, shape: Sequence[Size]) -> Tensor:
    """`data`, summed down to a shape that broadcasts to it."""
    dropped = data.rank - len(shape)
    require(dropped >= 0, f"cannot raise the rank from {data.rank} to {len(shape)}")
    spans = list(data.shape[:dropped])
    for length, to in zip(data.shape[dropped:], shape, strict=True):
        require_broadcast(to, length)
        spans.append(1 if to == length else sizes.select(sizes.equal(to, 1), length, 1))

    def element(i: Index) -> Scalar:
        first = (0,) * dropped + i
        return reduce_over(
            "add", spans, lambda k: data[[a + b for a, b in zip(first, k, strict=True)]]
        )

    return compute(shape, element)


@composite(
    reference=lambda data, like: _collapse_reference(data, like.shape),
    samples=[case("f32[n, 3, m]", "f32[1, m]")],
)
def collapse_sum_like(block: BlockBuilder, /, data: Expr, collapse_type: Expr) -> Expr:
    """`data`, summed down to the shape of another tensor that broadcasts to it."""
    return collapse_sum(data, collapse_type.shape)


@composite(
    reference=_collapse_reference,
    samples=[case("f32[n, 3, m]", np.array([3, 1])), case("i32[n, 2]", "i32[1] in 1..3")],
)
def collapse_sum_to(block: BlockBuilder, /, data: Expr, shape: Expr) -> Expr:
    """`collapse_sum`, with a tensor in place of the attribute."""
    return collapse_sum(data, block.read_sizes(shape, signed=False))
