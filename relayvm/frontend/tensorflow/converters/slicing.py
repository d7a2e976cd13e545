"""Slicing, splitting and joining."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.operands import take_one, with_axis
from relayvm.frontend.recipes import slicing
from relayvm.frontend.recipes.reshaping import expanded
from relayvm.frontend.recipes.slicing import FAR
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import slices as ops
from relayvm.ops.core import normalize_axis
from relayvm.ops.helpers import in_shape
from relayvm.ops.shape import stack
from relayvm.sizes import Size


@converts("Pack")
def pack(values: Sequence[Expr], *, axis: int) -> Expr:
    return stack(values, axis)


@converts("Unpack")
def unpack(block: Builder, /, x: Expr, *, num: int, axis: int) -> list[Expr]:
    axis = normalize_axis(axis, x.rank)
    x = block.expect(x, [*x.shape[:axis], num, *x.shape[axis + 1 :]])
    return [take_one(x, index, axis) for index in range(num)]


@converts("ConcatV2")
def concat(block: Builder, /, values: Sequence[Expr], axis: Expr) -> Expr:
    return with_axis(block, axis, values[0].rank, lambda at: slicing.concatenate(values, at))


@converts("Concat")
def concat_v1(block: Builder, /, axis: Expr, values: Sequence[Expr]) -> Expr:
    return concat(block, values, axis)


@converts("Split")
def split(block: Builder, /, axis: Expr, x: Expr, *, num_split: int) -> Expr:
    return with_axis(block, axis, x.rank, lambda at: ops.split(x, num_split, at))


@converts("SplitV")
def split_by_sizes(
    block: Builder, /, x: Expr, size_splits: Expr, axis: Expr, *, num_split: int
) -> Expr:
    stated = block.read_sizes(block.expect(size_splits, [num_split]), "n")

    def along(at: int) -> Expr:
        rest = x.shape[at] - sum(sizes.maximum(length, 0) for length in stated)
        lengths = [sizes.select(sizes.equal(length, -1), rest, length) for length in stated]
        return slicing.split(block, x, lengths, at)

    return with_axis(block, axis, x.rank, along)


@converts("Slice")
def slice_(block: Builder, /, x: Expr, begin: Expr, size: Expr) -> Expr:
    starts = block.read_sizes(block.expect(begin, [x.rank]), "start")
    lengths = block.read_sizes(block.expect(size, [x.rank]), "n")
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        length = sizes.select(sizes.equal(length, -1), x.shape[axis] - start, length)
        x = block.emit(slicing.narrow(x, axis, start, length))
    return x


@dataclass
class _Subscript:
    """What stands between Python's brackets, with a range for every axis of the tensor."""

    ranges: list[tuple[Size, Size, Size]] = field(default_factory=list)
    picks: dict[int, Size] = field(default_factory=dict)  # The axes that an integer removes.
    sources: list[int | None] = field(default_factory=list)  # For each result axis; None is new.

    def add_range(self, begin: Size = 0, end: Size = FAR, step: Size = 1) -> None:
        self.sources.append(len(self.ranges))
        self.ranges.append((begin, end, step))

    def add_pick(self, index: Size) -> None:
        self.picks[len(self.ranges)] = index
        self.ranges.append((0, FAR, 1))


@dataclass(frozen=True)
class _Masks(AttributeGroup):
    """Each mask has a bit for every entry between the brackets."""

    begin_mask: int
    end_mask: int
    ellipsis_mask: int
    new_axis_mask: int
    shrink_axis_mask: int


def _subscript(block: Builder, masks: _Masks, rank: int, bounds: Sequence[Expr]) -> _Subscript:
    entries = list(zip(*(block.read_sizes(bound) for bound in bounds), strict=True))

    def marked(mask: int) -> set[int]:
        return {at for at in range(len(entries)) if mask >> at & 1}

    ellipses = marked(masks.ellipsis_mask)
    new_axes = marked(masks.new_axis_mask) - ellipses
    skipped = rank - (len(entries) - len(ellipses) - len(new_axes))
    if len(ellipses) > 1 or skipped < 0:
        raise TypeCheckError(f"a slice can have one ellipsis, and at most {rank} indices")
    found = _Subscript()
    for at, (begin, end, step) in enumerate(entries):
        if at in ellipses:
            for _ in range(skipped):
                found.add_range()
        elif at in new_axes:
            found.sources.append(None)
        elif at in marked(masks.shrink_axis_mask):
            found.add_pick(begin)
        else:
            far = sizes.select(step < 0, -FAR, FAR)
            first = sizes.select(step < 0, -1, 0) if at in marked(masks.begin_mask) else begin
            found.add_range(first, far if at in marked(masks.end_mask) else end, step)
    while len(found.ranges) < rank:
        found.add_range()
    return found


def _ranges_of(x: Expr, subscript: _Subscript) -> Expr:
    cut = {axis: bounds for axis, bounds in enumerate(subscript.ranges) if bounds != (0, FAR, 1)}
    return ops.strided_slice(x, *zip(*cut.values(), strict=True), axes=list(cut)) if cut else x


@converts("StridedSlice")
def strided_slice(block: Builder, /, x: Expr, *bounds: Expr, masks: _Masks) -> Expr:
    subscript = _subscript(block, masks, x.rank, bounds)
    x = _ranges_of(x, subscript)
    shape = [1 if axis is None else x.shape[axis] for axis in subscript.sources]
    for axis, index in reversed(subscript.picks.items()):
        x = take_one(x, index, axis)
    return in_shape(x, shape)


@converts("TensorStridedSliceUpdate")
def update_slice(
    block: Builder, /, x: Expr, begin: Expr, end: Expr, strides: Expr, value: Expr, *, masks: _Masks
) -> Expr:
    subscript = _subscript(block, masks, x.rank, [begin, end, strides])
    window, ranges = list(_ranges_of(x, subscript).shape), list(subscript.ranges)
    value = expanded(value, [1 if axis is None else window[axis] for axis in subscript.sources])
    for axis, index in subscript.picks.items():
        # An index out of range gives an empty range, which the value then does not fit.
        window[axis] = 1
        ranges[axis] = (index, sizes.select(sizes.equal(index, -1), FAR, index + 1), 1)
    begins, ends, steps = ([bounds[part] for bounds in ranges] for part in range(3))
    return ops.set_slice(x, in_shape(value, window), begins, ends, steps)
