"""Operators that combine the elements along some axes.

Naming no axis means all of them, and `exclude` means those that are not named. Those with no
description have NumPy's meanings, except that they keep the dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, flat_index, select
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Floats, Numbers, Primitive, composite, op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import (
    Array,
    elementwise,
    exact,
    normalize_axes,
    reduce,
    require_broadcast,
    require_positions,
)
from relayvm.sizes import Size, Symbol

Axes: TypeAlias = int | Sequence[int] | None


def reduced_axes(axis: Axes, exclude: bool, rank: int) -> tuple[int, ...]:
    """The axes that a reduction's attributes name, in order. Naming none means all."""
    named = () if axis is None else normalize_axes(axis, rank)
    return tuple(a for a in range(rank) if not named or (a in named) != exclude)


def count_along(data: Tensor, axes: Sequence[int]) -> Size:
    return sizes.product(data.shape[axis] for axis in axes)


def mean_dtype(dtype: str) -> str:
    """What a mean is summed and divided in. A count need not be a value of a narrow dtype."""
    if dtype in ("float64", "uint64"):
        return dtype
    return "float32" if dtype in dtypes.FLOATS else "int64"


def mean_along(data: Tensor, axes: Sequence[int], *, keepdims: bool = True) -> Tensor:
    count = count_along(data, axes)
    if data.dtype not in dtypes.FLOATS:
        require(count > 0, "cannot average no integers")
    wide = mean_dtype(data.dtype)
    total = reduce("add", elementwise(lambda x: x.astype(wide), data), axes, keepdims=keepdims)
    return elementwise(lambda x: (x / count).astype(data.dtype), total)


def _reduction(
    name: str, rule: Callable[..., Tensor], combine: Callable[..., Any], *kinds: str
) -> Primitive:
    def definition(
        data: Tensor, *, axis: Axes = None, keepdims: bool = False, exclude: bool = False
    ) -> Tensor:
        return rule(data, reduced_axes(axis, exclude, data.rank), keepdims=keepdims)

    def reference(data: Array, axis: Axes, keepdims: bool, exclude: bool) -> Any:
        return combine(data, axis=reduced_axes(axis, exclude, data.ndim), keepdims=keepdims)

    samples = [
        case(f"{kinds[0]}[n, m]", axis=-1),
        case(f"{kinds[0]}[n, 3, m]", axis=(2,), keepdims=True, exclude=True),
        *(case(f"{kind}[n, 3]") for kind in kinds),
    ]
    return op(name, reference=reference, samples=samples)(definition)


def _by(operation: str) -> Callable[..., Tensor]:
    logical = {"add": "or", "multiply": "and"}.get(operation, operation)
    return lambda data, axes, keepdims: reduce(
        logical if data.dtype == "bool" else operation, data, axes, keepdims=keepdims
    )


