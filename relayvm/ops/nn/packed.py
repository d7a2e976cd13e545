"""Products whose weights are laid out for the register-tiled schedule. The compiler makes these.

Output channels are cut into panels as wide as a tile, so that a kernel reads each panel's weights
in one sweep. The last panel is filled out with zeros.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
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
    require,
    require_rank,
    same_size,
)
from relayvm.ops.nn.convolution import convolve_reference
from relayvm.ops.nn.matmul import for_products, product_term
from relayvm.ops.nn.windows import PerAxis, Window, make_windows, positions
from relayvm.sizes import Size


def _pack_reference(weight: Array, width: int) -> Array:
    *others, units = weight.shape
    panels = -(-units // width)
    padded = np.pad(weight, [(0, 0)] * len(others) + [(0, panels * width - units)])
    return np.ascontiguousarray(np.moveaxis(padded.reshape(*others, panels, width), -2, 0))


def _unpack(panels: Array, units: int) -> Array:
    count, *others, width = panels.shape
    return np.moveaxis(panels, 0, -2).reshape(*others, count * width)[..., :units]


@op(
    "vm.pack_panels",
    reference=_pack_reference,
    samples=[case("f32[k, n]", width=16), case("i8[2, 3, 9]", width=4)],
)
def pack_panels(weight: Tensor, *, width: int) -> Tensor:
    """`weight`, of shape (..., units), as (panels, ..., width)."""
    *others, units = weight.shape

    def element(i: Index) -> Scalar:
        unit = i[0] * width + i[-1]
        return guard(unit < units, weight[(*i[1:-1], unit)], 0)

    return compute((sizes.ceil_divide(units, width), *others, width), element)


def _require_panels(panels: Tensor, units: Size) -> None:
    require(units <= panels.shape[0] * panels.shape[-1], "has too few panels for {} units", units)


def _weight(panels: Tensor, inner: Index, unit: Size) -> Scalar:
    width = panels.shape[-1]
    return panels[(unit // width, *inner, unit % width)]


@op(
    "vm.packed_matmul",
    reference=lambda data, panels, units, out_dtype: (
        for_products(data, out_dtype) @ for_products(_unpack(panels, units), out_dtype)
    ),
    samples=[
        case("f32[n, k]", "f32[5, k, 16]", units=70),
        case("f32[2, n, 5]", "f32[2, 5, 16]", units=32),
    ],
)
def packed_matmul(data: Numbers, panels: Numbers, *, units: Size, out_dtype: str = "") -> Tensor:
    """`data` times a packed matrix."""
    require_rank(panels, 3, "panels")
    _require_panels(panels, units)
    depth = same_size(data.shape[-1], panels.shape[1], "inner sizes")

    def element(i: Index) -> Scalar:
        return reduce_over(
            "add",
            [depth],
            lambda k: product_term(data[i[:-1] + k], _weight(panels, k, i[-1]), out_dtype),
        )

    return compute((*data.shape[:-1], units), element)


def _conv_reference(
    data: Array, panels: Array, units: int, strides: PerAxis, dilation: PerAxis, out_dtype: str
) -> Any:
    filters = np.moveaxis(_unpack(panels, units), (-1, -2), (1, 2))
    windows = make_windows(filters.shape[3:], strides, dilation, 0)
    groups = zip(np.split(np.moveaxis(data, -1, 1), len(filters), 1), filters, strict=True)
    results = [convolve_reference(group, weight, windows, 1, out_dtype) for group, weight in groups]
    stacked = np.moveaxis(np.stack(results), (0, 2), (-2, -1))
    return stacked if len(filters) > 1 else stacked[..., 0, :]


@op(
    "vm.packed_conv",
    reference=_conv_reference,
    samples=[
        case("f32[n, h, w, 3]", "f32[2, 1, 1, 2, 3, 16]", units=20, strides=(2, 1)),
        case("f32[2, w, 6]", "f32[1, 3, 2, 2, 16]", units=5, dilation=2),
    ],
)
def packed_conv(
    data: Numbers,
    panels: Numbers,
    *,
    units: Size,
    strides: PerAxis = 1,
    dilation: PerAxis = 1,
    out_dtype: str = "",
) -> Tensor:
    """Convolves padded, channel-last `data` with packed filters (groups, window..., inputs, units).

    The result's last axis is one group's units. With several groups, they have the axis before it.
    """
    require_rank(panels, data.rank + 2, "panels")
    _require_panels(panels, units)
    batch, *lengths, channels = data.shape
    _, groups, *window, inputs, _ = panels.shape
    same_size(channels, groups * inputs, "channels in the data and the weight")
    windows = make_windows(window, strides, dilation, 0)

    def element(i: Index) -> Scalar:
        group = 0 if groups == 1 else i[-2]

        def term(k: Index) -> Scalar:
            at = positions(windows, i[1 : 1 + len(window)], k[:-1])
            value = data[(i[0], *at, group * inputs + k[-1])]
            return product_term(value, _weight(panels, (group, *k), i[-1]), out_dtype)

        return reduce_over("add", (*window, inputs), term)

    counts = map(Window.count, windows, lengths)
    return compute((batch, *counts, *([] if groups == 1 else [groups]), units), element)
