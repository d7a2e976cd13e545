"""Operators that make tensors from sizes and scalars."""

from __future__ import annotations

from relayvm import dtypes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.expr import Expr
from relayvm.ops import creation
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype, widened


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
    is_valid = ops.where(delta > 0, start <= limit, ops.logical_and(delta < 0, start >= limit))
    block.require(is_valid, "the step of a range must lead from its start to its limit")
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
