"""Operators that report a shape, or change it without moving elements past each other."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import with_axis
from relayvm.frontend.recipes import reshaping
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import creation
from relayvm.ops import shape as ops
from relayvm.ops.creation import from_sizes


@converts("Shape", "VariableShape")
def shape_of(block: Builder, /, x: Expr, *, out_type: str) -> Expr:
    """The operator is expanded here, as folding it to sizes would lose its check that they fit."""
    return creation.shape_of.expand(block, [x], {"dtype": out_type})


@converts("ShapeN")
def shapes_of(block: Builder, /, values: Sequence[Expr], *, out_type: str) -> list[Expr]:
    return [shape_of(block, x, out_type=out_type) for x in values]


@converts("Size")
def size(block: Builder, /, x: Expr, *, out_type: str) -> Expr:
    return creation.ndarray_size.expand(block, [x], {"dtype": out_type})


@converts("Rank")
def rank(x: Expr) -> Expr:
    return from_sizes([x.rank], (), "int32")


@converts("Reshape")
def reshape(block: Builder, /, x: Expr, shape: Expr) -> Expr:
    return reshaping.reshape(block, x, block.read_sizes(shape))


@converts("ExpandDims")
def expand_dims(block: Builder, /, x: Expr, axis: Expr) -> Expr:
    return with_axis(block, axis, x.rank + 1, lambda at: ops.expand_dims(x, at))


@converts("Squeeze")
def squeeze(x: Expr, *, squeeze_dims: Sequence[int]) -> Expr:
    if not squeeze_dims and any(sizes.prove(sizes.equal(dim, 1)) is None for dim in x.shape):
        raise UnsupportedError(
            f"without axes, the rank of the result depends on the sizes in {x.checked_type}; "
            "name the axes in tf.squeeze, or fix those sizes with shape="
        )
    return ops.squeeze(x, sorted(set(squeeze_dims)) or None)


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
