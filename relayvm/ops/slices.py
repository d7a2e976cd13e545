"""Operators that cut slices and windows from a tensor, or replace some region of it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.types import MAX_PARTS
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar, guard, select
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Integers, Numbers, op
from relayvm.ops.core.patterns import Scatter
from relayvm.ops.core.requirements import require, require_multiple, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import (
    Array,
    normalize_axes,
    normalize_axis,
    replaced,
    require_rank,
    require_shape,
)
from relayvm.sizes import Size, Symbol

_N = Symbol.named("n")


def sliced(data: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """Evenly spaced elements along an axis, all of which must exist."""
    shape = replaced(data.shape, axis, length)
    return compute(shape, lambda i: data[replaced(i, axis, start + i[axis] * step)])


@op(
    reference=np.split,
    samples=[
        case("f32[n, 6]", indices_or_sections=3, axis=1),
        case("f32[n, 2]", indices_or_sections=(1, 3)),
    ],
)
def split(
    data: Tensor, *, indices_or_sections: int | Sequence[Size], axis: int = 0
) -> list[Tensor]:
    """`data` in that many equal parts, or cut at those positions."""
    axis = normalize_axis(axis, data.rank)
    length = data.shape[axis]
    if isinstance(indices_or_sections, int):
        count = indices_or_sections
        require(count > 0, "needs at least one part")
        require(count <= MAX_PARTS, "cannot cut as many as {} parts", count)
        require_multiple(length, count, f"cannot cut size {{}} in {count} equal parts")
        cuts = [length // count * part for part in range(count + 1)]
    else:
        cuts = [0, *indices_or_sections, length]
        require(cuts[1] >= 0, "cannot cut at {}", cuts[1])
    return [sliced(data, axis, start, end - start) for start, end in itertools.pairwise(cuts)]


# Exporters write "to the end" as the largest integer. No axis is this long.
_FAR = 2**62


def _slice_bound(bound: Size, length: Size, low: Size, high: Size) -> Size:
    if isinstance(bound, int) and abs(bound) >= _FAR:
        return high if bound > 0 else low
    if sizes.prove(bound < 0):
        return sizes.maximum(bound + length, low)
    return sizes.clamp(bound + length * (bound < 0), low, high)


def slice_range(length: Size, begin: Size, end: Size, step: Size) -> tuple[Size, Size]:
    """The first index and the count of Python's `[begin:end:step]`."""
    require(1 - sizes.equal(step, 0), "needs a stride that is not 0")
    backward = step < 0
    # An axis's length is not negative, though its formula may not show that.
    known = length if sizes.prove(length >= 0) else Symbol("length")
    low, high = -backward, known - backward
    start, stop = (_slice_bound(bound, known, low, high) for bound in (begin, end))
    span = sizes.maximum(sizes.select(backward, start - stop, stop - start), 0)
    stride = sizes.minimum(sizes.maximum(step, -step), _FAR)
    actual = {known: length} if isinstance(known, Symbol) else {}
    count = sizes.ceil_divide(span, stride)
    return sizes.substitute(start, actual), sizes.substitute(count, actual)


def slice_bounds(
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None,
    count: int,
    mode: str,
) -> list[tuple[Size, Size, Size]]:
    """A begin, an end and a step for each of `count` axes."""
    if mode not in ("end", "size"):
        raise TypeCheckError(f'takes slice_mode "end" or "size", but got "{mode}"')
    found = []
    for axis in range(count):
        step = strides[axis] if strides and axis < len(strides) and mode == "end" else 1
        far = sizes.select(step < 0, -_FAR, _FAR)
        start = begin[axis] if axis < len(begin) else -far
        stop = end[axis] if axis < len(end) else far
        if mode == "size" and axis < len(end):
            reaches_end = (stop < 0) | ((start < 0) & (start + stop >= 0))
            stop = sizes.select(reaches_end, _FAR, start + stop)
        found.append((start, stop, step))
    return found


