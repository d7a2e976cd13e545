"""Operators that repeat, reverse, stack or regroup elements."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.kernel import scalar
from relayvm.ops.core import (
    Array,
    Index,
    Integers,
    Scalar,
    Tensor,
    as_index,
    case,
    compute,
    guard,
    normalize_axis,
    op,
    replaced,
    require,
    require_rank,
    same_size,
    select,
    unflatten,
)
from relayvm.ops.shape import concatenated, reshaped
from relayvm.sizes import Size, Symbol

_N = Symbol.named("n")


@op(
    reference=np.stack,
    samples=[case(["f32[n, 3]", "f32[n, 3]"], axis=-1), case(["i64[]", "i64[]", "i64[]"])],
)
def stack(data: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    axis = normalize_axis(axis, data[0].rank + 1)
    return concatenated([reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in data], axis)


@op(
    reference=np.repeat,
    samples=[case("f32[m, 2]", repeats=_N, axis=0), case("i8[n, 3]", repeats=2, axis=None)],
)
def repeat(data: Tensor, *, repeats: Size, axis: int | None) -> Tensor:
    """`data` with each element repeated along an axis. With no axis, it is flattened first."""
    if axis is None:
        data, axis = reshaped(data, [data.size]), 0
    at = normalize_axis(axis, data.rank)
    require(repeats >= 0, "cannot repeat {} times", repeats)
    shape = replaced(data.shape, at, data.shape[at] * repeats)
    return compute(shape, lambda i: data[replaced(i, at, sizes.floor_divide(i[at], repeats))])


@op(
    reference=lambda data, reps: np.tile(data, reps),
    samples=[
        case("f32[m, 3]", reps=(2, _N, 1)),
        case("i8[n, m]", reps=(3,)),
        case("f32[]", reps=()),
    ],
)
def tile(data: Tensor, *, reps: Sequence[Size]) -> Tensor:
    """Copies of the whole of `data`, that many along each of the last axes."""
    new = max(len(reps) - data.rank, 0)
    lengths, counts = (1,) * new + data.shape, (1,) * (data.rank - len(reps)) + tuple(reps)
    for count in reps:
        require(count >= 0, "cannot repeat {} times", count)
    return compute(
        [length * count for length, count in zip(lengths, counts, strict=True)],
        lambda i: data[
            [p - sizes.floor_divide(p, n) * n for p, n in zip(i[new:], data.shape, strict=True)]
        ],
    )


@op(
    reference=lambda data, indexing: np.meshgrid(*data, indexing=indexing),
    samples=[case(["f32[n]", "f32[m]", "f32[]"]), case(["i32[n]", "i32[3]"], indexing="xy")],
)
def meshgrid(data: Sequence[Tensor], *, indexing: str = "ij") -> list[Tensor]:
    """Each vector, spread along its own axis of one grid. Indexing "xy" swaps the first two."""
    if indexing not in ("ij", "xy"):
        raise TypeCheckError(f'takes indexing "ij" or "xy", but got "{indexing}"')
    require(all(x.rank <= 1 for x in data), "needs scalars or vectors")
    axes = list(range(len(data)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = [data[axis].size for axis in axes]

    def spread(x: Tensor, axis: int) -> Tensor:
        return compute(shape, lambda i: x[i[axis : axis + x.rank]])

    return list(map(spread, data, axes))


@op(reference=np.flip, samples=[case("f32[n, m]", axis=-1), case("i16[n, 3]", axis=0)])
def reverse(data: Tensor, *, axis: int) -> Tensor:
    """`data` in the opposite order along an axis."""
    at = normalize_axis(axis, data.rank)
    return compute(data.shape, lambda i: data[replaced(i, at, data.shape[at] - 1 - i[at])])


def _reverse_sequence_reference(
    data: Array, seq_lengths: Array, seq_axis: int, batch_axis: int
) -> Array:
    result = data.copy()
    sequences = np.moveaxis(result, (batch_axis, seq_axis), (0, 1))
    for sequence, length in zip(sequences, np.maximum(seq_lengths, 0), strict=True):
        sequence[:length] = sequence[:length][::-1]
    return result


@op(
    reference=_reverse_sequence_reference,
    samples=[
        case("f32[n, m]", "i32[n] in -1..9"),
        case("i8[m, 2, n]", "i64[n] in 0..m", seq_axis=0, batch_axis=-1),
    ],
)
def reverse_sequence(
    data: Tensor, seq_lengths: Integers, *, seq_axis: int = 1, batch_axis: int = 0
) -> Tensor:
    """`data` with the first elements of each sequence reversed. The lengths are clamped."""
    time, batch = (normalize_axis(axis, data.rank) for axis in (seq_axis, batch_axis))
    require(time != batch, "needs different axes for sequences and batches")
    require_rank(seq_lengths, 1, "lengths")
    same_size(seq_lengths.shape[0], data.shape[batch], "numbers of lengths and sequences")

    def element(i: Index) -> Scalar:
        length = scalar.minimum(seq_lengths[i[batch]].astype("int64"), data.shape[time])
        source = select(length > i[time], length - 1 - i[time], i[time])
        return data[replaced(i, time, as_index(source))]

    return compute(data.shape, element)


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


def _parse_layout(layout: str) -> dict[str, int]:
    """The letters of a layout in order, each with its block's size, or 0 if it is a capital."""
    parts = re.findall(r"([1-9]\d*(?=[a-z]))?([A-Za-z])", layout)
    letters = {letter: int(block or 0) for block, letter in parts}
    is_valid = all(c.isupper() or (n and c.upper() in letters) for c, n in letters.items())
    if not is_valid or "".join(f"{n or ''}{c}" for c, n in letters.items()) != layout:
        raise TypeCheckError(f'needs a layout such as "NCHW" or "NCHW8c", but got "{layout}"')
    return letters


