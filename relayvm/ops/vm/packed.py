"""Products whose weights are laid out for the register-tiled schedule.

Output channels are cut into panels as wide as a tile, so that a kernel reads each panel's weights
in one sweep. The last panel is filled out with zeros. Panels have the shape
(groups, panels, inputs..., width).

With a `bundle` above 1, each element of the panels is a word that holds so many neighbouring
inputs, and the dot product of that depth multiplies them. An int16 word holds two int8. The data is
of the integers that the dot takes, or of int32 words too. Four bytes of data are unsigned, unless
`signed`. A dot's instructions may limit the weights' magnitudes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.kernel import idioms
from relayvm.kernel.dots import DOT2_INT16, DOT4_BYTES, DOT4_INT8, Dot
from relayvm.kernel.scalar import Scalar, guard
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Integers, Numbers, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.ops.nn.convolution import convolve_reference
from relayvm.ops.nn.matmul import for_products, product_term
from relayvm.ops.nn.windows import PerAxis, Window, make_windows, positions, reference_views
from relayvm.ops.vm.words import unpack_reference
from relayvm.sizes import Size


def _pack_reference(weight: Array, width: int) -> Array:
    """Weights are large, so this makes no copy but the result."""
    (groups, *inputs, units), whole = weight.shape, weight.shape[-1] // width
    panels = np.zeros((groups, -(-units // width), *inputs, width), weight.dtype)
    cut = weight[..., : whole * width].reshape(groups, *inputs, whole, width)
    panels[:, :whole] = np.moveaxis(cut, -2, 1)
    panels[:, whole:, ..., : units % width] = weight[:, None, ..., whole * width :]
    return panels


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


def from_panels_reference(panels: Array, units: int) -> Array:
    groups, count, *inputs, width = panels.shape
    return np.moveaxis(panels, 1, -2).reshape(groups, *inputs, count * width)[..., :units]


@op(
    "vm.unpack_panels",
    reference=from_panels_reference,
    samples=[case("f32[1, 3, k, 16]", units=40), case("i8[2, 2, 3, n, 4]", units=8)],
)
def unpack_panels(panels: Tensor, *, units: Size) -> Tensor:
    """The weight that `vm.pack_panels` was given."""
    require_rank(panels, 3, "panels", or_more=True)
    groups, count, *inputs, width = panels.shape
    require(units <= count * width, "has too few panels for {} units", units)
    return compute(
        (groups, *inputs, units), lambda i: panels[(i[0], i[-1] // width, *i[1:-1], i[-1] % width)]
    )


def _dot(bundle: int, signed: bool) -> Dot:
    require(bundle in (2, 4), f"has no dot product of {bundle} elements")
    return DOT2_INT16 if bundle == 2 else DOT4_INT8 if signed else DOT4_BYTES


class _Terms:
    """The terms of a product of `data` and `panels`."""

    def __init__(
        self, data: Tensor, panels: Tensor, units: Size, out_dtype: str, bundle: int, signed: bool
    ) -> None:
        require(
            units <= panels.shape[1] * panels.shape[-1], "has too few panels for {} units", units
        )
        self._data, self._panels, self._out_dtype = data, panels, out_dtype
        self._dot = None if bundle == 1 else _dot(bundle, signed)
        self.step = bundle if self._dot and data.dtype == self._dot.left else 1  # In the data.

    def __call__(self, row: Index, depth: Size, at: Index, unit: Size) -> Scalar:
        """`at` is a group and its place among the weight's inputs."""
        width = self._panels.shape[-1]
        weight = self._panels[(at[0], unit // width, *at[1:], unit % width)]
        values = [self._data[(*row, depth * self.step + n)] for n in range(self.step)]
        if self._dot is None:
            return product_term(values[0], weight, self._out_dtype)
        if (weight.dtype, self._dot) == ("int16", DOT2_INT16):
            weight = idioms.spread_pair(weight)
        return self._dot(idioms.word(values) if self.step > 1 else values[0], weight)


def _operands(
    data: Array, panels: Array, units: int, out_dtype: str, bundle: int, signed: bool
) -> list[tuple[Array, Array]]:
    """The data and the unpacked weights, for each place in a word."""
    weight = from_panels_reference(panels, units)
    if bundle == 1:
        return [(for_products(data, out_dtype), for_products(weight, out_dtype))]
    left = np.ascontiguousarray(data).view(_dot(bundle, signed).left).astype(int)
    right = weight[..., None].copy().view(f"i{panels.itemsize // bundle}").astype(int)
    return [(left[..., place::bundle], right[..., place]) for place in range(bundle)]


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
        case(
            "i8[n, 8]",
            "i32[1, 2, 2, 16] in -2147483648..2147483647",
            units=19,
            bundle=4,
            signed=True,
        ),
        case("i16[n, 6] in -999..999", "i16[1, 1, 3, 16] in -32768..32767", units=16, bundle=2),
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
    data: Numbers,
    panels: Numbers,
    *,
    units: Size,
    out_dtype: str = "",
    bundle: int = 1,
    signed: bool = False,
) -> Tensor:
    """`data` times a packed matrix. Several groups lie along the first axis of `data`."""
    require_rank(panels, 4, "panels")
    term = _Terms(data, panels, units, out_dtype, bundle, signed)
    groups, depth = panels.shape[0], panels.shape[2]
    same_size(data.shape[-1], depth * term.step, "inner sizes")
    if groups != 1:
        same_size(data.shape[0], groups, "numbers of groups")

    def element(i: Index) -> Scalar:
        group = 0 if groups == 1 else i[0]
        return reduce_over("add", [depth], lambda k: term(i[:-1], k[0], (group, *k), i[-1]))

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
            "u8[n, w, 8] in 0..256",
            np.full((2, 1, 2, 1, 16), 0x40C0C1FF, np.int32),
            units=5,
            bundle=4,
        ),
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
    signed: bool = False,
) -> Tensor:
    """Convolves padded, channel-last `data` with packed filters.

    The result's last axis is one group's units. With several groups, they have the axis before it.
    """
    require_rank(panels, data.rank + 2, "panels")
    product = _Terms(data, panels, units, out_dtype, bundle, signed)
    batch, *lengths, channels = data.shape
    groups, _, *window, inputs, _ = panels.shape
    same_size(channels, groups * inputs * product.step, "channels in the data and the weight")
    windows = make_windows(window, strides, dilation, 0)

    def element(i: Index) -> Scalar:
        group = 0 if groups == 1 else i[-2]

        def term(k: Index) -> Scalar:
            at = positions(windows, i[1 : 1 + len(window)], k[:-1])
            return product((i[0], *at), group * inputs + k[-1], (group, *k), i[-1])

        return reduce_over("add", (*window, inputs), term)

    counts = map(Window.count, windows, lengths)
    return compute((batch, *counts, *([] if groups == 1 else [groups]), units), element)


