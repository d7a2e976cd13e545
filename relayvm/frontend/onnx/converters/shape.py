"""Operators that make tensors from sizes, or rearrange elements without looking at them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import ParseError, TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import Undecided, converts
from relayvm.frontend.onnx.tensors import Array, dtype_of, supported
from relayvm.frontend.operands import as_scalar, check_axes, constant, of_length, spread, with_axes
from relayvm.frontend.recipes import reshaping, slicing
from relayvm.frontend.recipes.ranges import checked_lengths
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import creation, slices
from relayvm.ops import shape as ops
from relayvm.ops.core import normalize_axis
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.nn import padding
from relayvm.sizes import Size


@converts("Constant")
def constant_(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Expr:
    given = [array for array in (value, sparse_value) if array is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    given += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise ParseError(f"a constant needs one value, but has {len(given)}")
    supported(given[0].dtype.name)
    return Constant(given[0])


@converts("ConstantOfShape")
def constant_of_shape(
    block: Builder, node: Node, /, shape: Expr, *, value: Array | None = None
) -> Expr:
    fill = constant(0, "float32") if value is None else Constant(value.reshape(()))
    shape = of_length(block, shape, node.declared_rank)
    return creation.full(fill, block.read_sizes(shape, "n", signed=False))


@converts("Range")
def range_(
    block: Builder, /, start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1
) -> Expr:
    bounds = [block.emit(as_scalar(bound)) for bound in (start, limit, delta)]
    if start.dtype in dtypes.HALVES:
        bounds = [block.emit(in_dtype(bound, dtype_of(stash_type))) for bound in bounds]
    result: Expr = creation.arange.define(block, *bounds, dtype=start.dtype)
    return result


@converts("EyeLike")
def eye_like(like: Expr, *, k: int, dtype: int | None = None) -> Expr:
    if like.rank != 2:
        raise TypeCheckError(f"expected a matrix, but got {like.checked_type}")
    is_on = slicing.eye(like.shape[0], like.shape[1], k)
    return in_dtype(is_on, like.dtype if dtype is None else dtype_of(dtype))


@converts("Shape")
def shape_(data: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    dims = data.shape[start:end]
    return creation.from_sizes(dims, [len(dims)])


@converts("Size")
def size(data: Expr) -> Expr:
    return creation.from_sizes([sizes.product(data.shape)])


@converts("Reshape")
def reshape(
    block: Builder, node: Node, /, data: Expr, shape: Expr, *, allowzero: bool = False
) -> Expr:
    shape = of_length(block, shape, node.declared_rank)
    return reshaping.reshape(block, data, block.read_sizes(shape), zero_copies=not allowzero)


@converts("Flatten")
def flatten(data: Expr, *, axis: int) -> Expr:
    if not -data.rank <= axis <= data.rank:
        raise TypeCheckError(f"there is no axis {axis} at rank {data.rank}")
    return in_shape(data, [sizes.product(data.shape[:axis]), sizes.product(data.shape[axis:])])


def _change_of_rank(node: Node, data: Expr) -> int | None:
    return None if node.declared_rank is None else abs(node.declared_rank - data.rank) or None


@converts("Squeeze")
def squeeze(block: Builder, node: Node, /, data: Expr, axes: Expr | None = None) -> Expr:
    if axes is not None and axes.shape != (0,):
        axes = of_length(block, axes, _change_of_rank(node, data))
        return with_axes(block, axes, data.rank, lambda chosen: ops.squeeze(data, chosen))
    for is_one in (sizes.equal(size, 1) for size in data.shape):
        if block.answer(is_one) is None:
            raise Undecided(is_one)
    return reshaping.squeeze_all(block, data)


@converts("Unsqueeze")
def unsqueeze(block: Builder, node: Node, /, data: Expr, axes: Expr) -> Expr:
    axes = of_length(block, axes, _change_of_rank(node, data))
    rank = data.rank + len(block.read_sizes(axes, "axis"))

    def insert(chosen: tuple[int, ...]) -> Expr:
        if data.rank + len(chosen) != rank:
            raise TypeCheckError("an axis is named twice")
        dims = iter(data.shape)
        return in_shape(data, [1 if axis in chosen else next(dims) for axis in range(rank)])

    return with_axes(block, axes, rank, insert)


@converts("Transpose")
def transpose(data: Expr, *, perm: Sequence[int] | None = None) -> Expr:
    return ops.transpose(data, perm)


@converts("Expand")
def expand(block: Builder, node: Node, /, data: Expr, shape: Expr) -> Expr:
    """Both sides broadcast, so a 1 in `shape` keeps the size that `data` has."""
    wanted = block.read_sizes(of_length(block, shape, node.declared_rank), "n", signed=False)
    pairs = list(itertools.zip_longest(data.shape[::-1], wanted[::-1], fillvalue=1))[::-1]
    result = tuple(sizes.broadcast(*pair) for pair in pairs)
    for (_, dim), to in zip(pairs, result, strict=True):
        fits = sizes.equal(dim, to) | sizes.equal(dim, 1)
        data = block.checked(data, fits, f"cannot broadcast {data.checked_type} with {wanted}")
    return data if result == data.shape else ops.broadcast_to(data, result)


@converts("Tile", since=6)
def tile(block: Builder, /, data: Expr, repeats: Expr) -> Expr:
    counts = block.read_sizes(of_length(block, repeats, data.rank), "repeats", signed=False)
    if len(counts) != data.rank:
        raise TypeCheckError(f"expected a count for each of {data.rank} axes, not {len(counts)}")
    return ops.tile(data, counts)


@converts("ReverseSequence")
def reverse_sequence(
    block: Builder, /, data: Expr, lengths: Expr, *, batch_axis: int, time_axis: int
) -> Expr:
    lengths = checked_lengths(block, lengths, data.shape[normalize_axis(time_axis, data.rank)])
    return ops.reverse_sequence(data, lengths, time_axis, batch_axis)


@converts("Trilu")
def trilu(data: Expr, k: Expr | None = None, *, upper: bool) -> Expr:
    return slices.trilu(data, k or constant(0, "int64"), bool(upper))


@converts("Concat", since=4)
def concat(*parts: Expr, axis: int) -> Expr:
    return slicing.concatenate(parts, axis)


@converts("Split")
def split(
    block: Builder,
    node: Node,
    /,
    data: Expr,
    split: Expr | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> Expr:
    count, length = len(node.outputs), data.shape[axis]
    if num_outputs not in (None, count):
        raise ParseError(f"num_outputs is {num_outputs}, but it has {count} outputs")
    if split is not None:
        lengths = block.read_sizes(of_length(block, split, count), "n", signed=False)
        if len(lengths) != count:
            raise TypeCheckError(f"expected a size for each of {count} parts, not {len(lengths)}")
        return slicing.split(block, data, lengths, axis)
    if num_outputs is None:
        return slices.split(data, count, axis)
    part = sizes.ceil_divide(length, count)
    return slices.split(data, [sizes.minimum(part * i, length) for i in range(1, count)], axis)


def _slice_end(end: Size, step: Size) -> Size:
    """In ONNX Runtime the largest int32 or int64 means "all the way", in either direction."""
    if not isinstance(end, int) and sizes.prove(step > 0):
        return end
    positive = sizes.maximum(end, 0)  # So that comparing cannot overflow.
    is_open = sizes.equal(positive, 2**31 - 1) | sizes.equal(positive, 2**63 - 1)
    return sizes.select(is_open, sizes.select(step < 0, -slicing.FAR, slicing.FAR), end)


@converts("Slice")
def slice_(
    block: Builder,
    /,
    data: Expr,
    starts: Expr,
    ends: Expr,
    axes: Expr | None = None,
    steps: Expr | None = None,
) -> Expr:
    lengths = [x.shape[0] for x in (starts, ends, axes, steps) if x and x.rank]
    count = next((length for length in lengths if isinstance(length, int)), None)

    def read(vector: Expr, name: str) -> tuple[Size, ...]:
        return block.read_sizes(of_length(block, vector, count), name)

    begin, end = read(starts, "start"), read(ends, "end")
    given = (1,) * len(begin) if steps is None else read(steps, "step")
    strides = [sizes.maximum(step, -slicing.FAR) for step in given]  # -(2**63) has no opposite.
    named = range(len(begin)) if axes is None else read(axes, "axis")
    data = check_axes(block, data, named)
    begin_all = spread(named, begin, [0] * data.rank)
    strides_all = spread(named, strides, [1] * data.rank)
    stops = [_slice_end(*pair) for pair in zip(end, strides, strict=True)]
    end_all = spread(named, stops, [slicing.FAR] * data.rank)
    for axis, (first, step) in enumerate(zip(begin_all, strides_all, strict=True)):
        # Walking backward from before the start, ONNX takes the first element and Python none.
        if not sizes.prove(step > 0) and first != -1:
            is_before = (step < 0) & (sizes.minimum(first, 0) < -data.shape[axis])
            begin_all[axis] = sizes.select(is_before, 0, first)
    return slices.strided_slice(data, begin_all, end_all, strides_all)


@converts("Pad", since=2)
def pad(
    block: Builder,
    /,
    data: Expr,
    pads: Expr,
    value: Expr | None = None,
    axes: Expr | None = None,
    *,
    mode: str,
) -> Expr:
    named = range(data.rank) if axes is None else block.read_sizes(axes, "axis")
    widths = block.read_sizes(of_length(block, pads, 2 * len(named)), "pad")
    before = spread(named, widths[: len(named)], [0] * data.rank)
    after = spread(named, widths[len(named) :], [0] * data.rank)
    fill = constant(0, data.dtype) if value is None else as_scalar(value)
    data = check_axes(block, data, named)
    return padding.pad(data, fill, list(zip(before, after, strict=True)), mode)


@converts("CenterCropPad")
def center_crop_pad(
    block: Builder, /, data: Expr, shape: Expr, *, axes: Sequence[int] | None = None
) -> Expr:
    """An odd element is added or removed at the end."""
    named = range(data.rank) if axes is None else axes
    shape = of_length(block, shape, len(named))
    wanted = spread(named, block.read_sizes(shape, "n", signed=False), data.shape)
    extras = [to - length for to, length in zip(wanted, data.shape, strict=True)]
    befores = [(extra + (extra < 0)) // 2 for extra in extras]
    widths = [(before, extra - before) for before, extra in zip(befores, extras, strict=True)]
    return padding.pad(check_axes(block, data, named), constant(0, data.dtype), widths)