def _strided_slice_reference(
    data: Array,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    axes: Sequence[int] | None,
    slice_mode: str,
) -> Array:
    index = [slice(None)] * data.ndim
    axes = range(data.ndim) if axes is None else axes
    bounds = slice_bounds(begin, end, strides, len(axes), slice_mode)
    for axis, each in zip(axes, bounds, strict=True):
        index[axis] = slice(*each)
    return data[tuple(index)] if index else data  # Indexing a scalar would give no view.


@op(
    reference=_strided_slice_reference,
    samples=[
        case("f32[n, m]", begin=(1, -3), end=(2**63 - 1, -1)),
        case("f32[n, m]", begin=(-1,), end=(-(2**63),), strides=(-2,), axes=(1,)),
        case("i32[n, 5]", begin=(4, 1), end=(1, 9), strides=(-1, 3)),
        case("f32[n, 9]", begin=(1, 2), end=(-1, 3), slice_mode="size"),
        case("f32[m]", begin=(_N - 3,), end=(2 * _N,), strides=(_N - 2,)),
    ],
)
def strided_slice(
    data: Tensor,
    *,
    begin: Sequence[Size],
    end: Sequence[Size],
    strides: Sequence[Size] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> Tensor:
    """Python's slicing. In mode "size", `end` holds lengths, and -1 means the rest."""
    axes = normalize_axes(range(data.rank) if axes is None else axes, data.rank)
    require(max(len(begin), len(end)) <= len(axes), "has more bounds than axes")
    bounds = slice_bounds(begin, end, strides, len(axes), slice_mode)
    for axis, (first, last, step) in zip(axes, bounds, strict=True):
        start, length = slice_range(data.shape[axis], first, last, step)
        data = sliced(data, axis, start, length, step)
    return data


def _set_slice_reference(
    data: Array, v: Array, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]
) -> Array:
    result = np.array(data)
    window = _strided_slice_reference(result, begin, end, strides, None, "end")
    if window.shape != v.shape:
        raise ValueError(f"cannot write shape {v.shape} to a slice of shape {window.shape}")
    window[...] = v
    return result


def _slice_walks(
    data: Tensor, v: Tensor, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size]
) -> list[tuple[Size, Size]]:
    """On each axis, the start and the step of the slice that `v` replaces."""
    require_rank(v, data.rank, "a replacement")
    require(max(len(begin), len(end)) <= data.rank, "has more bounds than axes")
    walks = []
    for axis, (first, last, step) in enumerate(slice_bounds(begin, end, strides, data.rank, "end")):
        start, length = slice_range(data.shape[axis], first, last, step)
        same_size(length, v.shape[axis], f"sizes for the slice and its replacement on axis {axis}")
        walks.append((start, step))
    return walks


_SET_SLICES = [
    case("f32[n, 7]", "f32[n, 3]", begin=(0, -2), end=(_N, 0), strides=(1, -2)),
    case("i8[m, 2]", "i8[2, 2]", begin=(1,), end=(3,), strides=()),
    case("f32[]", "f32[]", begin=(), end=(), strides=()),
]


