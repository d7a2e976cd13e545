"""The awkward operands that converters share: constants, single values, and run-time axes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError, UnsupportedError
from relayvm.frontend.builder import Builder, Deferred
from relayvm.frontend.converting import Outputs
from relayvm.ir.expr import Constant, Expr, TupleGetItem
from relayvm.ir.types import TupleType
from relayvm.ops.core import normalize_axis
from relayvm.ops.creation import from_sizes
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.indexing import take
from relayvm.ops.shape import squeeze, transpose
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size


def constant(value: Any, dtype: str) -> Constant:
    return Constant(np.array(value, dtypes.to_numpy(dtype)))


def constant_input(value: Expr, what: str) -> np.ndarray[Any, Any]:
    """The data of an input that has to be known while importing."""
    if not isinstance(value, Constant):
        raise UnsupportedError(f"{what} must be a constant, but is computed at run time")
    return value.data


def as_outputs(result: Outputs) -> Sequence[Expr | None]:
    """What a converter gives, as one expression for each output."""
    if not isinstance(result, Expr):
        return result
    type_ = result.checked_type
    if isinstance(result, Deferred) or not isinstance(type_, TupleType):
        return [result]
    return [TupleGetItem(result, index) for index in range(len(type_.fields))]


def as_scalar(value: Expr) -> Expr:
    """A tensor of one element at rank 0. Exporters often give it shape (1,)."""
    return in_shape(value, ())


def of_length(block: Builder, vector: Expr, length: int | None) -> Expr:
    """A list of sizes or axes. If its length is unknown, a run checks that it is this one."""
    is_known = isinstance(sizes.product(vector.shape), int)
    return vector if is_known or length is None else block.expect(vector, [length])


def take_one(data: Expr, index: Size, axis: int = 0) -> Expr:
    """One slice of `data`, without that axis."""
    if index == 0 and data.shape[axis] == 1:
        return squeeze(data, [axis])
    return take(data, from_sizes([index]), axis=axis, mode="raise")


def flip(data: Expr, axis: int) -> Expr:
    return strided_slice(data, [-1], [-(2**63)], [-1], [axis])


def move_axis(data: Expr, source: int, target: int) -> Expr:
    order = list(range(data.rank))
    order.insert(normalize_axis(target, data.rank), order.pop(normalize_axis(source, data.rank)))
    return data if order == sorted(order) else transpose(data, order)


def names_axis(axes: Iterable[Size], axis: int, rank: int) -> Size:
    """The condition that one of `axes` is `axis`, counted from either end."""
    tests = [sizes.equal(given, axis) | sizes.equal(given, axis - rank) for given in axes]
    return reduce(sizes.maximum, tests) if tests else 0


def with_axes(
    block: Builder, axes: Expr, rank: int, build: Callable[[tuple[int, ...]], Expr]
) -> Expr:
    """`build` of a set of axes, sorted and not negative.

    If they are known only at run time, each possible set gets a branch, which keeps ranks static.
    """
    given = block.read_sizes(axes, "axis")
    known = [axis for axis in given if isinstance(axis, int)]
    if len(known) == len(given):
        return build(tuple(sorted({normalize_axis(axis, rank) for axis in known})))
    cases = [
        (
            reduce(sizes.minimum, [names_axis(given, a, rank) for a in chosen]),
            partial(build, chosen),
        )
        for chosen in itertools.combinations(range(rank), len(given))
    ]
    return block.switch(cases, f"the axes must be distinct and within rank {rank}")


def with_axis(block: Builder, axis: Expr, rank: int, build: Callable[[int], Expr]) -> Expr:
    """`build` of one axis that may be known only at run time."""
    return with_axes(block, as_scalar(axis), rank, lambda axes: build(axes[0]))


def spread(axes: Sequence[Size], values: Sequence[Size], defaults: Sequence[Size]) -> list[Size]:
    """One size for every axis: the value listed for it, or else its default.

    This needs no branch for run-time axes. Pass the data through `check_axes` as well.
    """
    if len(axes) != len(values):
        raise TypeCheckError(f"expected a value for each of {len(axes)} axes, not {len(values)}")
    result = list(defaults)
    for given, value in zip(axes, values, strict=True):
        for axis, old in enumerate(result):
            result[axis] = sizes.select(names_axis([given], axis, len(result)), value, old)
    return result


def check_axes(block: Builder, data: Expr, axes: Sequence[Size]) -> Expr:
    """`data`, once `axes` are seen to be distinct axes of it."""
    named = sum(names_axis(axes, axis, data.rank) for axis in range(data.rank))
    message = f"the axes must be distinct and within rank {data.rank}"
    return block.checked(data, sizes.equal(named, len(axes)), message)


def in_floats(function: Callable[[Expr], Expr], data: Expr) -> Expr:
    """`function` of `data` in float32 or float64, with the result back in the dtype of `data`."""
    wide = widened(data) if data.dtype in dtypes.FLOATS else data.astype("float64")
    return in_dtype(function(wide), data.dtype)
