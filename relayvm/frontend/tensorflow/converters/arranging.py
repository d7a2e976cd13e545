"""Operators that reorder, repeat or pad elements."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import (
    as_scalar,
    check_axes,
    constant,
    constant_input,
    names_axis,
    with_axes,
)
from relayvm.frontend.recipes import slicing
from relayvm.frontend.recipes.ranges import checked_lengths
from relayvm.frontend.recipes.reshaping import permuted
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import shape
from relayvm.ops.core import normalize_axis
from relayvm.ops.nn import blocks, padding
from relayvm.sizes import Size


@converts("Transpose", "ConjugateTranspose")
def transpose(x: Expr, perm: Expr) -> Expr:
    return permuted(x, constant_input(perm, "the order of the axes").tolist())


@converts("Tile")
def tile(block: Builder, /, x: Expr, multiples: Expr) -> Expr:
    counts = block.read_sizes(block.expect(multiples, [x.rank]), "repeats", signed=False)
    return x if set(counts) <= {1} else shape.tile(x, counts)


def _reversed(x: Expr, axes: Sequence[int]) -> Expr:
    for axis in axes:
        x = shape.reverse(x, axis)
    return x


@converts("ReverseV2")
def reverse(block: Builder, /, x: Expr, axes: Expr) -> Expr:
    x = check_axes(block, x, block.read_sizes(axes, "axis"))
    return with_axes(block, axes, x.rank, lambda chosen: _reversed(x, chosen))


@converts("Reverse")
def reverse_v1(block: Builder, /, x: Expr, dims: Expr) -> Expr:
    flags = constant_input(block.expect(dims, [x.rank]), "the choice of axes")
    return _reversed(x, flags.nonzero()[0].tolist())


@converts("ReverseSequence")
def reverse_sequence(
    block: Builder, /, x: Expr, lengths: Expr, *, seq_dim: int, batch_dim: int
) -> Expr:
    lengths = checked_lengths(block, lengths, x.shape[normalize_axis(seq_dim, x.rank)])
    return shape.reverse_sequence(x, lengths, seq_dim, batch_dim)


@converts("Roll")
def roll(block: Builder, /, x: Expr, shift: Expr, axes: Expr) -> Expr:
    pairs = list(zip(block.read_sizes(axes, "axis"), block.read_sizes(shift), strict=True))
    for axis, _ in pairs:
        x = check_axes(block, x, [axis])
    for axis in range(x.rank):
        total = sum(names_axis([given], axis, x.rank) * places for given, places in pairs)
        x = slicing.roll(x, total, axis)
    return x


def _widths(block: Builder, pairs: Expr, count: int) -> list[tuple[Size, Size]]:
    """The widths before and after each of `count` axes."""
    widths = block.read_sizes(block.expect(pairs, [count, 2]), "width", signed=False)
    block.require(sizes.product(n >= 0 for n in widths), "a width must not be negative")
    return list(zip(widths[::2], widths[1::2], strict=True))


@converts("Pad", "PadV2")
def pad(block: Builder, /, x: Expr, paddings: Expr, value: Expr | None = None) -> Expr:
    fill = constant(0, x.dtype) if value is None else as_scalar(value)
    return padding.pad(x, fill, _widths(block, paddings, x.rank))


@converts("MirrorPad")
def mirror_pad(block: Builder, /, x: Expr, paddings: Expr, *, mode: str) -> Expr:
    widths = _widths(block, paddings, x.rank)
    widest = [sizes.maximum(length - (mode == "REFLECT"), 0) for length in x.shape]
    fits = sizes.product(n <= top for pair, top in zip(widths, widest, strict=True) for n in pair)
    x = block.checked(x, fits, "the padding is wider than what it mirrors")
    return padding.pad(x, constant(0, x.dtype), widths, mode.lower())


def _layout(data_format: str) -> str:
    if data_format not in ("NHWC", "NCHW"):
        raise UnsupportedError(f"the data format {data_format} is not supported")
    return data_format


@converts("SpaceToDepth")
def space_to_depth(x: Expr, *, block_size: int, data_format: str) -> Expr:
    return blocks.space_to_depth(x, block_size, _layout(data_format))


@converts("DepthToSpace")
def depth_to_space(x: Expr, *, block_size: int, data_format: str) -> Expr:
    return blocks.depth_to_space(x, block_size, _layout(data_format))


@converts("SpaceToBatchND")
def space_to_batch_nd(block: Builder, /, x: Expr, block_shape: Expr, paddings: Expr) -> Expr:
    cell = constant_input(block_shape, "the block shape").tolist()
    return blocks.space_to_batch_nd(x, cell, _widths(block, paddings, len(cell)))


@converts("BatchToSpaceND")
def batch_to_space_nd(block: Builder, /, x: Expr, block_shape: Expr, crops: Expr) -> Expr:
    cell = constant_input(block_shape, "the block shape").tolist()
    return blocks.batch_to_space_nd(x, cell, _widths(block, crops, len(cell)))


@converts("SpaceToBatch")
def space_to_batch(block: Builder, /, x: Expr, paddings: Expr, *, block_size: int) -> Expr:
    return blocks.space_to_batch_nd(x, [block_size] * 2, _widths(block, paddings, 2))


@converts("BatchToSpace")
def batch_to_space(block: Builder, /, x: Expr, crops: Expr, *, block_size: int) -> Expr:
    return blocks.batch_to_space_nd(x, [block_size] * 2, _widths(block, crops, 2))
