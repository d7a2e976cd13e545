"""Operators that rearrange elements without looking at them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call
from relayvm.ir.types import MAX_AXES, MAX_PARTS
from relayvm.kernel.scalar import flat_index
from relayvm.ops.core import (
    Array,
    Index,
    Scalar,
    Tensor,
    broadcast_index,
    case,
    compute,
    guard,
    normalize_axes,
    normalize_axis,
    op,
    replaced,
    require,
    require_rank,
    same_size,
    unflatten,
)
from relayvm.ops.core.operator import Primitive
from relayvm.ops.core.samples import Sample
from relayvm.ops.core.shapes import require_broadcast
from relayvm.sizes import Size, Symbol

_N = Symbol.named("n")


def reshaped(data: Tensor, shape: Sequence[Size]) -> Tensor:
    """`data`'s elements, in the same order, in a shape that holds as many."""
    # Axes are regrouped in the smallest runs that match, so that the rest need no division.
    runs: list[tuple[slice, slice]] = []
    old = new = 0
    for old_end, new_end in itertools.product(range(1, data.rank), range(1, len(shape))):
        counts = sizes.product(data.shape[old:old_end]), sizes.product(shape[new:new_end])
        if old_end > old and new_end > new and counts[0] == counts[1]:
            runs.append((slice(old, old_end), slice(new, new_end)))
            old, new = old_end, new_end
    runs.append((slice(old, None), slice(new, None)))

    def element(i: Index) -> Scalar:
        parts = [unflatten(flat_index(i[to], shape[to]), data.shape[source]) for source, to in runs]
        return data[tuple(itertools.chain(*parts))]

    return compute(shape, element)


def resolve_newshape(
    shape: Sequence[Size], newshape: Sequence[Size], allowzero: bool
) -> list[Size]:
    """The shape that `reshape`'s codes stand for. A symbolic entry is always a plain size."""
    result: list[Size] = []
    stated: list[Size] = []
    replaced_sizes: list[Size] = []
    codes, left = iter(newshape), list(shape)

    def take() -> Size:
        if not left:
            raise TypeCheckError(f"runs out of axes to read with newshape {list(newshape)}")
        return left.pop(0)

    for code in codes:
        if code == 0 and not allowzero:
            result.append(take())
        elif code == -2:
            result, left = result + left, []
        elif code == -3:
            result.append(take() * take())
        elif code == -4:
            parts = [next(codes, -2), next(codes, -2)]
            result += _fill_in(parts, parts, [take()])
        else:
            stated.append(code)
            replaced_sizes += left[:1]
            result, left = [*result, code], left[1:]
    # Copied sizes play no part in what -1 stands for, so they may be 0.
    return _fill_in(result, stated, replaced_sizes + left)


def resolve_at_run_time(
    shape: Sequence[Size], newshape: Sequence[Size], allowzero: bool
) -> list[Size]:
    """Like `resolve_newshape`, where a symbolic entry may turn out to be the code 0 or -1."""
    given = [
        code if allowzero or axis >= len(shape) else _unless(code, 0, shape[axis])
        for axis, code in enumerate(newshape)
    ]
    left = size_left(shape, [_unless(code, -1, 1) for code in given])
    return [_unless(code, -1, left) for code in given]


