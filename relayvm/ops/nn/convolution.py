"""Convolution in one, two and three dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.ir.expr import Call
from relayvm.ops.core import (
    Array,
    Index,
    Numbers,
    Scalar,
    Tensor,
    case,
    compute,
    op,
    reduce_over,
    require,
    same_size,
)
from relayvm.ops.core.operator import Primitive
from relayvm.ops.core.samples import Sample
from relayvm.ops.nn import weights
from relayvm.ops.nn.matmul import for_products, product_term
from relayvm.ops.nn.windows import (
    PerAxis,
    Window,
    layout_order,
    make_windows,
    per_axis,
    positions,
    read_padded,
    reference_views,
    relayout,
    spatial_letters,
)
from relayvm.sizes import Size


def _convolve(
    data: Tensor, weight: Tensor, windows: list[Window], groups: int, out_dtype: str
) -> Tensor:
    """`data` is channel-first, and `weight` is (outputs, inputs per group, window...)."""
    batch, channels, *lengths = data.shape
    outputs, inputs, *window = weight.shape
    require(groups > 0, "needs at least one group")
    same_size(channels, inputs * groups, "channels in the data and the weight")
    require(
        sizes.equal(outputs % groups, 0),
        f"cannot share {{}} outputs among {groups} groups",
        outputs,
    )
    is_padded = any(w.before != 0 or w.after != 0 for w in windows)

    def element(i: Index) -> Scalar:
        first_input = sizes.floor_divide(i[1], outputs // groups) * inputs

        def term(k: Index) -> Scalar:
            at = positions(windows, i[2:], k[1:])
            index = (i[0], first_input + k[0], *at)
            value = read_padded(data, index, 2, len(at), 0) if is_padded else data[index]
            return product_term(value, weight[(i[1], *k)], out_dtype)

        return reduce_over("add", (inputs, *window), term)

    return compute((batch, outputs, *map(Window.count, windows, lengths)), element)


def convolve_reference(
    data: Array, weight: Array, windows: list[Window], groups: int, out_dtype: str
) -> Any:
    data, weight = for_products(data, out_dtype), for_products(weight, out_dtype)
    total = 0
    for offset, view in reference_views(data, windows, 0):
        pairs = zip(
            np.split(view, groups, 1),
            np.split(np.moveaxis(weight, (0, 1), (-2, -1))[offset], groups),
            strict=True,
        )
        total += np.concatenate(
            [np.einsum("nc...,oc->no...", x, w, optimize=True) for x, w in pairs], 1
        )
    return total


def _convolution(count: int, *samples: Sample) -> Primitive:
    letters = spatial_letters(count)
    data_first, kernel_first = f"NC{letters}", f"OI{letters}"

    def definition(
        data: Numbers,
        weight: Numbers,
        *,
        strides: PerAxis = (1,) * count,
        padding: PerAxis = (0,) * count,
        dilation: PerAxis = (1,) * count,
        groups: int = 1,
        channels: Size | None = None,
        kernel_size: PerAxis | None = None,
        data_layout: str = data_first,
        kernel_layout: str = kernel_first,
        out_layout: str = "",
        out_dtype: str = "",
    ) -> Tensor:
        """The correlation of `data` with each filter of `weight`. `I` counts one group's inputs."""
        data, weight = (
            relayout(data, data_layout, data_first),
            relayout(weight, kernel_layout, kernel_first),
        )
        if channels is not None:
            same_size(weight.shape[0], channels, "filters and channels")
        if kernel_size is not None:
            for size, stated in zip(
                weight.shape[2:], per_axis(kernel_size, count, "kernel_size"), strict=True
            ):
                same_size(size, stated, "filter and kernel sizes")
        windows = make_windows(weight.shape[2:], strides, dilation, padding)
        result = _convolve(data, weight, windows, groups, out_dtype)
        return relayout(result, data_first, out_layout or data_layout)

    def reference(data: Array, weight: Array, **attrs: Any) -> Any:
        data = data.transpose(layout_order(attrs["data_layout"], data_first))
        weight = weight.transpose(layout_order(attrs["kernel_layout"], kernel_first))
        windows = make_windows(
            weight.shape[2:], attrs["strides"], attrs["dilation"], attrs["padding"]
        )
        result = convolve_reference(data, weight, windows, attrs["groups"], attrs["out_dtype"])
        return result.transpose(
            layout_order(data_first, attrs["out_layout"] or attrs["data_layout"])
        )

    name = f"nn.conv{count}d"
    return op(name, reference=reference, samples=samples, weight_shapes=weights.filters)(definition)


conv1d = _convolution(
    1,
    case("f32[n, 3, m]", "f32[20, 3, 3]", padding=(2, 1), strides=2),
    case("f32[2, c, 9]", "f32[m, c, k]", padding=4),
)
conv2d = _convolution(
    2,
    case("f32[n, 3, h, w]", "f32[18, 3, 3, 2]", padding=(1, 1), strides=(2, 1)),
    case("f32[1, 4, h, 9]", "f32[6, 2, 1, 3]", groups=2, dilation=(1, 2)),
    case(
        "f32[n, h, 5, 9]",
        "f32[3, 3, 1, 9]",
        groups=9,
        padding=1,
        data_layout="NHWC",
        kernel_layout="HWIO",
    ),
    case("f32[1, 3, h, 4]", "f32[6, 1, 1, 1]", groups=3, out_layout="NHWC"),
    case("i8[1, 2, h, 5]", "i8[3, 2, 1, 2]", out_dtype="int32"),
)
conv3d = _convolution(
    3, case("f32[1, 2, n, 4, 5]", "f32[3, 2, 2, 3, 1]", padding=(1, 0, 0, 0, 1, 1))
)
CONVOLUTIONS = {1: conv1d, 2: conv2d, 3: conv3d}


def windows_of(convolution: Call) -> list[Window]:
    attrs, shape = convolution.attrs, convolution.args[1].shape
    kernel = [shape[attrs.kernel_layout.index(a)] for a in spatial_letters(convolution.rank - 2)]
    return make_windows(kernel, attrs.strides, attrs.dilation, attrs.padding)
