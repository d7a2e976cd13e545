"""Transposed convolution, as ordinary convolutions that multiply no inserted zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel.scalar import flat_index
from relayvm.ops.core import (
    Array,
    Index,
    Numbers,
    Scalar,
    Tensor,
    case,
    composite,
    compute,
    guard,
    op,
    reduce_over,
    require,
    require_rank,
)
from relayvm.ops.core.operator import Composite
from relayvm.ops.core.samples import Sample
from relayvm.ops.helpers import checked_shape, in_layout, in_shape
from relayvm.ops.nn import weights
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.matmul import for_products
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.windows import (
    PerAxis,
    Window,
    is_inside,
    layout_order,
    make_windows,
    per_axis,
    spatial_letters,
)
from relayvm.ops.shape import transpose
from relayvm.ops.slices import strided_slice
from relayvm.sizes import Size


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
    require(
        sizes.equal(data.shape[1] % volume, 0),
        "cannot cut {} channels into blocks of {}",
        data.shape[1],
        volume,
    )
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
    """Each input element gives a block, in one matrix product, and the blocks are added up."""
    groups, inputs, outputs, *window = weight.shape
    count = len(windows)
    filters = in_shape(
        transpose(weight, [0, *range(2, weight.rank), 1]),
        (groups * outputs * sizes.product(window), inputs, *[1] * count),
    )
    blocks = CONVOLUTIONS[count](data, filters, groups=groups, out_dtype=out_dtype)
    shape = [
        w.position(n - 1, w.size - 1) + 1 - w.after
        for w, n in zip(windows, data.shape[2:], strict=True)
    ]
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
    """One convolution gives each phase of the stride as channels, which are then interleaved."""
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


def _windows(shape: Sequence[Size], output_padding: PerAxis, **steps: PerAxis) -> list[Window]:
    """The windows, with `output_padding` taken off the trailing padding."""
    extras = per_axis(output_padding, len(shape), "output_padding")
    return [
        Window(w.size, w.stride, w.dilation, w.before, w.after - extra)
        for w, extra in zip(make_windows(shape, **steps), extras, strict=True)
    ]


def _reference(data: Array, weight: Array, **attrs: Any) -> Any:
    letters = spatial_letters(data.ndim - 2)
    data = data.transpose(layout_order(attrs["data_layout"], f"NC{letters}"))
    weight = weight.transpose(layout_order(attrs["kernel_layout"], f"IO{letters}"))
    data, weight = (for_products(x, attrs["out_dtype"]) for x in (data, weight))
    steps = {name: attrs[name] for name in ("strides", "dilation", "padding")}
    windows: Any = _windows(weight.shape[2:], attrs["output_padding"], **steps)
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
        block: BlockBuilder,
        /,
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
        if groups < 1 or sizes.prove(inputs % groups > 0):
            raise TypeCheckError(f"cannot share {inputs} inputs among {groups} groups")
        outputs = outputs if channels is None else channels // groups
        if kernel_size is not None:
            window = list(per_axis(kernel_size, count, "kernel_size"))
        weight = checked_shape(weight, (inputs, outputs, *window), "the weight")
        weight = in_shape(weight, (groups, inputs // groups, outputs, *window))
        windows = _windows(
            window, output_padding, strides=strides, dilation=dilation, padding=padding
        )
        if any(sizes.prove(w.stride < 1) for w in windows):
            raise TypeCheckError(f"needs positive strides, but got {strides}")
        spread = _by_phases if all(map(_has_equal_phases, windows)) else _by_blocks
        result = spread(data, weight, windows, out_dtype)
        return in_layout(result, data_first, out_layout or data_layout)

    name = f"nn.conv{count}d_transpose"
    register = composite(name, reference=_reference, samples=samples, weight_shapes=weights.filters)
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