def size_left(shape: Sequence[Size], stated: Sequence[Size]) -> Size:
    """What -1 stands for beside the sizes `stated`. Each 0 among those cancels a 0 in `shape`."""
    shared = Counter(shape) & Counter(stated)
    old, new = (list((Counter(dims) - shared).elements()) for dims in (shape, stated))
    count, known = sizes.product(old), sizes.product(new)
    if sizes.prove(known > 0) or sizes.divide_exactly(count, known) is not None:
        return sizes.floor_divide(count, known)
    zeros = [sum(sizes.equal(dim, 0) for dim in dims) for dims in (old, new)]
    rest = [sizes.product(sizes.maximum(dim, 1) for dim in dims) for dims in (old, new)]
    return sizes.select(zeros[0] > zeros[1], 0, rest[0] // rest[1])


def _unless(size: Size, code: int, meaning: Size) -> Size:
    return sizes.select(sizes.equal(size, code), meaning, size)


def _fill_in(shape: list[Size], stated: Sequence[Size], source: Sequence[Size]) -> list[Size]:
    """`shape` without its -1, such that its entries `stated` hold as much as `source` does."""
    known = [dim for dim in stated if dim != -1]
    if len(stated) - len(known) > 1 or any(isinstance(dim, int) and dim < 0 for dim in known):
        raise TypeCheckError(f"cannot make sense of the sizes {shape}")
    return [size_left(source, known) if dim == -1 else dim for dim in shape]


class _Reshape(Primitive):
    """Resolves its codes before sizes get values, lest one that is 0 pass for a code."""

    def attrs_at(self, call: Call, values: Mapping[Symbol, Size], args: Sequence[Any]) -> Attrs:
        attrs, stated = call.attrs, call.args[0].tensor_type.shape
        if not attrs.symbols or (attrs.substitute(values) == attrs and stated == args[0].shape):
            return attrs
        shape = [Symbol("n") if dim is None else dim for dim in stated]
        actual = zip(shape, args[0].shape, strict=True)
        known = {dim: size for dim, size in actual if isinstance(dim, Symbol)} | dict(values)
        resolve = resolve_newshape if self is reshape else _resolve_from_right
        result = [
            sizes.substitute(dim, known)
            for dim in resolve(shape, _codes(attrs.newshape), attrs.allowzero)
        ]
        if any(isinstance(dim, int) and dim < 0 for dim in result):
            raise TypeCheckError(f"{self.name} would give a result of shape {result}")
        return Attrs({"newshape": result, "allowzero": True})


def _reshaping(
    resolve: Callable[..., list[Size]], *samples: Sample
) -> Callable[[Callable[..., Any]], Primitive]:
    def reference(data: Array, newshape: Any, allowzero: bool) -> Array:
        return data.reshape(resolve(data.shape, _codes(newshape), allowzero))

    return lambda define: _Reshape(define.__name__, define, reference, samples, None)


def _codes(newshape: Size | Sequence[Size]) -> Sequence[Size]:
    return newshape if isinstance(newshape, Sequence) else [newshape]


@_reshaping(
    resolve_newshape,
    case("f32[n, 6]", newshape=(0, 2, 3)),
    case("f32[n, m, 4]", newshape=(-1, 2)),
    case("i8[6, n, 7]", newshape=(0, -3)),
    case("i64[6, n, 7]", newshape=(-4, -1, 2, -2)),
    case("f32[n, 4]", newshape=(2, _N, 2), allowzero=True),
    case("f32[n, m, 4]", newshape=(0, -1)),
    case("f32[n, m, 4]", newshape=(-3, -1)),
    case("f32[m, 3, n]", newshape=(_N, -1), allowzero=True),
    case("f32[1, 1]", newshape=()),
    case("f32[]", newshape=(1,)),
)
def reshape(data: Tensor, *, newshape: Size | Sequence[Size], allowzero: bool = False) -> Tensor:
    """The same elements in another shape.

    0 copies a size, -1 is whatever is left, -2 copies all remaining sizes, -3 merges the next two,
    and -4 splits one into the two entries that follow. A symbolic entry is always a plain size.
    """
    shape = resolve_newshape(data.shape, _codes(newshape), allowzero)
    count = sizes.product(shape)
    require(
        sizes.equal(data.size, count),
        "cannot fit {} elements in a shape that holds {}",
        data.size,
        count,
    )
    return reshaped(data, shape)


def _resolve_from_right(
    shape: Sequence[Size], newshape: Sequence[Size], allowzero: bool
) -> list[Size]:
    return resolve_newshape(shape[::-1], newshape[::-1], allowzero)[::-1]


@_reshaping(
    _resolve_from_right,
    case("f32[n, 5, 4]", newshape=(-1, 0)),
    case("i8[n, 2, 3]", newshape=(-2, -3)),
)
def contrib_reverse_reshape(
    data: Tensor, *, newshape: Sequence[Size], allowzero: bool = False
) -> Any:
    """`reshape`, with its codes applied from the last axis to the first."""
    shape = _resolve_from_right(data.shape, newshape, allowzero)
    return reshape.define(data, newshape=shape, allowzero=True)


def _expanded(shape: Sequence[Size], axis: int, count: int) -> tuple[Size, ...]:
    axis = normalize_axis(axis, len(shape) + 1)
    require(0 <= count <= MAX_AXES, "cannot add {} axes", count)
    return (*shape[:axis], *[1] * count, *shape[axis:])


@op(
    reference=lambda data, axis, num_newaxis: data.reshape(
        _expanded(data.shape, axis, num_newaxis)
    ),
    samples=[
        case("f32[n, 3]", axis=1),
        case("f32[n]", axis=-1, num_newaxis=2),
        case("i32[]", axis=0),
    ],
)
def expand_dims(data: Tensor, *, axis: int, num_newaxis: int = 1) -> Tensor:
    """`data` with new axes of size 1."""
    return reshaped(data, _expanded(data.shape, axis, num_newaxis))


@op(
    reference=np.squeeze,
    samples=[case("f32[1, 3, 1]"), case("f32[n, m, 2]", axis=[-2]), case("f32[1, n]", axis=[])],
)
def squeeze(data: Tensor, *, axis: int | Sequence[int] | None = None) -> Tensor:
    """`data` without the given axes of size 1, or else without all of them."""
    if axis is None:
        if any(sizes.prove(sizes.equal(dim, 1)) is None for dim in data.shape):
            raise TypeCheckError("needs its axes named when a size is not known until run time")
        axis = [position for position, dim in enumerate(data.shape) if dim == 1]
    dropped = normalize_axes(axis, data.rank)
    for position in dropped:
        dim = data.shape[position]
        require(sizes.equal(dim, 1), f"cannot drop axis {position}, whose size is {{}}", dim)
    kept = [position for position in range(data.rank) if position not in dropped]
    return compute(
        [data.shape[position] for position in kept],
        lambda i: data[[i[kept.index(a)] if a in kept else 0 for a in range(data.rank)]],
    )


def permutation(axes: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """`transpose`'s axes, spelled out."""
    found = normalize_axes(range(rank)[::-1] if axes is None else axes, rank)
    if len(found) != rank:
        raise TypeCheckError(f"needs all {rank} axes, but got {list(found)}")
    return found


@op(reference=np.transpose, samples=[case("f32[n, m]"), case("i16[n, 3, m]", axes=(1, -1, 0))])
def transpose(data: Tensor, *, axes: Sequence[int] | None = None) -> Tensor:
    """`data` with its axes in another order, by default reversed."""
    order = permutation(axes, data.rank)
    shape = [data.shape[axis] for axis in order]
    return compute(shape, lambda i: data[[i[order.index(axis)] for axis in range(data.rank)]])


@op(
    reference=np.broadcast_to,
    samples=[case("f32[n, 1]", shape=(2, _N, 5)), case("f32[m]", shape=(_N,))],
)
def broadcast_to(data: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """`data`, repeated along new axes and those of size 1."""
    if len(shape) < data.rank:
        raise TypeCheckError(f"cannot lower the rank from {data.rank} to {len(shape)}")
    for dim, to in zip(reversed(data.shape), reversed(shape), strict=False):
        require_broadcast(dim, to)
    return compute(shape, lambda i: data[broadcast_index(i, data.shape, shape)])


def concatenated(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(parts[0].shape)
    for part in parts:
        require_rank(part, len(shape), "all parts")
        for other in set(range(len(shape))) - {axis}:
            shape[other] = same_size(shape[other], part.shape[other], f"sizes on axis {other}")
    *starts, shape[axis] = itertools.accumulate((part.shape[axis] for part in parts), initial=0)

    def search(i: Index, low: int, high: int) -> Scalar:
        if high - low == 1:
            return parts[low][replaced(i, axis, i[axis] - starts[low])]
        middle = (low + high) // 2
        return guard(i[axis] < starts[middle], search(i, low, middle), search(i, middle, high))

    return compute(shape, lambda i: search(i, 0, len(parts)))


@op(
    reference=np.concatenate,
    samples=[case(["f32[n, 3]", "f32[m, 3]"]), case(["i8[n, m]", "i8[n, 1]", "i8[n, 9]"], axis=-1)],
)
def concatenate(data: Sequence[Tensor], *, axis: int = 0) -> Tensor:
    """The tensors joined along an axis."""
    return concatenated(data, normalize_axis(axis, data[0].rank))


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
        require(
            sizes.equal(length % count, 0), f"cannot cut size {{}} in {count} equal parts", length
        )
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
    return sizes.substitute(start, actual), sizes.substitute(
        sizes.ceil_divide(span, stride), actual
    )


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
    for axis, bounds in zip(
        axes, slice_bounds(begin, end, strides, len(axes), slice_mode), strict=True
    ):
        index[axis] = slice(*bounds)
    return data[tuple(index)]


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
    for axis, (first, last, step) in zip(
        axes, slice_bounds(begin, end, strides, len(axes), slice_mode), strict=True
    ):
        start, length = slice_range(data.shape[axis], first, last, step)
        data = sliced(data, axis, start, length, step)
    return data


def _set_slice_reference(
    data: Array, v: Array, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]
) -> Array:
    result = data.copy()
    window = _strided_slice_reference(result, begin, end, strides, None, "end")
    if window.shape != v.shape:
        raise ValueError(f"cannot write shape {v.shape} to a slice of shape {window.shape}")
    window[...] = v
    return result


@op(
    reference=_set_slice_reference,
    samples=[
        case("f32[n, 7]", "f32[n, 3]", begin=(0, -2), end=(_N, 0), strides=(1, -2)),
        case("i8[m, 2]", "i8[2, 2]", begin=(1,), end=(3,), strides=()),
    ],
)
def set_slice(
    data: Tensor, v: Tensor, *, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    """`data` with `v` in place of a slice, whose bounds are those of `strided_slice`."""
    require_rank(v, data.rank, "a replacement")
    require(max(len(begin), len(end)) <= data.rank, "has more bounds than axes")
    walks = []
    for axis, (first, last, step) in enumerate(slice_bounds(begin, end, strides, data.rank, "end")):
        start, length = slice_range(data.shape[axis], first, last, step)
        same_size(length, v.shape[axis], f"sizes for the slice and its replacement on axis {axis}")
        walks.append((start, step))

    def element(i: Index) -> Scalar:
        source: list[Size] = []
        is_inside: Size = 1
        for position, (start, step), length in zip(i, walks, v.shape, strict=True):
            source.append((position - start) // step)
            is_on_step = sizes.equal(start + source[-1] * step, position)
            is_inside &= is_on_step & (source[-1] >= 0) & (source[-1] < length)
        return guard(is_inside, v[source], data[i])

    return compute(data.shape, element)


@op(
    "vm.append",
    reference=lambda stack, row: np.concatenate([stack, row[None]]) if len(stack) else row[None],
    samples=[case("f32[n, m]", "f32[k]"), case("f32[n, 3]", "f32[3]"), case("i8[n]", "i8[]")],
)
def append(stack: Tensor, row: Tensor) -> Tensor:
    """`stack` with one more row. An empty stack takes a row of any sizes.

    The VM grows the stack in place, so a loop that collects its results takes linear time.
    """
    require_rank(stack, row.rank + 1, "a stack")
    count = stack.shape[0]
    for old, new in zip(stack.shape[1:], row.shape, strict=True):
        require(
            sizes.equal(count, 0) | sizes.equal(old, new), "cannot stack size {} on {}", new, old
        )
    return compute((count + 1, *row.shape), lambda i: guard(i[0] < count, stack[i], row[i[1:]]))
