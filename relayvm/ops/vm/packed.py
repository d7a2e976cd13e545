"""Products whose weights are laid out for the register-tiled schedule.

Output channels are cut into panels as wide as a tile, so that a kernel reads each panel's weights
in one sweep. The last panel is filled out with zeros. Panels have the shape
(groups, panels, inputs..., width).

With a `bundle` above 1, both operands are int32 words that hold so many small integers each, and
the dot product of that depth multiplies them. Its instructions may limit the weights' magnitudes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.kernel.dots import DOTS
from relayvm.kernel.scalar import Scalar, guard
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Integers, Numbers, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.ops.nn.convolution import convolve_reference
from relayvm.ops.nn.matmul import for_products, product_term
from relayvm.ops.nn.windows import PerAxis, Window, make_windows, positions
from relayvm.sizes import Size

_DOTS = {dot.depth: dot for dot in reversed(DOTS.values())}


def _pad_last(array: Array, length: int) -> Array:
    if length == array.shape[-1]:
        return array  # Weights are large, and np.pad would copy them.
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])])


def _pack_reference(weight: Array, width: int) -> Array:
    panels = -(-weight.shape[-1] // width)
    cut = _pad_last(weight, panels * width).reshape(*weight.shape[:-1], panels, width)
    return np.ascontiguousarray(np.moveaxis(cut, -2, 1))


@op(
    "vm.pack_panels",
    reference=_pack_reference,
    samples=[case("f32[1, k, n]", width=16), case("i8[2, 2, 3, 9]", width=4)],
)
def pack_panels(weight: Tensor, *, width: int) -> Tensor:
    """`weight`, of shape (groups, inputs..., units), as panels."""
    groups, *inputs, units = weight.shape

    def element(i: Index) -> Scalar:
        unit = i[1] * width + i[-1]
        return guard(unit < units, weight[(i[0], *i[2:-1], unit)], 0)

    return compute((groups, sizes.ceil_divide(units, width), *inputs, width), element)


def _words_reference(data: Array, count: int) -> Any:
    parts = np.split(_pad_last(data, -(-data.shape[-1] // count) * count), count, -1)
    return np.stack(parts, -1).astype(f"<i{4 // count}", order="C").view("<i4")[..., 0]


@op(
    "vm.bundle",
    reference=_words_reference,
    samples=[case("i8[n, k]", count=2), case("u8[n, 64]", count=4), case("i8[2, k]", count=4)],
)
def pack_words(data: Integers, *, count: int) -> Tensor:
    """Cuts each row in 2 or 4 parts, and puts one element of each part in an int32."""
    require(count in (2, 4), "takes a count of 2 or 4")
    length, bits = data.shape[-1], 32 // count
    part = sizes.ceil_divide(length, count)

    def element(i: Index) -> Scalar:
        positions = [i[-1] + number * part for number in range(count)]
        values = [guard(at < length, data[(*i[:-1], at)], 0).astype("int32") for at in positions]
        first, *others = ((x & (1 << bits) - 1) << n * bits for n, x in enumerate(values))
        return sum(others, first)

    return compute((*data.shape[:-1], part), element)


def _term(
    value: Scalar, panels: Tensor, at: Index, unit: Size, out_dtype: str, bundle: int
) -> Scalar:
    width = panels.shape[-1]
    weight = panels[(at[0], unit // width, *at[1:], unit % width)]
    if bundle == 1:
        return product_term(value, weight, out_dtype)
    return _DOTS[bundle](value, weight)


def _require_panels(panels: Tensor, rank: int, units: Size, bundle: int) -> None:
    require(bundle in (1, *_DOTS), f"has no dot product of {bundle} elements")
    require_rank(panels, rank, "panels")
    require(units <= panels.shape[1] * panels.shape[-1], "has too few panels for {} units", units)


def _operands(
    data: Array, panels: Array, units: int, out_dtype: str, bundle: int
) -> list[tuple[Array, Array]]:
    """The data and the unpacked weights, for each place in a word."""
    groups, count, *inputs, width = panels.shape
    weight = np.moveaxis(panels, 1, -2).reshape(groups, *inputs, count * width)[..., :units]
    if bundle == 1:
        return [(for_products(data, out_dtype), for_products(weight, out_dtype))]
    kinds = _DOTS[bundle].left, _DOTS[bundle].right
    left, right = (
        x[..., None].copy().view(kind).astype(int)
        for x, kind in zip((data, weight), kinds, strict=True)
    )
    return [(left[..., place], right[..., place]) for place in range(bundle)]


def _matmul_reference(data: Array, panels: Array, **attrs: Any) -> Any:
    def product(left: Array, right: Array) -> Any:
        return left @ right[0] if len(right) == 1 else np.stack(list(map(np.matmul, left, right)))

    return sum(product(*pair) for pair in _operands(data, panels, **attrs))


@op(
    "vm.packed_matmul",
    reference=_matmul_reference,
    samples=[
        case("f32[n, k]", "f32[1, 5, k, 16]", units=70),
        case(
            "i32[n, 3] in -999999999..999999999",
            np.full((1, 2, 3, 16), 0x40C0C1FF, np.int32),
            units=19,
            bundle=4,
        ),
        case("f32[3, n, 5]", "f32[3, 2, 5, 16]", units=32),
        case(
            "i32[n, k] in -9999999..9999999",
            "i32[1, 2, k, 16] in -9999999..9999999",
            units=20,
            bundle=2,
        ),
    ],
)
def packed_matmul(
    data: Numbers, panels: Numbers, *, units: Size, out_dtype: str = "", bundle: int = 1
) -> Tensor:
    """`data` times a packed matrix. Several groups lie along the first axis of `data`."""
    _require_panels(panels, 4, units, bundle)
    groups, depth = panels.shape[0], same_size(data.shape[-1], panels.shape[2], "inner sizes")
    if groups != 1:
        same_size(data.shape[0], groups, "numbers of groups")

    def element(i: Index) -> Scalar:
        group = 0 if groups == 1 else i[0]

        def term(k: Index) -> Scalar:
            return _term(data[i[:-1] + k], panels, (group, *k), i[-1], out_dtype, bundle)

        return reduce_over("add", [depth], term)

    return compute((*data.shape[:-1], units), element)


def _conv_reference(
    data: Array, panels: Array, strides: PerAxis, dilation: PerAxis, **attrs: Any
) -> Any:
    def convolve(image: Array, weight: Array) -> Any:
        filters = np.moveaxis(weight, (-1, -2), (1, 2))
        windows = make_windows(filters.shape[3:], strides, dilation, 0)
        groups = zip(np.split(np.moveaxis(image, -1, 1), len(filters), 1), filters, strict=True)
        results = [convolve_reference(group, each, windows, 1, "") for group, each in groups]
        return np.moveaxis(np.stack(results), (0, 2), (-2, -1))

    total: Any = sum(convolve(*pair) for pair in _operands(data, panels, **attrs))
    return total if len(panels) > 1 else total[..., 0, :]


@op(
    "vm.packed_conv",
    reference=_conv_reference,
    samples=[
        case("f32[n, h, w, 3]", "f32[1, 2, 1, 2, 3, 16]", units=20, strides=(2, 1)),
        case("f32[2, w, 6]", "f32[3, 1, 2, 2, 16]", units=5, dilation=2),
        case(
            "i32[1, w, 3] in -999999..999999",
            "i32[1, 1, 2, 3, 16] in -999999..999999",
            units=9,
            bundle=2,
        ),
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
    bundle: int = 1,
) -> Tensor:
    """Convolves padded, channel-last `data` with packed filters.

    The result's last axis is one group's units. With several groups, they have the axis before it.
    """
    _require_panels(panels, data.rank + 2, units, bundle)
    batch, *lengths, channels = data.shape
    groups, _, *window, inputs, _ = panels.shape
    same_size(channels, groups * inputs, "channels in the data and the weight")
    windows = make_windows(window, strides, dilation, 0)

    def element(i: Index) -> Scalar:
        group = 0 if groups == 1 else i[-2]

        def term(k: Index) -> Scalar:
            at = positions(windows, i[1 : 1 + len(window)], k[:-1])
            value = data[(i[0], *at, group * inputs + k[-1])]
            return _term(value, panels, (group, *k), i[-1], out_dtype, bundle)

        return reduce_over("add", (*window, inputs), term)

    counts = map(Window.count, windows, lengths)
    return compute((batch, *counts, *([] if groups == 1 else [groups]), units), element)