def _layout_transform_reference(data: Array, src_layout: str, dst_layout: str) -> Array:
    source, target = _parse_layout(src_layout), _parse_layout(dst_layout)
    capitals = [letter for letter in source if letter.isupper()]
    paired = [c for capital in capitals for c in (capital, capital.lower())]
    lengths = dict(zip(source, data.shape, strict=True))
    plain = data.transpose([list(source).index(c) for c in paired if c in source])
    plain = plain.reshape([lengths[c] * lengths.get(c.lower(), 1) for c in capitals])
    blocks = [target.get(c.lower(), 1) for c in capitals]
    plain = np.pad(plain, [(0, -n % block) for n, block in zip(plain.shape, blocks, strict=True)])
    lengths = {c: n // block for c, n, block in zip(capitals, plain.shape, blocks, strict=True)}
    order = [c for c in paired if c in target]
    blocked = plain.reshape([target[c] or lengths[c] for c in order])
    return blocked.transpose([order.index(c) for c in target])


@op(
    reference=_layout_transform_reference,
    samples=[
        case("f32[n, 3, m, 2]", src_layout="NCHW", dst_layout="NHWC"),
        case("f32[2, n, 3]", src_layout="NCW", dst_layout="NCW4c"),
        case("i8[n, m, 4]", src_layout="CW4c", dst_layout="W2cC"),
    ],
)
def layout_transform(data: Tensor, *, src_layout: str, dst_layout: str) -> Tensor:
    """`data` in another layout. In "NCHW8c", `8c` is a block of 8 from axis C, padded with 0."""
    source, target = _parse_layout(src_layout), _parse_layout(dst_layout)
    require_rank(data, len(source), f"{src_layout} data")
    capitals = sorted(filter(str.isupper, source))
    if capitals != sorted(filter(str.isupper, target)):
        raise TypeCheckError(f"needs the same axes in {src_layout} and {dst_layout}")
    lengths = dict(zip(source, data.shape, strict=True))
    for letter in filter(str.islower, source):
        same_size(lengths[letter], source[letter], f"sizes for block {letter} and its axis")
    totals = {c: lengths[c] * source.get(c.lower(), 1) for c in capitals}

    def element(i: Index) -> Scalar:
        given, found = dict(zip(target, i, strict=True)), dict[str, Size]()
        is_inside: Size = 1
        for outer in capitals:
            inner = outer.lower()
            position = given[outer] * target.get(inner, 1) + given.get(inner, 0)
            found[outer], found[inner] = unflatten(position, (lengths[outer], source.get(inner, 1)))
            is_inside &= position < totals[outer]
        return guard(is_inside, data[[found[letter] for letter in source]], 0)

    return compute(
        [n or sizes.ceil_divide(totals[c], target.get(c.lower(), 1)) for c, n in target.items()],
        element,
    )
