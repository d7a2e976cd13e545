"""Sliding windows and layouts, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.kernel.scalar import Operand, Scalar, guard
from relayvm.kernel.tensor import Index, Tensor
from relayvm.ops.core.requirements import require
from relayvm.ops.core.shapes import Array, replaced, require_rank
from relayvm.ops.shape import transpose
from relayvm.sizes import Size

PerAxis: TypeAlias = Size | Sequence[Size]


def spatial_letters(count: int) -> str:
    return "DHW"[-count:]


def layout_order(source: str, target: str) -> list[int]:
    """The axes with which `transpose` turns one layout into another."""
    if sorted(source) != sorted(target):
        raise TypeCheckError(f'cannot rearrange the layout "{source}" as "{target}"')
    return [source.index(letter) for letter in target]


def relayout(data: Tensor, source: str, target: str) -> Tensor:
    require_rank(data, len(source), f"an operand in layout {source}")
    result: Tensor = transpose.define(data, axes=layout_order(source, target))
    return result


def per_axis(value: PerAxis, count: int, what: str) -> tuple[Size, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(values) not in (1, count):
        raise TypeCheckError(f"needs {count} values for {what}, but got {len(values)}")
    return values * (count // len(values))


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis."""

    size: Size
    stride: Size
    dilation: Size
    before: Size
    after: Size

    def span(self, places: Size = 1) -> Size:
        """The length that so many places of the window cover."""
        return (places - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def places(self, length: Size) -> Size:
        """How often the window fits on an axis of this length, with nothing checked."""
        return sizes.floor_divide(length + self.before + self.after - self.span(), self.stride) + 1

    def count(self, length: Size, *, ceil_mode: bool = False) -> Size:
        """`places` for an operator's definition, which requires the window to be sound."""
        for step in (self.size, self.stride, self.dilation):
            require(step > 0, "needs a positive window, stride and dilation, but got {}", step)
        is_padding = (self.before >= 0) & (self.after >= 0)
        require(is_padding, "cannot pad by {} and {}", self.before, self.after)
        padded, span = length + self.before + self.after, self.span()
        slack = self.stride - 1 if ceil_mode else 0
        fits = padded + slack - span + self.stride >= 0
        require(fits, "has a window of {} on a padded size of {}", span, padded)
        count = self.places(length + slack)
        if not ceil_mode:
            return count
        # A window that would start in the trailing padding is left out.
        return sizes.minimum(count, sizes.ceil_divide(length + self.before, self.stride))

    def position(self, place: Size, offset: Size) -> Size:
        return place * self.stride + offset * self.dilation - self.before


def make_windows(
    shape: Sequence[Size], strides: PerAxis, dilation: PerAxis, padding: PerAxis
) -> list[Window]:
    """`padding` has one value, one for each axis, or all the beginnings and then all the ends."""
    count = len(shape)
    is_two_sided = isinstance(padding, Sequence) and len(padding) == 2 * count
    pads = per_axis(padding, 2 * count if is_two_sided else count, "padding")
    steps = per_axis(strides, count, "strides"), per_axis(dilation, count, "dilation")
    return [Window(*each) for each in zip(shape, *steps, pads[:count], pads[-count:], strict=True)]


def positions(windows: Sequence[Window], places: Index, offsets: Index) -> Index:
    return tuple(w.position(p, k) for w, p, k in zip(windows, places, offsets, strict=True))


def is_inside(index: Index, shape: Sequence[Size]) -> Size:
    inside: Size = 1
    for position, length in zip(index, shape, strict=True):
        inside = inside & (position >= 0) & (position < length)
    return inside


def read_padded(data: Tensor, index: Index, first: int, count: int, fill: Operand) -> Scalar:
    """`data[index]`, or `fill` if that lies outside on one of `count` axes from `first`."""
    at, lengths = index[first : first + count], data.shape[first : first + count]
    # A masked load from a page that is not mapped is slow, so a row outside borrows one inside.
    row = sizes.maximum(sizes.minimum(at[0], lengths[0] - 1), 0) if len(at) > 1 else at[0]
    return guard(is_inside(at, lengths), data[replaced(index, first, row)], fill)


def reference_views(
    data: Array, windows: Sequence[Any], fill: float, *, ceil_mode: bool = False
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each offset in the window, what it sees of a channel-first array at every place."""
    counts = [w.count(n, ceil_mode=ceil_mode) for w, n in zip(windows, data.shape[2:], strict=True)]
    pads = [(0, 0), (0, 0), *((w.before, w.after + w.stride) for w in windows)]
    padded = np.pad(data, pads, constant_values=np.array(fill).astype(data.dtype))
    for offset in np.ndindex(*(w.size for w in windows)):
        picks = [
            k * w.dilation + w.stride * np.arange(n)
            for w, k, n in zip(windows, offset, counts, strict=True)
        ]
        yield offset, padded[(..., *np.ix_(*picks))]
