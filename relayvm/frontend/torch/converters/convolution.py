"""Convolution, plain and transposed, and turning images into columns and back."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.recipes.patches import patches
from relayvm.frontend.recipes.windows import biased, same_padding, spatial_rank
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.windows import batched, window_steps
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.convolution import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS
from relayvm.ops.nn.convolution import col2im as sum_blocks
from relayvm.ops.nn.windows import PerAxis, Window, make_windows, per_axis
from relayvm.ops.shape import transpose
from relayvm.sizes import Size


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
