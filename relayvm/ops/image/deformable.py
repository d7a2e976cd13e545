"""Convolution whose taps are moved by learned offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.ops.core import (
    Array,
    Floats,
    Index,
    Scalar,
    Tensor,
    case,
    composite,
    compute,
    op,
    require,
    require_rank,
    same_size,
    unflatten,
)
from relayvm.ops.helpers import checked_shape, in_layout, in_shape
from relayvm.ops.image.sampling import sample, sample_reference, working_dtype
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.windows import PerAxis, layout_order, make_windows, per_axis, positions
from relayvm.sizes import Size


def _taps_reference(
    data: Array, offset: Array, kernel_size: Sequence[int], groups: int, **steps: Any
) -> Array:
    windows, places = make_windows(kernel_size, **steps), offset.shape[2:]
    moves = offset.reshape(len(data), groups, *kernel_size, len(places), *places).astype(float)
    shared = data.reshape(len(data), groups, data.shape[1] // groups, *data.shape[2:])
    taps = np.empty((*shared.shape[:3], math.prod(kernel_size), *places))
    for image, group, *place in np.ndindex(len(data), groups, *places):
        for number, tap in enumerate(np.ndindex(*kernel_size)):
            at = positions(windows, tuple(place), tap) + moves[image, group, *tap, :, *place]
            taps[image, group, :, number, *place] = sample_reference(
                shared[image, group], at, "linear", "zeros"
            )
    return taps


@op(
    "nn.deformed_taps",
    reference=_taps_reference,
    samples=[case("f32[n, 4, m]", "f32[n, 6, m]", kernel_size=(3,), padding=1, groups=2)],
)
def deformed_taps(
    data: Floats,
    offset: Floats,
    *,
    kernel_size: Sequence[Size],
    strides: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """What each moved tap reads, as (batch, groups, channels per group, taps, places...).

    The channels of `offset` hold, for each group and tap, a move along each axis.
    """
    count, taps = len(kernel_size), sizes.product(kernel_size)
    require_rank(data, 2 + count, "data")
    require_rank(offset, 2 + count, "offsets")
    batch, channels = same_size(data.shape[0], offset.shape[0], "batch sizes"), data.shape[1]
    require(groups > 0, "needs at least one group")
    require(
        sizes.equal(channels % groups, 0),
        f"cannot share {{}} channels among {groups} groups",
        channels,
    )
    same_size(offset.shape[1], groups * taps * count, "numbers of offsets given and needed")
    windows = make_windows(kernel_size, strides, dilation, padding)
    places = [
        same_size(given, w.count(length), "sizes for the offsets and the result")
        for given, w, length in zip(offset.shape[2:], windows, data.shape[2:], strict=True)
    ]

    def element(i: Index) -> Scalar:
        image, group, channel, tap = i[:4]
        regular = positions(windows, i[4:], unflatten(tap, kernel_size))
        first = (group * taps + tap) * count
        at = [
            offset[(image, first + axis, *i[4:])].astype(working_dtype(data)) + regular[axis]
            for axis in range(count)
        ]
        source = (image, group * (channels // groups) + channel)
        return sample(data, source, at, "linear", "zeros").astype(data.dtype)

    return compute((batch, groups, channels // groups, taps, *places), element)


def convolve_taps(taps: Expr, weight: Expr, groups: int, out_dtype: str = "") -> Expr:
    """The result of `deformed_taps` through filters of shape (outputs, inputs, window...)."""
    count = taps.rank - 4
    columns = in_shape(taps, (taps.shape[0], sizes.product(taps.shape[1:4]), *taps.shape[4:]))
    filters = in_shape(weight, (weight.shape[0], sizes.product(weight.shape[1:]), *[1] * count))
    return CONVOLUTIONS[count](columns, filters, groups=groups, out_dtype=out_dtype)


def _reference(data: Array, offset: Array, weight: Array, **attrs: Any) -> Any:
    data, offset = (x.transpose(layout_order(attrs["data_layout"], "NCHW")) for x in (data, offset))
    weight = weight.transpose(layout_order(attrs["kernel_layout"], "OIHW")).astype(float)
    steps = {name: attrs[name] for name in ("strides", "dilation", "padding")}
    taps = _taps_reference(data, offset, weight.shape[2:], attrs["deformable_groups"], **steps)
    taps = taps.reshape(*data.shape[:2], *weight.shape[2:], *offset.shape[2:])
    pairs = zip(np.split(taps, attrs["groups"], 1), np.split(weight, attrs["groups"]), strict=True)
    result = np.concatenate([np.einsum("nijkhw,oijk->nohw", x, w) for x, w in pairs], 1)
    return result.transpose(layout_order("NCHW", attrs["out_layout"] or attrs["data_layout"]))


@composite(
    "nn.deformable_conv2d",
    reference=_reference,
    samples=[
        case("f32[1, 2, h, 4]", "f32[1, 12, h, 3]", "f32[3, 2, 3, 2]", padding=(1, 0)),
        case(
            "f32[n, 4, 4, 4]",
            "f32[n, 2, 2, 16]",
            "f32[2, 2, 2, 6]",
            strides=2,
            deformable_groups=2,
            groups=2,
            data_layout="NHWC",
            kernel_layout="HWIO",
        ),
    ],
)
def deformable_conv2d(
    block: BlockBuilder,
    /,
    data: Expr,
    offset: Expr,
    weight: Expr,
    *,
    strides: PerAxis = (1, 1),
    padding: PerAxis = (0, 0),
    dilation: PerAxis = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    channels: Size | None = None,
    kernel_size: PerAxis | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: str = "",
) -> Expr:
    """`conv2d`, with each tap at each place moved by a (y, x) pair from `offset`."""
    data, offset = (in_layout(x, data_layout, "NCHW") for x in (data, offset))
    weight = in_layout(weight, kernel_layout, "OIHW")
    window = weight.shape[2:] if kernel_size is None else per_axis(kernel_size, 2, "kernel_size")
    outputs = weight.shape[0] if channels is None else channels
    weight = checked_shape(weight, (outputs, weight.shape[1], *window), "the weight")
    taps = deformed_taps(data, offset, window, strides, padding, dilation, deformable_groups)
    return in_layout(
        convolve_taps(taps, weight, groups, out_dtype), "NCHW", out_layout or data_layout
    )
