"""Operators that report a shape, change it without moving elements, or make a tensor of one."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes, sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar, with_axis
from relayvm.frontend.recipes import reshaping
from relayvm.frontend.recipes.ranges import require_reachable
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Expr
from relayvm.ops import creation
from relayvm.ops import elementwise as ops
from relayvm.ops import shape as shaping
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import from_sizes
from relayvm.ops.helpers import in_dtype, widened


@converts("Shape", "VariableShape")
def shape_of(block: Builder, /, x: Expr, *, out_type: str) -> Expr:
    """The operator is expanded here, as folding it to sizes would lose its check that they fit."""
    return creation.shape_of.expand(block, [x], Attrs({"dtype": out_type}))


@converts("ShapeN")
def shapes_of(block: Builder, /, values: Sequence[Expr], *, out_type: str) -> list[Expr]:
    return [shape_of(block, x, out_type=out_type) for x in values]


@converts("Size")
def size(block: Builder, /, x: Expr, *, out_type: str) -> Expr:
    return creation.ndarray_size.expand(block, [x], Attrs({"dtype": out_type}))


@converts("Rank")
def rank(x: Expr) -> Expr:
    return from_sizes([x.rank], (), "int32")


@converts("Reshape")
def reshape(block: Builder, /, x: Expr, shape: Expr) -> Expr:
    return reshaping.reshape(block, x, block.read_sizes(shape))


@converts("ExpandDims")
def expand_dims(block: Builder, /, x: Expr, axis: Expr) -> Expr:
    return with_axis(block, axis, x.rank + 1, lambda at: shaping.expand_dims(x, at))


@converts("Squeeze")
def squeeze(block: Builder, /, x: Expr, *, squeeze_dims: Sequence[int]) -> Expr:
    if not squeeze_dims:
        return reshaping.squeeze_all(block, x)
    return shaping.squeeze(x, sorted({normalize_axis(axis, x.rank) for axis in squeeze_dims}))


@converts("BroadcastTo")
def broadcast_to(block: Builder, /, x: Expr, shape: Expr) -> Expr:
    return reshaping.expanded(x, block.read_sizes(shape, "n", signed=False))


@converts("BroadcastArgs")
def broadcast_args(block: Builder, /, a: Expr, b: Expr) -> Expr:
    shapes = [block.read_sizes(shape, "n", signed=False) for shape in (a, b)]
    common = reshaping.common_shape(*shapes)
    pairs = [pair for shape in shapes for pair in zip(shape[::-1], common[::-1], strict=False)]
    fits = sizes.product(sizes.equal(dim, to) | sizes.equal(dim, 1) for dim, to in pairs)
    # The result stays outside the check, so that later steps still see its sizes.
    block.require(fits, f"cannot broadcast the shapes {shapes[0]} and {shapes[1]}")
    return from_sizes(common, [len(common)], a.dtype)


@converts("Fill")
def fill(block: Builder, /, dims: Expr, value: Expr) -> Expr:
    return creation.full(as_scalar(value), block.read_sizes(dims, "n", signed=False))


@converts("Empty")
def empty(block: Builder, /, shape: Expr, *, dtype: str, init: bool) -> Expr:
    return creation.zeros(block.read_sizes(shape, "n", signed=False), supported(dtype))


@converts("ZerosLike")
def zeros_like(x: Expr) -> Expr:
    return creation.zeros(x.shape, x.dtype)


@converts("OnesLike")
def ones_like(x: Expr) -> Expr:
    return creation.ones(x.shape, x.dtype)


@converts("Range")
def range_(block: Builder, /, start: Expr, limit: Expr, delta: Expr) -> Expr:
    start, limit, delta = (block.emit(as_scalar(bound)) for bound in (start, limit, delta))
    require_reachable(block, start, limit, delta)
    if start.dtype not in dtypes.FLOATS:
        result: Expr = creation.arange.define(block, start, limit, delta, dtype=start.dtype)
        return result
    # TensorFlow counts the steps in the range's own precision, where float64 may give one more.
    steps = ops.ceil((limit - start) / delta).astype("int64")
    return start + creation.iota(block.read_size(steps, "n", signed=False), start.dtype) * delta


@converts("LinSpace")
def lin_space(block: Builder, /, start: Expr, stop: Expr, num: Expr) -> Expr:
    count = block.read_size(num, "n", signed=False)
    block.require(count > 0, "needs at least one point")
    first, last = (widened(as_scalar(bound)) for bound in (start, stop))
    gaps = ops.maximum(creation.from_sizes([count - 1]), 1)
    places = creation.iota(count)
    points = first + places.astype(first.dtype) * ((last - first) / gaps.astype(first.dtype))
    return in_dtype(ops.where(ops.equal(places, gaps), last, points), start.dtype)


@converts("OneHot")
def one_hot(
    block: Builder, /, indices: Expr, depth: Expr, on: Expr, off: Expr, *, axis: int
) -> Expr:
    return creation.one_hot(indices, on, off, block.read_size(depth, "depth", signed=False), axis)
