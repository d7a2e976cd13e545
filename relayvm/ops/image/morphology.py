"""Morphological dilation."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm.ops.core import (
    Array,
    Index,
    Numbers,
    Scalar,
    Tensor,
    case,
    compute,
    guard,
    op,
    reduce_over,
    same_size,
)
from relayvm.ops.nn.matmul import for_products
from relayvm.ops.nn.windows import (
    PerAxis,
    Window,
    is_inside,
    layout_order,
    make_windows,
    positions,
    reference_views,
    relayout,
)


def _reference(data: Array, weight: Array, **attrs: Any) -> Any:
    data = for_products(
        data.transpose(layout_order(attrs["data_layout"], "NCHW")), attrs["out_dtype"]
    )
    weight = weight.transpose(layout_order(attrs["kernel_layout"], "IHW"))
    windows = make_windows(weight.shape[1:], attrs["strides"], attrs["dilations"], attrs["padding"])
    sums = [view + weight[:, *at, None, None] for at, view in reference_views(data, windows, 0)]
    return np.max(sums, axis=0).transpose(layout_order("NCHW", attrs["data_layout"]))


@op(
    "image.dilation2d",
    reference=_reference,
    samples=[
        case("f32[n, 3, h, 5]", "f32[3, 2, 2]", padding=1, strides=(2, 1)),
        case(
            "i8[1, 6, 5, c]",
            "i8[2, 3, c]",
            dilations=2,
            data_layout="NHWC",
            kernel_layout="HWI",
            out_dtype="int32",
        ),
    ],
)
def dilation2d(
    data: Numbers,
    weight: Numbers,
    *,
    strides: PerAxis = (1, 1),
    padding: PerAxis = (0, 0),
    dilations: PerAxis = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str = "",
) -> Tensor:
    """The greatest sum of a pixel and its weight in each window. Padding counts as 0."""
    data, weight = relayout(data, data_layout, "NCHW"), relayout(weight, kernel_layout, "IHW")
    channels = same_size(data.shape[1], weight.shape[0], "channels in the data and the weight")
    windows, lengths = make_windows(weight.shape[1:], strides, dilations, padding), data.shape[2:]
    dtype = out_dtype or data.dtype

    def element(i: Index) -> Scalar:
        def term(k: Index) -> Scalar:
            at = positions(windows, i[2:], k)
            pixel = guard(is_inside(at, lengths), data[i[:2] + at], 0)
            return pixel.astype(dtype) + weight[(i[1], *k)].astype(dtype)

        return reduce_over("maximum", weight.shape[1:], term)

    shape = (data.shape[0], channels, *map(Window.count, windows, lengths))
    return relayout(compute(shape, element), "NCHW", data_layout)
