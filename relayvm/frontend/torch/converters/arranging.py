"""Operators that reorder, repeat or pad elements."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis
from relayvm.frontend.recipes import slicing
from relayvm.frontend.recipes.reshaping import flat, merge_axes, permuted
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number, as_tensor, at_least_1d, axis_of
from relayvm.ir.expr import Expr
from relayvm.ops import shape, slices
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn import blocks, padding
from relayvm.sizes import Size

converts("permute")(permuted)


@converts("transpose.int", "swapaxes", "swapdims")
def transpose(x: Expr, a: int, b: int) -> Expr:
    swapped = {axis_of(x, a): axis_of(x, b), axis_of(x, b): axis_of(x, a)}
    return permuted(x, [swapped.get(axis, axis) for axis in range(x.rank)])


@converts("t", "numpy_T")
def reverse_axes(x: Expr) -> Expr:
    return permuted(x, range(x.rank)[::-1])


@converts("mT")
def transpose_matrices(x: Expr) -> Expr:
    return transpose(x, -2, -1)


@converts("movedim.int")
def move_dim(x: Expr, source: int, target: int) -> Expr:
    return move_axis(x, source, target) if x.rank else x


@converts("repeat", "tile")
def repeat(x: Expr, counts: Sequence[Size]) -> Expr:
    return shape.tile(x, counts)


@converts("flip")
def flip(x: Expr, dims: Sequence[int]) -> Expr:
    for dim in dims if x.rank else ():
        x = shape.reverse(x, dim)
    return x


@converts("roll")
def roll(x: Expr, shifts: Sequence[Size], dims: Sequence[int]) -> Expr:
    if not dims:
        return in_shape(slicing.roll(flat(x), shifts[0], 0), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = slicing.roll(x, shift, dim)
    return x


@converts("unfold")
def unfold(x: Expr, dim: int, size: Size, step: Size) -> Expr:
    axis = axis_of(x, dim)
    windows = slices.sliding_window(move_axis(at_least_1d(x), axis, -1), -1, [size], [step])
    return move_axis(windows, -2, axis) if x.rank else in_shape(windows, [size])


@converts("pixel_shuffle")
def pixel_shuffle(x: Expr, factor: int) -> Expr:
    images = blocks.depth_to_space(merge_axes(x, 0, x.rank - 3), factor, "NCHW", "CRD")
    return in_shape(images, x.shape[:-3] + images.shape[1:])


@converts("pixel_unshuffle")
def pixel_unshuffle(x: Expr, factor: int) -> Expr:
    images = blocks.space_to_depth(merge_axes(x, 0, x.rank - 3), factor, "NCHW", "CRD")
    return in_shape(images, x.shape[:-3] + images.shape[1:])


def _widths(x: Expr, pads: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists the last axis first."""
    given = list(zip(pads[::2], pads[1::2], strict=True))
    return [*[(0, 0)] * (x.rank - len(given)), *reversed(given)]


@converts("constant_pad_nd")
def constant_pad(x: Expr, pads: Sequence[Size], value: Number) -> Expr:
    return padding.pad(x, as_tensor(value, x.dtype), _widths(x, pads))


def _extended(x: Expr, pads: Sequence[Size], mode: str) -> Expr:
    """Unlike Relay's, this padding may repeat elements that a negative width then removes."""
    widths, zero = _widths(x, pads), as_tensor(0, x.dtype)
    added = [(sizes.maximum(a, 0), sizes.maximum(b, 0)) for a, b in widths]
    removed = [(sizes.minimum(a, 0), sizes.minimum(b, 0)) for a, b in widths]
    x = padding.pad(x, zero, added, mode)
    return x if added == widths else padding.pad(x, zero, removed)


def _within(block: Builder, x: Expr, pads: Sequence[Size], margin: int) -> Expr:
    pairs = zip(_widths(x, pads), x.shape, strict=True)
    fits = sizes.product(n + margin <= length for pair, length in pairs for n in pair if n != 0)
    return block.checked(x, fits, "the padding is wider than what it repeats")


@converts("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(block: Builder, /, x: Expr, pads: Sequence[Size]) -> Expr:
    return _extended(_within(block, x, pads, 1), pads, "reflect")


@converts("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(x: Expr, pads: Sequence[Size]) -> Expr:
    return _extended(x, pads, "edge")


@converts("pad")
def pad(block: Builder, /, x: Expr, pads: Sequence[Size], mode: str, value: Number | None) -> Expr:
    match mode:
        case "constant":
            return constant_pad(x, pads, 0 if value is None else value)
        case "reflect":
            return reflection_pad(block, x, pads)
        case "replicate":
            return replication_pad(x, pads)
        case "circular":
            x = _within(block, x, pads, 0)
            return padding.pad(x, as_tensor(0, x.dtype), _widths(x, pads), "wrap")
    raise UnsupportedError(f'the padding mode "{mode}" is not supported')
