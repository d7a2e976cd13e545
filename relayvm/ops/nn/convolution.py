"""Convolution in one, two and three dimensions: ordinary, transposed and deformable.

A transposed convolution is made of ordinary ones, which multiply no inserted zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Call, Expr
from relayvm.kernel.scalar import Scalar, flat_index, guard, select
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over, unflatten
from relayvm.ops.core.operator import Composite, Floats, Numbers, Primitive, composite, op
from relayvm.ops.core.requirements import require, require_multiple, same_size
from relayvm.ops.core.samples import Sample, case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.ops.helpers import checked_shape, in_layout, in_shape
from relayvm.ops.image.sampling import sample, sample_reference, working_dtype
from relayvm.ops.nn import weights
from relayvm.ops.nn.matmul import for_products, product_term
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import (
    PerAxis,
    Window,
    is_inside,
    layout_order,
    make_windows,
    per_axis,
    positions,
    read_padded,
    reference_views,
    relayout,
    spatial_letters,
)
from relayvm.ops.shape import transpose
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size

CHANNELS_LAST = {"data_layout": "NHWC", "kernel_layout": "HWIO"}


def _convolve(
    data: Tensor, weight: Tensor, windows: list[Window], groups: int, out_dtype: str
) -> Tensor:
    """Convolves channel-first `data` with `weight`: (outputs, inputs per group, window...)."""
    batch, channels, *lengths = data.shape
    outputs, inputs, *window = weight.shape
    require(groups > 0, "needs at least one group")
    same_size(channels, inputs * groups, "channels in the data and the weight")
    require_multiple(outputs, groups, f"cannot share {{}} outputs among {groups} groups")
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


def _steps(attrs: dict[str, Any]) -> dict[str, PerAxis]:
    return {name: attrs[name] for name in ("strides", "dilation", "padding")}


def convolve_reference(
    data: Array, weight: Array, windows: list[Window], groups: int, out_dtype: str
) -> Any:
    data, weight = for_products(data, out_dtype), for_products(weight, out_dtype)
    total = 0
    for offset, view in reference_views(data, windows, 0):
        taps = np.moveaxis(weight, (0, 1), (-2, -1))[offset]
        pairs = zip(np.split(view, groups, 1), np.split(taps, groups), strict=True)
        products = [np.einsum("nc...,oc->no...", x, w, optimize=True) for x, w in pairs]
        total += np.concatenate(products, 1)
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
        data = relayout(data, data_layout, data_first)
        weight = relayout(weight, kernel_layout, kernel_first)
        if channels is not None:
            same_size(weight.shape[0], channels, "filters and channels")
        if kernel_size is not None:
            window = per_axis(kernel_size, count, "kernel_size")
            for size, stated in zip(weight.shape[2:], window, strict=True):
                same_size(size, stated, "filter and kernel sizes")
        windows = make_windows(weight.shape[2:], strides, dilation, padding)
        result = _convolve(data, weight, windows, groups, out_dtype)
        return relayout(result, data_first, out_layout or data_layout)

    def reference(data: Array, weight: Array, **attrs: Any) -> Any:
        data = data.transpose(layout_order(attrs["data_layout"], data_first))
        weight = weight.transpose(layout_order(attrs["kernel_layout"], kernel_first))
        windows = make_windows(weight.shape[2:], **_steps(attrs))
        result = convolve_reference(data, weight, windows, attrs["groups"], attrs["out_dtype"])
        order = layout_order(data_first, attrs["out_layout"] or attrs["data_layout"])
        return result.transpose(order)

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
    case("f32[n, h, 5, 9]", "f32[3, 3, 1, 9]", groups=9, padding=1, **CHANNELS_LAST),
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


def _overlap_reference(blocks: Array, windows: Sequence[Any], shape: Sequence[int]) -> Array:
    """Adds up `blocks`, which is (batch, channels, window..., places...), in an image."""
    image = np.zeros((*blocks.shape[:2], *shape), blocks.dtype)
    for index in np.ndindex(blocks.shape[2:]):
        offsets, places = index[: len(shape)], index[len(shape) :]
        at = [w.position(p, k) for w, p, k in zip(windows, places, offsets, strict=True)]
        if all(0 <= position < length for position, length in zip(at, shape, strict=True)):
            image[:, :, *at] += blocks[:, :, *index]
    return image


def _col2im_reference(data: Array, image_shape: Any, block_shape: Any, **steps: Any) -> Array:
    channels = data.shape[1] // int(np.prod(block_shape))
    blocks = data.reshape(len(data), channels, *block_shape, *data.shape[2:])
    return _overlap_reference(blocks, make_windows(block_shape, **steps), image_shape)


def _reaching(window: Window, position: Size, turn: Size) -> tuple[Size, Size, Size]:
    """An offset and a place of the window, and whether they really cover `position`."""
    shifted = position + window.before
    if window.dilation == 1:
        offset = shifted % window.stride + turn * window.stride
        return offset, shifted // window.stride - turn, sizes.less(offset, window.size)
    start = shifted - turn * window.dilation
    return turn, start // window.stride, sizes.equal(start % window.stride, 0)


@op(
    "nn.col2im",
    reference=_col2im_reference,
    samples=[
        case("f32[n, 12, 3, m]", image_shape=(6, 9), block_shape=(3, 2), strides=2, padding=(1, 0)),
        case("i32[2, 6, n]", image_shape=(11,), block_shape=(3,), strides=3, dilation=2),
    ],
)
def col2im(
    data: Numbers,
    *,
    image_shape: Sequence[Size],
    block_shape: Sequence[Size],
    strides: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
) -> Tensor:
    """Overlapping blocks added up in an image. `data` is (batch, channels * block, places...)."""
    require_rank(data, 2 + len(image_shape), "blocks")
    require(len(block_shape) == len(image_shape), "needs as many axes in a block as in the image")
    windows = make_windows(block_shape, strides, dilation, padding)
    for step in (step for w in windows for step in (w.size, w.stride, w.dilation)):
        require(step > 0, "needs a positive block, stride and dilation, but got {}", step)
    volume = sizes.product(block_shape)
    require_multiple(data.shape[1], volume, "cannot cut {} channels into blocks of {}")
    turns = [sizes.ceil_divide(w.size, w.stride) if w.dilation == 1 else w.size for w in windows]

    def element(i: Index) -> Scalar:
        def term(k: Index) -> Scalar:
            offsets, places, covers = zip(*map(_reaching, windows, i[2:], k), strict=True)
            channel = i[1] * volume + flat_index(offsets, block_shape)
            exists = sizes.product(covers) & is_inside(places, data.shape[2:])
            return guard(exists, data[(i[0], channel, *places)], 0)

        return reduce_over("add", turns, term)

    return compute((data.shape[0], data.shape[1] // volume, *image_shape), element)


def _by_blocks(data: Expr, weight: Expr, windows: list[Window], out_dtype: str) -> Expr:
    """A transposed convolution as one product, whose blocks, one to an element, are added up."""
    groups, inputs, outputs, *window = weight.shape
    count = len(windows)
    filters = in_shape(
        transpose(weight, [0, *range(2, weight.rank), 1]),
        (groups * outputs * sizes.product(window), inputs, *[1] * count),
    )
    blocks = CONVOLUTIONS[count](data, filters, groups=groups, out_dtype=out_dtype)
    shape = [w.span(n) - w.before - w.after for w, n in zip(windows, data.shape[2:], strict=True)]
    return col2im(
        blocks,
        image_shape=shape,
        block_shape=window,
        strides=[w.stride for w in windows],
        padding=[w.before for w in windows],
        dilation=[w.dilation for w in windows],
    )


def _has_equal_phases(window: Window) -> bool:
    return window.stride == 1 or (window.dilation == 1 and window.size % window.stride == 0)


def _by_phases(data: Expr, weight: Expr, windows: list[Window], out_dtype: str) -> Expr:
    """A transposed convolution as an ordinary one with channels for each phase, interleaved."""
    groups, inputs, outputs = weight.shape[:3]
    count, strides = len(windows), [w.stride for w in windows]
    taps = [w.size // w.stride for w in windows]
    split = [size for pair in zip(taps, strides, strict=True) for size in pair]
    tap_axes, phase_axes = range(3, 3 + 2 * count, 2), range(4, 3 + 2 * count, 2)
    flipped = strided_slice(
        in_shape(weight, (groups, inputs, outputs, *split)), (), (), [-1] * count, tap_axes
    )
    filters = in_shape(
        transpose(flipped, [0, *phase_axes, 2, 1, *tap_axes]),
        (groups * sizes.product(strides) * outputs, inputs, *taps),
    )

    # What is cropped in whole strides is never computed.
    pads, crops = [], []
    for w, tap_count in zip(windows, taps, strict=True):
        reach = (tap_count - 1) * w.dilation
        skipped = [sizes.clamp(side // w.stride, 0, reach) for side in (w.before, w.after)]
        pads.append((reach - skipped[0], reach - skipped[1]))
        crops.append((skipped[0] * w.stride - w.before, skipped[1] * w.stride - w.after))
    phases = CONVOLUTIONS[count](
        data,
        filters,
        padding=[pair[side] for side in (0, 1) for pair in pads],
        dilation=[w.dilation for w in windows],
        groups=groups,
        out_dtype=out_dtype,
    )

    batch, _, *places = phases.shape
    # With channels last, as convolutions run, interleaving moves whole rows or nothing at all.
    last = transpose(phases, [0, *range(2, 2 + count), 1])
    pairs = [axis for a in range(count) for axis in (1 + a, 2 + count + a)]
    interleaved = transpose(
        in_shape(last, (batch, *places, groups, *strides, outputs)), [0, *pairs, 1 + count, -1]
    )
    lengths = [n * stride for n, stride in zip(places, strides, strict=True)]
    whole = in_shape(interleaved, (batch, *lengths, groups * outputs))
    whole = transpose(whole, [0, -1, *range(1, 1 + count)])
    return padded(whole, [(0, 0), (0, 0), *crops])


def _transposed_windows(
    shape: Sequence[Size], output_padding: PerAxis, **steps: PerAxis
) -> list[Window]:
    """The windows, with `output_padding` taken off the trailing padding."""
    extras = per_axis(output_padding, len(shape), "output_padding")
    windows = make_windows(shape, **steps)
    return [replace(w, after=w.after - extra) for w, extra in zip(windows, extras, strict=True)]


def _transposed_reference(data: Array, weight: Array, **attrs: Any) -> Any:
    letters = spatial_letters(data.ndim - 2)
    data = data.transpose(layout_order(attrs["data_layout"], f"NC{letters}"))
    weight = weight.transpose(layout_order(attrs["kernel_layout"], f"IO{letters}"))
    data, weight = (for_products(x, attrs["out_dtype"]) for x in (data, weight))

    windows: Any = _transposed_windows(weight.shape[2:], attrs["output_padding"], **_steps(attrs))
    shape = [
        (n - 1) * w.stride + (w.size - 1) * w.dilation + 1 - w.before - w.after
        for w, n in zip(windows, data.shape[2:], strict=True)
    ]
    pairs = zip(np.split(data, attrs["groups"], 1), np.split(weight, attrs["groups"]), strict=True)
    rule = f"ni{letters},io{letters.lower()}->no{letters.lower()}{letters}"
    blocks = np.concatenate([np.einsum(rule, x, w) for x, w in pairs], 1)
    order = layout_order(f"NC{letters}", attrs["out_layout"] or attrs["data_layout"])
    return _overlap_reference(blocks, windows, shape).transpose(order)


def _transposed_convolution(count: int, *samples: Sample) -> Composite:
    letters = spatial_letters(count)
    data_first, kernel_first = f"NC{letters}", f"IO{letters}"

    def definition(
        data: Expr,
        weight: Expr,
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
        output_padding: PerAxis = (0,) * count,
        out_dtype: str = "",
    ) -> Expr:
        """Each element of `data` spread through the filters. `O` counts one group's outputs.

        A weight that is not finite may also meet the zeros around `data`, and give NaN there.
        """
        data = in_layout(data, data_layout, data_first)
        weight = in_layout(weight, kernel_layout, kernel_first)
        inputs, outputs, *window = weight.shape
        for shared, what in [(inputs, "inputs"), (0 if channels is None else channels, "channels")]:
            if groups < 1 or sizes.prove(shared % groups > 0):
                raise TypeCheckError(f"cannot share {shared} {what} among {groups} groups")
        outputs = outputs if channels is None else channels // groups
        if kernel_size is not None:
            window = list(per_axis(kernel_size, count, "kernel_size"))
        weight = checked_shape(weight, (inputs, outputs, *window), "the weight")
        weight = in_shape(weight, (groups, inputs // groups, outputs, *window))
        windows = _transposed_windows(
            window, output_padding, strides=strides, dilation=dilation, padding=padding
        )
        if any(sizes.prove(w.stride < 1) for w in windows):
            raise TypeCheckError(f"needs positive strides, but got {strides}")
        spread = _by_phases if all(map(_has_equal_phases, windows)) else _by_blocks
        result = spread(data, weight, windows, out_dtype)
        return in_layout(result, data_first, out_layout or data_layout)

    name, reference = f"nn.conv{count}d_transpose", _transposed_reference
    register = composite(name, reference=reference, samples=samples, weight_shapes=weights.filters)
    return register(definition)


conv1d_transpose = _transposed_convolution(
    1,
    case("f32[n, 3, m]", "f32[3, 5, 8]", strides=4, padding=(5, 2)),
    case("f32[2, c, 5]", "f32[c, m, k]", strides=2, output_padding=1),
    case("f32[1, 2, n]", "f32[2, 3, 3]", dilation=2, padding=(1, 5), output_padding=1),
)
conv2d_transpose = _transposed_convolution(
    2,
    case("f32[n, 3, h, 4]", "f32[3, 5, 3, 3]", strides=2, padding=1, output_padding=1),
    case("f32[1, 4, h, w]", "f32[4, 3, 4, 2]", strides=(2, 1), padding=(1, 0), groups=2),
    case("f32[1, 4, 3, w]", "f32[4, 1, 2, 3]", strides=(3, 2), dilation=2, groups=4, channels=4),
    case(
        "i8[1, h, 3, 2]",
        "i8[2, 2, 5, 2]",
        strides=2,
        kernel_size=2,
        data_layout="NHWC",
        kernel_layout="HWOI",
        out_dtype="int32",
    ),
)
conv3d_transpose = _transposed_convolution(
    3, case("f32[1, 2, n, 2, 3]", "f32[2, 3, 2, 3, 1]", strides=(2, 1, 1))
)
TRANSPOSED_CONVOLUTIONS = {1: conv1d_transpose, 2: conv2d_transpose, 3: conv3d_transpose}


def _taps_reference(
    data: Array,
    offset: Array,
    kernel_size: Sequence[int],
    groups: int,
    sharp_start: bool,
    **steps: Any,
) -> Array:
    windows, places = make_windows(kernel_size, **steps), offset.shape[2:]
    moves = offset.reshape(len(data), groups, *kernel_size, len(places), *places).astype(float)
    shared = data.reshape(len(data), groups, data.shape[1] // groups, *data.shape[2:])
    taps = np.empty((*shared.shape[:3], math.prod(kernel_size), *places))
    for image, group, *place in np.ndindex(len(data), groups, *places):
        for number, tap in enumerate(np.ndindex(*kernel_size)):
            at = positions(windows, tuple(place), tap) + moves[image, group, *tap, :, *place]
            found = sample_reference(shared[image, group], at, "linear", "zeros")
            taps[image, group, :, number, *place] = 0 if sharp_start and (at < 0).any() else found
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
    sharp_start: bool = False,
) -> Tensor:
    """What each moved tap reads, as (batch, groups, channels per group, taps, places...).

    The channels of `offset` hold, for each group and tap, a move along each axis. A tap fades to
    0 over one pixel beyond each edge, or with `sharp_start` is 0 anywhere before the first pixel.
    """
    count, taps = len(kernel_size), sizes.product(kernel_size)
    require_rank(data, 2 + count, "data")
    require_rank(offset, 2 + count, "offsets")
    batch, channels = same_size(data.shape[0], offset.shape[0], "batch sizes"), data.shape[1]
    require(groups > 0, "needs at least one group")
    require_multiple(channels, groups, f"cannot share {{}} channels among {groups} groups")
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
        value = sample(data, source, at, "linear", "zeros")
        for position in at if sharp_start else ():
            value = select(position < 0, 0, value)
        return value.astype(data.dtype)

    return compute((batch, groups, channels // groups, taps, *places), element)


def convolve_taps(taps: Expr, weight: Expr, groups: int, out_dtype: str = "") -> Expr:
    """The result of `deformed_taps` through filters of shape (outputs, inputs, window...)."""
    count = taps.rank - 4
    columns = in_shape(taps, (taps.shape[0], sizes.product(taps.shape[1:4]), *taps.shape[4:]))
    filters = in_shape(weight, (weight.shape[0], sizes.product(weight.shape[1:]), *[1] * count))
    return CONVOLUTIONS[count](columns, filters, groups=groups, out_dtype=out_dtype)


def _deformable_reference(data: Array, offset: Array, weight: Array, **attrs: Any) -> Any:
    data, offset = (x.transpose(layout_order(attrs["data_layout"], "NCHW")) for x in (data, offset))
    weight = weight.transpose(layout_order(attrs["kernel_layout"], "OIHW")).astype(float)

    groups = attrs["deformable_groups"]
    taps = _taps_reference(data, offset, weight.shape[2:], groups, True, **_steps(attrs))
    taps = taps.reshape(*data.shape[:2], *weight.shape[2:], *offset.shape[2:])
    pairs = zip(np.split(taps, attrs["groups"], 1), np.split(weight, attrs["groups"]), strict=True)
    result = np.concatenate([np.einsum("nijkhw,oijk->nohw", x, w) for x, w in pairs], 1)
    return result.transpose(layout_order("NCHW", attrs["out_layout"] or attrs["data_layout"]))


@composite(
    "nn.deformable_conv2d",
    reference=_deformable_reference,
    samples=[
        case("f32[1, 2, h, 4]", "f32[1, 12, h, 3]", "f32[3, 2, 3, 2]", padding=(1, 0)),
        case(
            *("f32[n, 4, 4, 4]", "f32[n, 2, 2, 16]", "f32[2, 2, 2, 6]"),
            strides=2,
            deformable_groups=2,
            groups=2,
            **CHANNELS_LAST,
        ),
    ],
    weight_shapes=weights.offsets_and_filters,
)
def deformable_conv2d(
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
    """`conv2d`, with each tap at each place moved by a (y, x) pair from `offset`.

    A tap that lands above or to the left of the image reads 0.
    """
    data, offset = (in_layout(x, data_layout, "NCHW") for x in (data, offset))
    weight = in_layout(weight, kernel_layout, "OIHW")
    window = weight.shape[2:] if kernel_size is None else per_axis(kernel_size, 2, "kernel_size")
    outputs = weight.shape[0] if channels is None else channels
    weight = checked_shape(weight, (outputs, weight.shape[1], *window), "the weight")
    taps = deformed_taps(data, offset, window, strides, padding, dilation, deformable_groups, True)
    result = convolve_taps(taps, weight, groups, out_dtype)
    return in_layout(result, "NCHW", out_layout or data_layout)