def _depthwise_reference(
    data: Array, words: Array, taps: int, strides: PerAxis, dilation: PerAxis, **attrs: Any
) -> Any:
    weight = unpack_reference(words, 0, taps, _dot(**attrs).right)
    windows = make_windows(weight.shape[:-1], strides, dilation, 0)
    total: Any = sum(
        view.astype(int) * np.expand_dims(weight[offset], tuple(range(1, len(windows) + 1)))
        for offset, view in reference_views(np.moveaxis(data, -1, 1), windows, 0)
    )
    return np.moveaxis(total, 1, -1)


@op(
    "vm.packed_depthwise",
    reference=_depthwise_reference,
    samples=[
        case(
            "u8[n, h, 9, 19] in 0..256", np.full((1, 2, 19), 0x40C0C1, np.int32), taps=3, bundle=4
        ),
        case("i8[2, w, 5]", np.full((2, 5), -7, np.int32), taps=4, bundle=2, strides=2),
    ],
)
def packed_depthwise(
    data: Integers,
    words: Integers,
    *,
    taps: int,
    bundle: int,
    strides: PerAxis = 1,
    dilation: PerAxis = 1,
    signed: bool = False,
) -> Tensor:
    """Convolves each channel of padded, channel-last `data` with a filter of its own.

    `words` is (window..., channels). Each holds `bundle` of the `taps` along the window's first
    axis, so that neighbours along the other axes share the data's words.
    """
    dot = _dot(bundle, signed)
    fits = dtypes.bits(data.dtype) < dtypes.bits(dot.left) or data.dtype == dot.left
    require(fits, f"cannot take {data.dtype} as {dot.left}")
    require_rank(data, 3, "data", or_more=True)
    require_rank(words, data.rank - 1, "filters")
    (batch, *lengths, channels), (count, *others, filters) = data.shape, words.shape
    same_size(channels, filters, "numbers of channels and filters")
    same_size(count, sizes.ceil_divide(taps, bundle), "numbers of words")
    windows = make_windows((taps, *others), strides, dilation, 0)

    def element(i: Index) -> Scalar:
        def value(tap: Size, k: Index) -> Scalar:
            at = positions(windows, i[1:-1], (tap, *k[1:]))
            return guard(tap < taps, data[(i[0], *at, i[-1])].astype(dot.left), 0)

        def term(k: Index) -> Scalar:
            values = [value(k[0] * bundle + n, k) for n in range(bundle)]
            return dot(idioms.word(values), words[(*k, i[-1])])

        return reduce_over("add", (count, *others), term)

    return compute((batch, *map(Window.count, windows, lengths), channels), element)
