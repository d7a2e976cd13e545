"""Operators that trade blocks of an image for channels or for batch entries."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.ops.core.operator import composite
from relayvm.ops.core.requirements import require_choice
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.ops.helpers import in_layout, in_shape
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import layout_order
from relayvm.ops.shape import transpose
from relayvm.sizes import Size

# The order within the deep tensor's channels of a block's row (y) and column (x), and the channel.
_DEPTH_ORDERS = {"DCR": "yxC", "CRD": "Cyx", "CDR": "Cyx"}  # TVM takes both spellings.


def _deep_layout(block_size: int, mode: str) -> str:
    require_choice(mode, list(_DEPTH_ORDERS), "mode")
    if block_size < 1:
        raise TypeCheckError(f"needs a positive block_size, but got {block_size}")
    return f"N{_DEPTH_ORDERS[mode]}HW"


def _channels_at(y: int, x: int, block_size: int, channels: int, mode: str) -> Array:
    """The deep channels that hold one position of each block."""
    cell, channel = y * block_size + x, np.arange(channels)
    return cell * channels + channel if mode == "DCR" else channel * block_size**2 + cell


def _depth_to_space_reference(data: Array, block_size: int, layout: str, mode: str) -> Array:
    deep = data.transpose(layout_order(layout, "NCHW"))
    batch, depth, height, width = deep.shape
    channels = depth // block_size**2
    wide = np.empty((batch, channels, height * block_size, width * block_size), data.dtype)
    for y, x in np.ndindex(block_size, block_size):
        chosen = _channels_at(y, x, block_size, channels, mode)
        wide[:, :, y::block_size, x::block_size] = deep[:, chosen]
    return wide.transpose(layout_order("NCHW", layout))


@composite(
    "nn.depth_to_space",
    reference=_depth_to_space_reference,
    samples=[
        case("f32[n, 8, h, 3]", block_size=2),
        case("i8[1, 2, w, 18]", block_size=3, layout="NHWC", mode="CRD"),
    ],
)
def depth_to_space(data: Expr, *, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Expr:
    """Channels spread over square blocks. In mode "DCR" the channel varies fastest."""
    deep, data = _deep_layout(block_size, mode), in_layout(data, layout, "NCHW")
    batch, depth, height, width = data.shape
    channels = depth // block_size**2
    size = {"N": batch, "C": channels, "H": height, "W": width, "y": block_size, "x": block_size}
    moved = in_layout(in_shape(data, [size[letter] for letter in deep]), deep, "NCHyWx")
    result = in_shape(moved, (batch, channels, height * block_size, width * block_size))
    return in_layout(result, "NCHW", layout)


def _space_to_depth_reference(data: Array, block_size: int, layout: str, mode: str) -> Array:
    wide = data.transpose(layout_order(layout, "NCHW"))
    batch, channels, height, width = wide.shape
    shape = (batch, channels * block_size**2, height // block_size, width // block_size)
    deep = np.empty(shape, data.dtype)
    for y, x in np.ndindex(block_size, block_size):
        chosen = _channels_at(y, x, block_size, channels, mode)
        deep[:, chosen] = wide[:, :, y::block_size, x::block_size]
    return deep.transpose(layout_order("NCHW", layout))


@composite(
    "nn.space_to_depth",
    reference=_space_to_depth_reference,
    samples=[
        case("f32[n, c, 4, 6]", block_size=2),
        case("i8[1, 3, 6, c]", block_size=3, layout="NHWC", mode="CRD"),
    ],
)
def space_to_depth(data: Expr, *, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Expr:
    """The inverse of `depth_to_space`."""
    deep, data = _deep_layout(block_size, mode), in_layout(data, layout, "NCHW")
    batch, channels = data.shape[:2]
    height, width = (length // block_size for length in data.shape[2:])
    split = in_shape(data, (batch, channels, height, block_size, width, block_size))
    moved = in_layout(split, "NCHyWx", deep)
    result = in_shape(moved, (batch, channels * block_size**2, height, width))
    return in_layout(result, "NCHW", layout)


def _edges(
    data: Expr, block_shape: Sequence[int], edges: Sequence[Sequence[Size]], sign: int
) -> list[tuple[Size, Size]]:
    """Widths for all axes, from those of the axes that have blocks."""
    require_rank(data, 1 + len(block_shape), "data", or_more=True)
    if len(edges) != len(block_shape) or min(block_shape, default=1) < 1:
        raise TypeCheckError("needs a positive block size and a pair of widths for each axis")
    widths = [(0, 0), *((sign * before, sign * after) for before, after in edges)]
    return widths + [(0, 0)] * (data.rank - len(widths))


def _cells(block_shape: Sequence[int]) -> list[tuple[slice, ...]]:
    """For each position in a block, the index that picks it from every block."""
    return [
        (slice(None), *(slice(at, None, size) for at, size in zip(cell, block_shape, strict=True)))
        for cell in np.ndindex(*block_shape)
    ]


def _space_to_batch_reference(
    data: Array, block_shape: Sequence[int], paddings: Sequence[Sequence[int]], pad_value: float
) -> Array:
    widths = np.array([(0, 0), *paddings, *[(0, 0)] * (data.ndim - 1 - len(paddings))])
    whole = np.pad(data, widths, constant_values=pad_value)
    return np.concatenate([whole[cell] for cell in _cells(block_shape)])


@composite(
    "nn.space_to_batch_nd",
    reference=_space_to_batch_reference,
    samples=[
        case("f32[n, 3, 4, c]", block_shape=(2, 3), paddings=((1, 0), (0, 2)), pad_value=5),
        case("i8[2, m]", block_shape=(2,), paddings=((0, 1),)),
    ],
)
def space_to_batch_nd(
    data: Expr,
    *,
    block_shape: Sequence[int],
    paddings: Sequence[Sequence[Size]],
    pad_value: float = 0,
) -> Expr:
    """`data` padded, and each position of a block made into batch entries of its own."""
    data = padded(data, _edges(data, block_shape, paddings, 1), pad_value)
    count = len(block_shape)
    batch, rest = data.shape[0], data.shape[1 + count :]
    places = [length // size for length, size in zip(data.shape[1:], block_shape, strict=False)]
    pairs = [size for pair in zip(places, block_shape, strict=True) for size in pair]
    split, end = in_shape(data, (batch, *pairs, *rest)), 1 + 2 * count
    moved = transpose(split, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, split.rank)])
    return in_shape(moved, (math.prod(block_shape) * batch, *places, *rest))


def _batch_to_space_reference(
    data: Array, block_shape: Sequence[int], crops: Sequence[Sequence[int]]
) -> Array:
    parts = np.split(data, math.prod(block_shape))
    factors = [1, *block_shape, *[1] * (data.ndim - 1 - len(block_shape))]
    whole = np.empty(np.multiply(parts[0].shape, factors), data.dtype)
    for cell, part in zip(_cells(block_shape), parts, strict=True):
        whole[cell] = part
    return whole[:, *(slice(before, -after or None) for before, after in crops)]


@composite(
    "nn.batch_to_space_nd",
    reference=_batch_to_space_reference,
    samples=[
        case("f32[12, h, 2, c]", block_shape=(2, 3), crops=((1, 0), (0, 2))),
        case("i8[4, m]", block_shape=(2,), crops=((0, 0),)),
    ],
)
def batch_to_space_nd(
    data: Expr, *, block_shape: Sequence[int], crops: Sequence[Sequence[Size]]
) -> Expr:
    """The inverse of `space_to_batch_nd`."""
    widths, count = _edges(data, block_shape, crops, -1), len(block_shape)
    batch = data.shape[0] // math.prod(block_shape)
    places, rest = data.shape[1 : 1 + count], data.shape[1 + count :]
    split = in_shape(data, (*block_shape, batch, *places, *rest))
    pairs = [axis for a in range(count) for axis in (count + 1 + a, a)]
    moved = transpose(split, [count, *pairs, *range(1 + 2 * count, split.rank)])
    lengths = [n * size for n, size in zip(places, block_shape, strict=True)]
    return padded(in_shape(moved, (batch, *lengths, *rest)), widths)


def _reorg_reference(data: Array, stride: int) -> Array:
    batch, channels, height, width = data.shape
    wide = data.reshape(batch, channels // stride**2, height * stride, width * stride)
    parts = [wide[:, :, y::stride, x::stride] for y, x in np.ndindex(stride, stride)]
    shape = batch, channels * stride**2, height // stride, width // stride
    return np.concatenate(parts, 1).reshape(shape)


@composite(
    "vision.yolo_reorg", reference=_reorg_reference, samples=[case("f32[n, 8, 4, 6]", stride=2)]
)
def yolo_reorg(data: Expr, *, stride: int) -> Expr:
    """Darknet's `reorg`: `space_to_depth` of the same elements, seen as a larger image."""
    require_rank(data, 4, "data")
    _deep_layout(stride, "DCR")
    batch, channels, height, width = data.shape
    wide = in_shape(data, (batch, channels // stride**2, height * stride, width * stride))
    shape = batch, channels * stride**2, height // stride, width // stride
    return in_shape(space_to_depth(wide, stride), shape)
