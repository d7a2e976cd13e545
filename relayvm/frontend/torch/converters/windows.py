"""Operators that slide a window: convolution, pooling, and images as columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.operands import in_floats
from relayvm.frontend.recipes.windows import (
    Steps,
    biased,
    patches,
    same_padding,
    spatial_rank,
    window_sums,
)
from relayvm.frontend.torch.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_shape, size_value
from relayvm.ops.indexing import take
from relayvm.ops.nn.convolution import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS
from relayvm.ops.nn.convolution import col2im as sum_blocks
from relayvm.ops.nn.pooling import (
    ADAPTIVE_AVG_POOLS,
    ADAPTIVE_MAX_POOLS,
    AVG_POOLS,
    MAX_POOLS,
    global_avg_pool2d,
    max_pool_indices,
)
from relayvm.ops.nn.windows import PerAxis, Window, make_windows, per_axis
from relayvm.ops.reduction import max_, mean, min_
from relayvm.ops.shape import expand_dims, squeeze, transpose
from relayvm.sizes import Size


def window_steps(count: int, stride: PerAxis, padding: PerAxis, dilation: PerAxis = 1) -> Steps:
    return Steps(
        strides=per_axis(stride, count, "stride"),
        dilation=per_axis(dilation, count, "dilation"),
        padding=per_axis(padding, count, "padding"),
    )


def batched(function: Callable[[Expr], Expr], x: Expr, count: int) -> Expr:
    """`function` of a batch of images with `count` axes, or of one image with no batch axis."""
    return squeeze(function(expand_dims(x, 0)), [0]) if x.rank == count + 1 else function(x)


@converts("convolution", "_convolution")
def convolution(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    transposed: bool,
    output_padding: PerAxis,
    groups: Size,
    *library_settings: bool,
) -> Expr:
    if not isinstance(groups, int):
        raise UnsupportedError("the number of groups must be fixed")
    count = spatial_rank(weight)
    steps = window_steps(count, stride, 0 if isinstance(padding, str) else padding, dilation)
    if padding == "same":
        steps["padding"] = same_padding(x.shape[-count:], make_windows(weight.shape[2:], **steps))

    def convolve(images: Expr) -> Expr:
        if not transposed:
            return biased(CONVOLUTIONS[count](images, weight, groups=groups, **steps), bias)
        spread = TRANSPOSED_CONVOLUTIONS[count]
        result = spread(images, weight, groups=groups, output_padding=output_padding, **steps)
        return biased(result, bias)

    return batched(convolve, x, count)


@converts("conv1d", "conv2d", "conv3d", "conv1d.padding", "conv2d.padding", "conv3d.padding")
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: Size,
) -> Expr:
    return convolution(x, weight, bias, stride, padding, dilation, False, 0, groups)


@converts("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    groups: Size,
    dilation: PerAxis,
) -> Expr:
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@converts("im2col")
def im2col(x: Expr, kernel: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis) -> Expr:
    windows = make_windows(per_axis(kernel, 2, "kernel_size"), stride, dilation, padding)

    def columns(images: Expr) -> Expr:
        found = transpose(patches(images, windows), [0, 1, 4, 5, 2, 3])
        parts = found.shape[:1], found.shape[1:4], found.shape[4:]
        return in_shape(found, list(map(sizes.product, parts)))

    return batched(columns, x, 2)


@converts("col2im")
def col2im(
    x: Expr,
    output_size: Sequence[Size],
    kernel: PerAxis,
    dilation: PerAxis,
    padding: PerAxis,
    stride: PerAxis,
) -> Expr:
    window, steps = per_axis(kernel, 2, "kernel_size"), window_steps(2, stride, padding, dilation)
    counts = list(map(Window.places, make_windows(window, **steps), output_size))

    def images(columns: Expr) -> Expr:
        blocks = in_shape(columns, (*columns.shape[:2], *counts))
        return sum_blocks(blocks, output_size, window, **steps)

    return batched(images, x, 1)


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