@op(reference=_set_slice_reference, samples=_SET_SLICES)
def set_slice(
    data: Tensor, v: Tensor, *, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    """`data` with `v` in place of a slice, whose bounds are those of `strided_slice`."""
    walks = _slice_walks(data, v, begin, end, strides)

    def element(i: Index) -> Scalar:
        source: list[Size] = []
        is_inside: Size = 1
        for position, (start, step), length in zip(i, walks, v.shape, strict=True):
            source.append((position - start) // step)
            is_on_step = sizes.equal(start + source[-1] * step, position)
            is_inside &= is_on_step & (source[-1] >= 0) & (source[-1] < length)
        return guard(is_inside, v[source], data[i])

    return compute(data.shape, element)


@op("vm.write_slice", reference=_set_slice_reference, samples=_SET_SLICES)
def write_slice(
    data: Tensor, v: Tensor, *, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    """`set_slice`, which fuses with nothing, but touches only the slice if it owns `data`."""
    walks, nest = _slice_walks(data, v, begin, end, strides), NestBuilder()
    require(data.dtype == v.dtype, f"cannot write {v.dtype} into {data.dtype}")
    result = nest.updated(data)

    def place(index: Index) -> Index:
        return tuple(start + i * step for i, (start, step) in zip(index, walks, strict=True))

    for index in nest.vectors(v.shape):
        nest.store(result, place(index), v[index])
    return nest.result(result, pattern=Scatter(result, v, 0, place, slice(0, 0), lambda _, x: x))


def _sliding_window_reference(
    data: Array, axis: int, window_shape: Sequence[int], strides: Sequence[int]
) -> Any:
    slide = np.lib.stride_tricks.sliding_window_view
    windows = slide(data, window_shape, tuple(range(-len(strides), 0)))
    return windows[(*[slice(None)] * (axis % data.ndim), *(slice(0, None, s) for s in strides))]


@op(
    reference=_sliding_window_reference,
    samples=[
        case("f32[2, n, m]", axis=1, window_shape=(3, 2), strides=(1, 2)),
        case("i8[30]", axis=-1, window_shape=(_N,), strides=(4,)),
    ],
)
def sliding_window(
    data: Tensor, *, axis: int, window_shape: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    """Every window over the axes from `axis` on. The axes within a window come last."""
    at = normalize_axis(axis, data.rank)
    for given in (window_shape, strides):
        same_size(len(given), data.rank - at, "numbers of window sizes, strides and axes")
    counts = []
    for length, window, stride in zip(data.shape[at:], window_shape, strides, strict=True):
        require(stride > 0, "needs a positive stride, but got {}", stride)
        require(window <= length, "cannot fit a window of {} in size {}", window, length)
        counts.append((length - window) // stride + 1)

    def element(i: Index) -> Scalar:
        steps = zip(i[at : data.rank], strides, i[data.rank :], strict=True)
        return data[(*i[:at], *(start * stride + offset for start, stride, offset in steps))]

    return compute((*data.shape[:at], *counts, *window_shape), element)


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
        length, extent = shape_like.shape[axis], data.shape[axis]
        require(length <= extent, "cannot crop size {} to {}", extent, length)
        data = sliced(data, axis, 0, length)
    return data


@op(
    reference=lambda data, axis, start, length: np.take(data, start + np.arange(length), axis),
    samples=[
        case("f32[m, 3]", axis=0, start=1, length=_N),
        case("i8[2, 30]", axis=-1, start=_N - 1, length=2),
    ],
)
def narrow(data: Tensor, *, axis: int, start: Size, length: Size) -> Tensor:
    """`length` slices along an axis from `start` on, all of which must exist."""
    at = normalize_axis(axis, data.rank)
    extent = data.shape[at]
    # Each is bounded by itself too, since their sum could wrap around.
    fits = (start >= 0) & (start <= extent) & (length <= extent) & (start + length <= extent)
    require(fits, "cannot take {} elements from position {} of {}", length, start, extent)
    return sliced(data, at, start, length)


def _sequence_mask_reference(
    data: Array, valid_length: Array, mask_value: float, axis: int
) -> Array:
    result = data.copy()
    for sequence, length in zip(result.swapaxes(0, 1 - axis), valid_length, strict=True):
        sequence[max(int(np.ceil(length)), 0) :] = np.array(mask_value).astype(data.dtype)
    return result


@op(
    reference=_sequence_mask_reference,
    samples=[
        case("f32[n, m, 2]", "i32[m] in -1..22", mask_value=-1.5),
        case("i32[n, m]", "f32[n] in 0..m", axis=1),
    ],
)
def sequence_mask(
    data: Tensor, valid_length: Numbers, *, mask_value: float = 0, axis: int = 0
) -> Tensor:
    """`data` with `mask_value` past the end of each sequence. `axis` is time's, 0 or 1."""
    require(axis in (0, 1), f"needs axis 0 or 1, but got {axis}")
    require_rank(data, 2, "data", or_more=True)
    require_rank(valid_length, 1, "lengths")
    same_size(valid_length.shape[0], data.shape[1 - axis], "numbers of lengths and sequences")
    is_valid = compute(data.shape, lambda i: valid_length[i[1 - axis]].astype("float64") > i[axis])
    return compute(data.shape, lambda i: select(is_valid[i], data[i], mask_value))


def _trilu_reference(data: Array, k: Array, upper: bool) -> Array:
    reach = sum(data.shape[-2:])
    return (np.triu if upper else np.tril)(data, min(max(k.item(), -reach), reach))


@op(
    reference=_trilu_reference,
    samples=[
        case("f32[n, m]", "i64[] in -3..3"),
        case("bool[2, n, 4]", np.array([-1], "int32"), upper=False),
    ],
)
def trilu(data: Tensor, k: Integers, *, upper: bool = True) -> Tensor:
    """Each matrix with 0 below its diagonal `k`, or else above it."""
    require_rank(data, 2, "data", or_more=True)
    same_size(k.size, 1, "numbers of diagonals")
    edge = k[(0,) * k.rank].astype("int64")
    return compute(
        data.shape,
        lambda i: select(edge <= i[-1] - i[-2] if upper else edge >= i[-1] - i[-2], data[i], 0),
    )


def _set_diag_reference(data: Array, diagonal: Array, k1: int, k2: int, **aligns: bool) -> Any:
    result = data.copy()
    for k in range(k1, k2 + 1):
        rows, columns = np.nonzero(np.eye(data.shape[-2], data.shape[-1], k))
        values = diagonal if k1 == k2 else diagonal[..., k2 - k, :]
        is_right = aligns["super_diag_right_align" if k >= 0 else "sub_diag_right_align"]
        start = values.shape[-1] - len(rows) if is_right else 0
        result[..., rows, columns] = values[..., start : start + len(rows)]
    return result


@op(
    reference=_set_diag_reference,
    samples=[
        case("f32[m, n, n]", "f32[m, n]"),
        case("f32[n, 4, 5]", "f32[n, 5, 4]", k1=-2, k2=2),
        case(
            *("i8[5, 3]", "i8[4, 3]"),
            k1=-3,
            k2=0,
            super_diag_right_align=False,
            sub_diag_right_align=True,
        ),
    ],
    text_defaults={"super_diag_right_align": False},
)
def matrix_set_diag(
    data: Tensor,
    diagonal: Tensor,
    *,
    k1: int = 0,
    k2: int = 0,
    super_diag_right_align: bool = True,
    sub_diag_right_align: bool = False,
) -> Tensor:
    """Each matrix with its diagonals `k2` down to `k1` replaced by the rows of `diagonal`.

    A diagonal that is shorter than the longest lies at the right or the left end of its row.
    """
    require_rank(data, 2, "data", or_more=True)
    require(k1 <= k2, f"needs k1 <= k2, but got {k1} and {k2}")
    *batch, rows, columns = data.shape
    longest = sizes.minimum(rows + min(k2, 0), columns - max(k1, 0))
    wanted = [*batch, *([k2 - k1 + 1] if k1 < k2 else []), longest]
    require_shape(diagonal, wanted, "diagonals")

    def element(i: Index) -> Scalar:
        k = i[-1] - i[-2]
        length = sizes.minimum(rows + sizes.minimum(k, 0), columns - sizes.maximum(k, 0))
        is_right = sizes.select(k < 0, int(sub_diag_right_align), int(super_diag_right_align))
        along = sizes.minimum(i[-1], i[-2]) + is_right * (longest - length)
        which: list[Size] = [k2 - k] if k1 < k2 else []
        return guard((k >= k1) & (k <= k2), diagonal[(*i[:-2], *which, along)], data[i])

    return compute(data.shape, element)
