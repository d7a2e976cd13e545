"""Pooling over windows and to a given size."""

from __future__ import annotations

from functools import partial

from relayvm import sizes
from relayvm.frontend.precision import in_floats
from relayvm.frontend.recipes.windows import window_sums
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.windows import batched, window_steps
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_shape, size_value
from relayvm.ops.indexing import take
from relayvm.ops.nn.pooling import (
    ADAPTIVE_AVG_POOLS,
    ADAPTIVE_MAX_POOLS,
    AVG_POOLS,
    MAX_POOLS,
    global_avg_pool2d,
    max_pool_indices,
)
from relayvm.ops.nn.windows import PerAxis, per_axis
from relayvm.ops.reduction import max_, mean, min_
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size


def _window_pools(count: int) -> None:
    """An empty stride means the size of the window."""

    @converts(f"max_pool{count}d", f"max_pool{count}d_with_indices")
    def max_pool(
        x: Expr,
        kernel: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        ceil_mode: bool,
    ) -> list[Expr]:
        window = per_axis(kernel, count, "kernel_size")
        steps = window_steps(count, stride or window, padding, dilation)
        values, found = (
            batched(partial(pool, pool_size=window, ceil_mode=ceil_mode, **steps), x, count)
            for pool in (MAX_POOLS[count], max_pool_indices)
        )
        return [values, ops.floor_mod(found, size_value(sizes.product(x.shape[-count:]), "int64"))]

    @converts(f"avg_pool{count}d")
    def average_pool(
        x: Expr,
        kernel: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor: int | None = None,
    ) -> Expr:
        window = per_axis(kernel, count, "kernel_size")
        steps = window_steps(count, stride or window, padding)

        def pool(images: Expr) -> Expr:
            if divisor is not None:
                return window_sums(images, window, steps, ceil_mode) / divisor
            return AVG_POOLS[count](
                images, window, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **steps
            )

        return batched(lambda images: in_floats(pool, images), x, count)


def _adaptive_pools(count: int, *other_names: str) -> None:
    @converts(f"adaptive_avg_pool{count}d", *other_names)
    def average_pool(x: Expr, output_size: PerAxis) -> Expr:
        if per_axis(output_size, count, "output_size") != (1,) * count:
            return batched(lambda images: ADAPTIVE_AVG_POOLS[count](images, output_size), x, count)
        if (count, x.rank) == (2, 4):
            return global_avg_pool2d(x)
        return mean(x, range(x.rank - count, x.rank), keepdims=True)

    @converts(f"adaptive_max_pool{count}d")
    def max_pool(x: Expr, output_size: PerAxis) -> list[Expr]:
        values = batched(lambda images: ADAPTIVE_MAX_POOLS[count](images, output_size), x, count)
        return [values, _adaptive_indices(x, per_axis(output_size, count, "output_size"))]


def _adaptive_indices(x: Expr, counts: tuple[Size, ...]) -> Expr:
    """Where in its image each window first has its greatest element."""
    first, lengths = x.rank - len(counts), x.shape[-len(counts) :]
    area = sizes.product(lengths)
    positions = in_shape(iota(area), lengths)
    for axis in reversed(range(len(counts))):
        members = _members(lengths[axis], counts[axis])
        x, positions = take(x, members, first + axis), take(positions, members, axis)
    within = range(first + 1, x.rank, 2)
    is_best = ops.logical_or(ops.equal(x, max_(x, within, keepdims=True)), ops.isnan(x))
    return min_(ops.where(is_best, positions, size_value(area, "int64")), within)


def _members(length: Size, count: Size) -> Expr:
    """The positions in each adaptive window. A short one repeats its last."""
    widest = length // sizes.maximum(count, 1) + 2
    whole, parts = size_value(length, "int64"), size_value(count, "int64")
    place = expand_dims(iota(count), 1)
    start, last = (ops.floor_divide(n, parts) for n in (place * whole, (place + 1) * whole - 1))
    return ops.minimum(start + iota(widest), last)


for _count in (1, 2, 3):
    _window_pools(_count)
    _adaptive_pools(_count, *[f"_adaptive_avg_pool{_count}d"] * (_count > 1))
