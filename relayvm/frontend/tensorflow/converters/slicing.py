"""Slicing, splitting and joining, and the diagonals and bands of matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.operands import as_scalar, constant, constant_input, take_one, with_axis
from relayvm.frontend.recipes import slicing
from relayvm.frontend.recipes.reshaping import expanded, flat
from relayvm.frontend.recipes.slicing import FAR, diagonal
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import creation, slices
from relayvm.ops.elementwise import where
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.nn.padding import pad
from relayvm.ops.shape import stack
from relayvm.sizes import Size


@converts("Pack")
def pack(values: Sequence[Expr], *, axis: int) -> Expr:
    return stack(values, axis)


@converts("Unpack")
def unpack(block: Builder, /, x: Expr, *, num: int, axis: int) -> list[Expr]:
    return slicing.unstack(block, x, num, axis)


@converts("ConcatV2")
def concat(block: Builder, /, values: Sequence[Expr], axis: Expr) -> Expr:
    return with_axis(block, axis, values[0].rank, lambda at: slicing.concatenate(values, at))


@converts("Concat")
def concat_v1(block: Builder, /, axis: Expr, values: Sequence[Expr]) -> Expr:
    return concat(block, values, axis)


@converts("Split")
def split(block: Builder, /, axis: Expr, x: Expr, *, num_split: int) -> Expr:
    return with_axis(block, axis, x.rank, lambda at: slices.split(x, num_split, at))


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
    return slices.strided_slice(x, *zip(*cut.values(), strict=True), axes=list(cut)) if cut else x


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
    return slices.set_slice(x, in_shape(value, window), begins, ends, steps)


def _band(k: Expr | None) -> tuple[int, int]:
    """The lowest and the highest diagonal."""
    given = [0] if k is None else constant_input(k, "the choice of diagonals").ravel().tolist()
    if len(given) not in (1, 2) or given[0] > given[-1]:
        raise TypeCheckError(f"expected one diagonal, or a lower and an upper, but got {given}")
    return given[0], given[-1]


def _at_right(align: str) -> list[bool]:
    """Whether the short diagonals above the main one end their rows, and whether those below do."""
    return [side == "RIGHT" for side in align.split("_")]


@converts("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(
    x: Expr, values: Expr, k: Expr | None = None, *, align: str = "LEFT_LEFT"
) -> Expr:
    return slices.matrix_set_diag(x, values, *_band(k), *_at_right(align))


@converts("MatrixDiag")
def from_diagonal(values: Expr) -> Expr:
    return set_diagonals(creation.zeros([*values.shape, values.shape[-1]], values.dtype), values)


@converts("MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(
    block: Builder,
    /,
    values: Expr,
    k: Expr,
    num_rows: Expr,
    num_cols: Expr,
    padding: Expr,
    *,
    align: str = "LEFT_LEFT",
) -> Expr:
    """A size of -1 is the least that fits. If both are, the matrices are square."""
    low, high = _band(k)
    stated = [block.read_size(size, "n") for size in (num_rows, num_cols)]
    smallest = values.shape[-1] - min(high, 0), values.shape[-1] + max(low, 0)
    is_square = sizes.equal(stated[0], -1) & sizes.equal(stated[1], -1)
    shape = [
        sizes.select(is_square, sizes.maximum(*smallest), sizes.select(sizes.equal(n, -1), fit, n))
        for n, fit in zip(stated, smallest, strict=True)
    ]
    batch = values.shape[: -1 if low == high else -2]
    return set_diagonals(creation.full(padding, [*batch, *shape]), values, k, align=align)


@converts("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonals(
    x: Expr, k: Expr | None = None, padding: Expr | None = None, *, align: str = "LEFT_LEFT"
) -> Expr:
    low, high = _band(k)
    if low == high:
        return diagonal(x, low)
    longest = sizes.minimum(x.shape[-2] + min(high, 0), x.shape[-1] - max(low, 0))
    rows = []
    for offset in range(high, low - 1, -1):
        row = diagonal(x, offset)
        gap = longest - row.shape[-1]
        widths = (gap, 0) if _at_right(align)[offset < 0] else (0, gap)
        rows.append(pad(row, padding, [*[(0, 0)] * (row.rank - 1), widths]))
    return stack(rows, -2)


@converts("Diag")
def from_tensor_diagonal(values: Expr) -> Expr:
    return in_shape(from_diagonal(flat(values)), values.shape * 2)


@converts("DiagPart")
def tensor_diagonal(block: Builder, /, x: Expr) -> Expr:
    half = x.shape[: x.rank // 2]
    square = in_shape(block.expect(x, half * 2), [sizes.product(half)] * 2)
    return in_shape(diagonal(square, 0), half)


@converts("MatrixBandPart")
def band_part(x: Expr, num_lower: Expr, num_upper: Expr) -> Expr:
    """A negative number keeps the whole of that triangle."""
    counts = [in_dtype(as_scalar(count), "int64") for count in (num_lower, num_upper)]
    lower, upper = (where(count < 0, constant(FAR, "int64"), count) for count in counts)
    return slices.trilu(slices.trilu(x, -lower, upper=True), upper, upper=False)
