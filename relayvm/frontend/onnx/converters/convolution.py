"""Convolution: plain, transposed and deformable."""

from __future__ import annotations

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.windows import Filtering, OptionalInts, Sliding
from relayvm.frontend.recipes.windows import biased, halved, spatial_rank
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import checked_shape, in_shape
from relayvm.ops.nn import convolution
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.windows import Window, make_windows, per_axis


@converts("Conv")
def conv(x: Expr, weight: Expr, bias: Expr | None = None, *, how: Filtering) -> Expr:
    x, steps = how.over(x, how.kernel(weight))
    operator = CONVOLUTIONS[spatial_rank(x)]
    return biased(
        operator(x, weight, groups=how.group, kernel_size=how.kernel_shape, **steps), bias
    )


@converts("ConvTranspose")
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    how: Filtering,
    output_padding: OptionalInts = None,
    output_shape: OptionalInts = None,
) -> Expr:
    count, lengths = spatial_rank(x), x.shape[2:]
    kernel = per_axis(how.kernel(weight), count, "the kernel")
    extras = per_axis(output_padding or 0, count, "output_padding")
    steps = how.stated_steps(count)
    if how.is_same or output_shape:
        windows = make_windows(kernel, **steps)
        scaled = [length * window.stride for length, window in zip(lengths, windows, strict=True)]
        # Some exporters list the batch and the channels too.
        wanted = per_axis((output_shape or scaled)[-count:], count, "output_shape")
        excess = [
            window.span(length) + extra - size
            for window, length, extra, size in zip(windows, lengths, extras, wanted, strict=True)
        ]
        totals = [sizes.maximum(total, 0) for total in excess]
        steps["padding"] = halved(totals, more_after=how.auto_pad == "SAME_UPPER")
        if output_shape:  # As in ONNX Runtime, auto_pad alone only ever trims the result.
            pairs = zip(extras, excess, strict=True)
            extras = tuple(extra - sizes.minimum(total, 0) for extra, total in pairs)
    result = convolution.TRANSPOSED_CONVOLUTIONS[count](
        x, weight, groups=how.group, kernel_size=how.kernel_shape, output_padding=extras, **steps
    )
    return biased(result, bias)


@converts("DeformConv")
def deform_conv(
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    how: Filtering,
    offset_group: int,
) -> Expr:
    kernel = how.kernel(weight)
    weight = checked_shape(weight, (*weight.shape[:2], *kernel), "the weight")
    steps = how.stated_steps(spatial_rank(x))
    taps = convolution.deformed_taps(x, offset, kernel, groups=offset_group, **steps)
    if mask is not None:
        taps = taps * in_shape(mask, (*taps.shape[:2], 1, *taps.shape[3:]))
    return biased(convolution.convolve_taps(taps, weight, how.group), bias)


@converts("Col2Im")
def col2im(
    block: Builder, /, x: Expr, image_shape: Expr, block_shape: Expr, *, how: Sliding
) -> Expr:
    image, kernel = (block.read_sizes(shape, signed=False) for shape in (image_shape, block_shape))
    if len(image) != len(kernel):
        raise ParseError(f"a block of {len(kernel)} axes does not fit an image of {len(image)}")
    steps = how.stated_steps(len(image))
    counts = map(block.name_size, map(Window.places, make_windows(kernel, **steps), image))
    return convolution.col2im(in_shape(x, (*x.shape[:2], *counts)), image, kernel, **steps)
