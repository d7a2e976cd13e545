"""The forms of operators that take sizes or axes as tensors.

Each reads its tensors as symbolic sizes and calls the ordinary form, so it costs nothing extra when
they turn out to be constants.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.attrs import Attrs
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Call, Expr
from relayvm.ir.types import MAX_AXES
from relayvm.kernel.scalar import Scalar, checked, equal, select
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over, unflatten
from relayvm.ops import creation, slices, sorting, sparse
from relayvm.ops import shape as shaping
from relayvm.ops.core.operator import Composite, Integers, composite, op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array
from relayvm.ops.vm.checks import check
from relayvm.sizes import Size, Symbol


def read_size(block: BlockBuilder, tensor: Expr, what: str) -> Size:
    """The only element of an integer tensor."""
    found = block.read_sizes(tensor, what)
    if len(found) != 1:
        raise TypeCheckError(f"needs one number for {what}, but got {len(found)}")
    return found[0]


def _axis_mask_reference(axes: Array, rank: int) -> Array:
    mask = np.zeros(rank, bool)
    mask[list(np.lib.array_utils.normalize_axis_tuple(axes.ravel().tolist(), rank))] = True
    return mask


@op(
    "dyn.axis_mask",
    reference=_axis_mask_reference,
    samples=[
        case("i64[n] in -3..3", rank=3),
        case(np.array([-1, 1]), rank=3),
        case("i32[] in 2..5", rank=2),
    ],
)
def axis_mask(axes: Integers, *, rank: int) -> Tensor:
    """For each of `rank` axes, whether it is named. A wrong or repeated axis fails the run."""
    require((rank > 0) | sizes.equal(axes.size, 0), "has no axes at rank 0")

    def element(i: Index) -> Scalar:
        def names_it(k: Index) -> Scalar:
            axis = axes[unflatten(k[0], axes.shape)].astype("int64")
            message = f"has no axis {{}} at rank {rank}"
            axis = checked(axis, (axis >= -rank) & (axis < rank), message, axis)
            return equal(select(axis < 0, axis + rank, axis), i[0]).astype("int64")

        count = reduce_over("add", [axes.size], names_it)
        return checked(count > 0, count < 2, "names axis {} twice", i[0])

    return compute([rank], element)


def read_axes(block: BlockBuilder, axes: Expr, rank: int) -> list[Size]:
    """For each of `rank` axes, the condition that a tensor names it."""
    named = [flag > 0 for flag in block.read_sizes(axis_mask(axes, rank), "named", signed=False)]
    # If every length is 1, no shape depends on the mask, and only this keeps it and its checks.
    count = sizes.product(axes.shape)
    block.emit(check(sizes.equal(sum(named), count), axis_mask.name, "needs {} axes", (count,)))
    return named


def static_count(tensor: Expr, what: str) -> int:
    """The number of elements in a tensor that decides a rank."""
    count = sizes.product(tensor.shape)
    if not isinstance(count, int):
        raise TypeCheckError(f"needs to know the number of {what} when compiling")
    return count


def _pick(position: Size, choices: Sequence[Size]) -> Size:
    result: Size = 1
    for number, choice in enumerate(choices):
        result = sizes.select(sizes.equal(position, number), choice, result)
    return result


def without_axes(lengths: Sequence[Size], named: Sequence[Size], count: int) -> list[Size]:
    """The shape that is left when `count` named axes are dropped."""
    require(count <= len(lengths), f"cannot drop {count} of {len(lengths)} axes")
    kept = list(itertools.accumulate(1 - flag for flag in named))
    # The axis that lands at a place is the first that has more than that many kept up to it.
    places = range(len(lengths) - count)
    return [_pick(sum(so_far <= place for so_far in kept), lengths) for place in places]


def with_axes(lengths: Sequence[Size], named: Sequence[Size]) -> list[Size]:
    """The shape that has 1 at each named axis, and `lengths` at the others."""
    earlier = itertools.accumulate((1 - flag for flag in named), initial=0)
    return [
        sizes.select(flag, 1, _pick(source, lengths))
        for flag, source in zip(named, earlier, strict=False)
    ]


class _Reshape(Composite):
    """Its reference sees only arrays, and cannot tell whether the codes in one were constants."""

    def attrs_at(self, call: Call, values: Mapping[Symbol, Size], args: Sequence[Any]) -> Attrs:
        stated, given = call.args[1].tensor_type.values, args[1]
        is_constant = stated is not None and not sizes.symbols(*stated)
        if isinstance(given, np.ndarray) and not is_constant and (given < -1).any():
            raise TypeCheckError(f"{self.name} takes the code {given.min()} only in a constant")
        return call.attrs


@_Reshape.defining(
    "dyn.reshape",
    reference=lambda data, newshape, allowzero: data.reshape(
        shaping.resolve_newshape(data.shape, newshape.tolist(), allowzero)
    ),
    samples=[
        case("f32[n, 6]", np.array([-1, 3, 2])),
        case("f32[n, 6]", "i64[1] in -1..0"),
        case("f32[n, m]", "i32[2] in 0..1"),
        case("f32[4, 4]", "i64[2] in 4..5", allowzero=True),
        case("f32[n]", "i64[2] in 2..5"),
    ],
)
def reshape(block: BlockBuilder, /, data: Expr, newshape: Expr, *, allowzero: bool = False) -> Expr:
    """`reshape`. The codes -2, -3 and -4 change the rank, so they work only in a constant."""
    codes = block.read_sizes(newshape)
    if all(isinstance(code, int) for code in codes):
        return shaping.reshape(data, codes, allowzero)
    return shaping.reshape(data, shaping.resolve_at_run_time(data.shape, codes, allowzero), True)


@composite(
    "dyn.broadcast_to",
    reference=np.broadcast_to,
    samples=[case("f32[1, 3]", "i64[3] in 3..4"), case("f32[n]", np.array([2, 19]))],
)
def broadcast_to(block: BlockBuilder, /, data: Expr, shape: Expr) -> Expr:
    """`broadcast_to`, with a tensor in place of the attribute."""
    return shaping.broadcast_to(data, block.read_sizes(shape, signed=False))


def _tile_reference(data: Array, reps: Array) -> Array:
    if (reps < 0).any():  # NumPy lets it pass on an empty axis.
        raise ValueError(f"cannot repeat {reps.min()} times")
    return np.tile(data, reps)


@composite("dyn.tile", reference=_tile_reference, samples=[case("f32[n, 2]", "i32[3] in 1..4")])
def tile(block: BlockBuilder, /, data: Expr, reps: Expr) -> Expr:
    """`tile`, with a tensor in place of the attribute."""
    # An empty axis stays empty, so no shape need depend on its count.
    for count in block.read_sizes(reps, "reps"):
        block.emit(check(count >= 0, "dyn.tile", "cannot repeat {} times", (count,)))
    return shaping.tile(data, block.read_sizes(reps, "reps", signed=False))


@composite(
    "dyn.expand_dims",
    reference=lambda data, axis, num_newaxis: np.expand_dims(
        data, tuple(range(data.ndim + 1)[axis.item()] + np.arange(num_newaxis))
    ),
    samples=[
        case("f32[n, 3]", "i64[] in -3..3"),
        case("f32[n, m, 2]", "i32[1] in 1..3", num_newaxis=2),
        case("f32[n]", "i64[] in 2..9"),
    ],
)
def expand_dims(block: BlockBuilder, /, data: Expr, axis: Expr, *, num_newaxis: int = 1) -> Expr:
    """`expand_dims`, with a tensor in place of the attribute."""
    require(static_count(axis, "axes") == 1, "needs one axis")
    require(0 <= num_newaxis <= MAX_AXES, "cannot add {} axes", num_newaxis)
    starts = read_axes(block, axis, data.rank + 1)
    places = range(data.rank + num_newaxis)
    named = [sum(starts[max(place + 1 - num_newaxis, 0) : place + 1]) for place in places]
    return shaping.reshape(data, with_axes(data.shape, [count > 0 for count in named]), True)


@composite(
    "dyn.squeeze",
    reference=lambda data, axes: np.squeeze(data, tuple(axes.ravel())),
    samples=[
        case("f32[n, 1, 1, 3]", "i64[1] in 1..3"),
        case("f32[1, n, 1]", np.array([-1, 0])),
        case("f32[n, 3]", "i64[1] in 0..1"),
    ],
)
def squeeze(block: BlockBuilder, /, data: Expr, axes: Expr) -> Expr:
    """`squeeze`, with a tensor in place of the attribute."""
    named = read_axes(block, axes, data.rank)
    return shaping.reshape(data, without_axes(data.shape, named, static_count(axes, "axes")), True)


@composite(
    "dyn.zeros",
    reference=lambda shape, dtype: np.zeros(shape),
    samples=[case("i64[2] in 0..5", dtype="int8")],
)
def zeros(block: BlockBuilder, /, shape: Expr, *, dtype: str) -> Expr:
    """`zeros`, with a tensor in place of the attribute."""
    return creation.zeros(block.read_sizes(shape, signed=False), dtype)


@composite(
    "dyn.ones",
    reference=lambda shape, dtype: np.ones(shape),
    samples=[case("i32[3] in 1..5", dtype="float32"), case("i32[1] in -5..0", dtype="float32")],
)
def ones(block: BlockBuilder, /, shape: Expr, *, dtype: str) -> Expr:
    """`ones`, with a tensor in place of the attribute."""
    return creation.ones(block.read_sizes(shape, signed=False), dtype)


@composite(
    "dyn.full",
    reference=lambda fill_value, shape, dtype: np.full(shape, fill_value),
    samples=[case("f32[]", "i64[2] in 1..5")],
)
def full(block: BlockBuilder, /, fill_value: Expr, shape: Expr, *, dtype: str = "") -> Expr:
    """`full`, with a tensor in place of the attribute."""
    return creation.full(fill_value, block.read_sizes(shape, signed=False), dtype)


@composite(
    "dyn.one_hot",
    reference=lambda indices, on, off, depth, **attrs: creation.one_hot.reference(
        indices, on, off, depth.item(), **attrs
    ),
    samples=[case("i32[n] in 0..6", "f32[]", "f32[]", "i32[] in 3..6", axis=0)],
    like=creation.one_hot,
)
def one_hot(
    block: BlockBuilder,
    /,
    indices: Expr,
    on_value: Expr,
    off_value: Expr,
    depth: Expr,
    **attrs: Any,
) -> Expr:
    """`one_hot`, with a tensor in place of the attribute."""
    return creation.one_hot(indices, on_value, off_value, read_size(block, depth, "depth"), **attrs)


@composite(
    "dyn.strided_slice",
    reference=lambda data, *bounds, slice_mode: slices.strided_slice.reference(
        data, *(bound.tolist() for bound in bounds), None, slice_mode
    ),
    samples=[
        case("f32[n, m]", "i64[2] in -3..3", "i64[2] in 4..30", "i64[2] in 1..3"),
        case("f32[n, 2]", "i32[1] in 5..30", "i32[1] in -30..2", "i32[1] in -3..0"),
        case("f32[n]", "i64[1] in 0..3", "i64[1] in -1..4", np.array([1]), slice_mode="size"),
    ],
)
def strided_slice(
    block: BlockBuilder,
    /,
    data: Expr,
    begin: Expr,
    end: Expr,
    strides: Expr,
    *,
    slice_mode: str = "end",
) -> Expr:
    """`strided_slice`, on the first axes."""
    bounds = [block.read_sizes(bound) for bound in (begin, end, strides)]
    return slices.strided_slice(data, *bounds, slice_mode=slice_mode)


@composite(
    reference=lambda data, v, *bounds: slices.set_slice.reference(
        data, v, *(bound.tolist() for bound in bounds)
    ),
    samples=[
        case("f32[9, n]", "f32[3, n]", "i32[1] in 1..3", "i32[1] in 7..8", "i32[1] in 2..3"),
        case("i8[7]", "i8[3]", np.array([5]), np.array([0]), "i64[1] in -2..-1"),
    ],
)
def strided_set(
    block: BlockBuilder, /, data: Expr, v: Expr, begin: Expr, end: Expr, strides: Expr
) -> Expr:
    """`data` with `v` in place of a slice, whose bounds are tensors."""
    return slices.set_slice(data, v, *(block.read_sizes(bound) for bound in (begin, end, strides)))


def _topk_reference(data: Array, k: Array, axis: int, **attrs: Any) -> Any:
    if (count := k.item()) > data.shape[axis]:  # Before memory is spent on so many positions.
        raise ValueError(f"cannot choose {count} of {data.shape[axis]} elements")
    return sorting.topk.reference(data, count, axis=axis, allowzero=False, **attrs)


@composite(
    "dyn.topk",
    reference=_topk_reference,
    samples=[
        case("f32[n, 9]", "i32[] in 1..9"),
        case("i8[n]", "i64[1] in -1..1", ret_type="values"),
    ],
)
def topk(
    block: BlockBuilder,
    /,
    data: Expr,
    k: Expr,
    *,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int32",
) -> Expr:
    """`topk`, with a tensor in place of the attribute."""
    return sorting.topk(data, read_size(block, k, "k"), axis, ret_type, is_ascend, dtype)


@composite(
    "dyn.sparse_to_dense",
    reference=sparse.sparse_to_dense.reference,
    samples=[case("i32[n, 2] in 0..4", "f32[n]", "f32[]", "i64[2] in 4..7")],
)
def sparse_to_dense(
    block: BlockBuilder,
    /,
    sparse_indices: Expr,
    sparse_values: Expr,
    default_value: Expr,
    output_shape: Expr,
) -> Expr:
    """`sparse_to_dense`, with a tensor in place of the attribute."""
    lengths = block.read_sizes(output_shape, signed=False)
    return sparse.sparse_to_dense(sparse_indices, sparse_values, default_value, lengths)
