"""Operators that reshape, transpose, join, repeat or reverse elements without looking at them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call, Expr
from relayvm.ir.types import MAX_AXES
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar, as_index, flat_index, guard, select
from relayvm.kernel.tensor import Index, Tensor, compute, unflatten
from relayvm.ops.core.operator import Integers, Primitive, composite, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import Sample, case
from relayvm.ops.core.shapes import (
    Array,
    broadcast_index,
    normalize_axes,
    normalize_axis,
    replaced,
    require_broadcast,
    require_rank,
)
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
    if given.count(-1) > 1:
        raise TypeCheckError(f"cannot make sense of the sizes {given}")
    result: list[Size] = []
    is_taken: Size = given.count(-1)
    for code in given:  # A second -1 stays, and fails the run as a negative size.
        is_left = sizes.equal(code, -1)
        result.append(left if code == -1 else sizes.select(is_left & (1 - is_taken), left, code))
        is_taken |= is_left
    return result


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
    """A reshape resolves its codes before sizes get values, lest a size of 0 pass for a code."""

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

    return lambda define: _Reshape(define.__name__, define, reference, samples)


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
    message = "cannot fit {} elements in a shape that holds {}"
    require(sizes.equal(data.size, count), message, data.size, count)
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


_MAX_SEARCHED_SIZES = 16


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
    axis = normalize_axis(axis, data[0].rank)
    whole = concatenated(data, axis)
    is_wide = len(sizes.symbols(*(part.shape[axis] for part in data))) > _MAX_SEARCHED_SIZES
    return _copied_in_turn(data, axis, whole.shape) if is_wide else whole


def _copied_in_turn(parts: Sequence[Tensor], axis: int, shape: Sequence[Size]) -> Tensor:
    """A search among the parts would spell out each one's start, as a sum of all before it."""
    require(len({part.dtype for part in parts}) == 1, "needs parts of one dtype")
    nest = NestBuilder(is_one_pass=True)  # Polling in each part would take LLVM far longer.
    result = nest.output(shape, parts[0].dtype)
    task = nest.tasks(len(parts), sizes.product(shape) // len(parts) + 1)
    start: Size = 0
    for number, part in enumerate(parts):
        with nest.if_(sizes.equal(task, number)):
            for index in nest.vectors(part.shape):
                nest.store(result, replaced(index, axis, start + index[axis]), part[index])
        start = nest.define(start + part.shape[axis])
    return nest.result(result)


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


def _reshape_like_reference(data: Array, like: Array, **ends: int | None) -> Array:
    shape = list(data.shape)
    shape[ends["lhs_begin"] : ends["lhs_end"]] = like.shape[ends["rhs_begin"] : ends["rhs_end"]]
    return data.reshape(shape)


@composite(
    reference=_reshape_like_reference,
    samples=[
        case("f32[n, 6]", "i8[3, n, 2]"),
        case("f32[n, 6, 2]", "f32[5, 2, 3]", lhs_begin=1, lhs_end=-1, rhs_begin=1),
    ],
)
def reshape_like(
    data: Expr,
    shape_like: Expr,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Expr:
    """`data` reshaped, with a range of its sizes replaced by a range of `shape_like`'s."""
    shape = list(data.shape)
    shape[lhs_begin:lhs_end] = shape_like.shape[rhs_begin:rhs_end]
    return reshape(data, shape, allowzero=True)


@composite(
    reference=lambda data, like: np.broadcast_to(data, like.shape),
    samples=[case("f32[n, 1]", "i8[2, n, m]")],
)
def broadcast_to_like(data: Expr, broadcast_type: Expr) -> Expr:
    """`data`, broadcast to the shape of another tensor."""
    return broadcast_to(data, broadcast_type.shape)