def _mean_reference(data: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
    total, count = exact(data).sum(axis, keepdims=keepdims), math.prod(data.shape[a] for a in axis)
    return quotient_reference(total, count)


def quotient_reference(total: Any, count: Any) -> Any:
    """A mean from its sum. That of integers is rounded towards 0."""
    if total.dtype.kind == "f":
        return total / count
    count = np.maximum(count, 1).astype(total.dtype)
    return (total - np.fmod(total, count)) // count


def _exactly(combine: Callable[..., Any]) -> Callable[..., Any]:
    return lambda data, **axes: combine(exact(data), **axes)


def _extreme(pick: Callable[..., Any], start: int) -> Callable[..., Any]:
    return lambda data, **axes: pick(data, initial=dtypes.limits(data.dtype.name)[start], **axes)


sum_ = _reduction("sum", _by("add"), _exactly(np.sum), "f32", "i32", "f16", "bool")
prod = _reduction("prod", _by("multiply"), _exactly(np.prod), "f64", "i64", "bool")
mean = _reduction("mean", mean_along, _mean_reference, "f32", "i32")
max_ = _reduction("max", _by("maximum"), _extreme(np.max, 0), "f32", "i8", "bool")
min_ = _reduction("min", _by("minimum"), _extreme(np.min, 1), "f32", "u8")
all_ = _reduction("all", _by("and"), np.all, "bool")
any_ = _reduction("any", _by("or"), np.any, "bool")


def _position_of(name: str, operation: str, find: Callable[..., Any]) -> Primitive:
    def definition(
        data: Tensor,
        *,
        axis: Axes = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
        dtype: str = "int32",
    ) -> Tensor:
        """The row-major position of the extreme within those axes. A NaN beats every number."""
        axes = reduced_axes(axis, exclude, data.rank)
        count = count_along(data, axes)
        require(count > 0, "has no elements to choose from")
        require_positions(count, dtype)
        best = reduce(operation, data, axes)
        counter = "int32" if sizes.prove(count < 2**31) else "int64"  # Twice as many fit a vector.
        never = -1 if select_last_index else count

        def candidate(i: Index) -> Scalar:
            wanted = best[[0 if a in axes else position for a, position in enumerate(i)]]
            position = flat_index([i[a] for a in axes], [data.shape[a] for a in axes])
            is_best = scalar.equal(data[i], wanted) | scalar.is_nan(data[i])
            return select(is_best, scalar.as_scalar(position, counter), never)

        pick = "maximum" if select_last_index else "minimum"
        chosen = reduce(pick, compute(data.shape, candidate), axes, keepdims=keepdims)
        return elementwise(lambda position: position.astype(dtype), chosen)

    def reference(
        data: Array, axis: Axes, keepdims: bool, exclude: bool, select_last_index: bool, dtype: str
    ) -> Any:
        axes = reduced_axes(axis, exclude, data.ndim)
        moved = np.moveaxis(data, axes, range(-len(axes), 0))
        count = int(np.prod([data.shape[a] for a in axes]))
        rows = moved.reshape((*moved.shape[: data.ndim - len(axes)], count))
        found = count - 1 - find(rows[..., ::-1], -1) if select_last_index else find(rows, -1)
        return np.expand_dims(found, axes) if keepdims else found

    samples = [
        case("f32[n, m]", axis=1),
        case("i32[n, 20] in 0..3", axis=-1, select_last_index=True, dtype="int64"),
        case("i8[n, m, 3] in 0..3", axis=(0, 1), keepdims=True),
    ]
    return op(name, reference=reference, samples=samples)(definition)


argmax = _position_of("argmax", "maximum", np.argmax)
argmin = _position_of("argmin", "minimum", np.argmin)


def _variance_reference(
    data: Array, mean: Array, axis: Axes, keepdims: bool, exclude: bool, unbiased: bool
) -> Any:
    axes = reduced_axes(axis, exclude, data.ndim)
    count = np.prod([data.shape[a] for a in axes]) - unbiased
    return np.square(exact(data) - exact(mean)).sum(axes, keepdims=keepdims) / count


@op(
    reference=_variance_reference,
    samples=[
        case("f32[n, m]", "f32[n, 1]", axis=1),
        case("f16[n, 3, 4]", "f16[1, 3, 1]", axis=1, keepdims=True, exclude=True, unbiased=True),
    ],
)
def variance(
    data: Floats,
    mean: Floats,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Tensor:
    """The average of `(data - mean) ** 2`. With `unbiased`, the divisor is one less."""
    axes = reduced_axes(axis, exclude, data.rank)
    require(mean.rank <= data.rank, "needs a mean that broadcasts to the data")
    wide = "float32" if data.dtype in dtypes.HALVES else data.dtype
    gaps = elementwise(lambda x, center: x.astype(wide) - center.astype(wide), data, mean)
    total = reduce("add", elementwise(lambda x: x * x, gaps), axes, keepdims=keepdims)
    count = count_along(data, axes) - unbiased
    return elementwise(lambda x: (x / count).astype(data.dtype), total)


def _collapse_reference(data: Array, shape: Sequence[int]) -> Any:
    padded = (1,) * (data.ndim - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return exact(data).sum(axes).reshape(shape)


@op(
    reference=_collapse_reference,
    samples=[
        case("f32[2, n, m]", shape=(Symbol.named("n"), 1)),
        case("i32[19, m]", shape=(Symbol.named("k"), 1)),
    ],
)
def collapse_sum(data: Numbers, *, shape: Sequence[Size]) -> Tensor:
    """`data`, summed down to a shape that broadcasts to it."""
    dropped = data.rank - len(shape)
    require(dropped >= 0, f"cannot raise the rank from {data.rank} to {len(shape)}")
    spans = list(data.shape[:dropped])
    for length, to in zip(data.shape[dropped:], shape, strict=True):
        require_broadcast(to, length)
        spans.append(1 if to == length else sizes.select(sizes.equal(to, 1), length, 1))

    def element(i: Index) -> Scalar:
        first = (0,) * dropped + i
        return reduce_over(
            "add", spans, lambda k: data[[a + b for a, b in zip(first, k, strict=True)]]
        )

    return compute(shape, element)


@composite(
    reference=lambda data, like: _collapse_reference(data, like.shape),
    samples=[case("f32[n, 3, m]", "f32[1, m]")],
)
def collapse_sum_like(data: Expr, collapse_type: Expr) -> Expr:
    """`data`, summed down to the shape of another tensor that broadcasts to it."""
    return collapse_sum(data, collapse_type.shape)


@composite(
    reference=_collapse_reference,
    samples=[case("f32[n, 3, m]", np.array([3, 1])), case("i32[n, 2]", "i32[1] in 1..3")],
)
def collapse_sum_to(block: BlockBuilder, /, data: Expr, shape: Expr) -> Expr:
    """`collapse_sum`, with a tensor in place of the attribute."""
    return collapse_sum(data, block.read_sizes(shape, signed=False))
