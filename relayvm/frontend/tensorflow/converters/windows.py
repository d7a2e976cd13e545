"""Operators that slide a window: convolution of every kind, with its bias, and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from relayvm import dtypes, sizes
from relayvm.errors import ParseError, TypeCheckError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import AttributeGroup
from relayvm.frontend.recipes.reshaping import merge_axes
from relayvm.frontend.recipes.windows import Steps, patches, same_padding, spatial_rank
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.core import replaced, require_rank
from relayvm.ops.elementwise import floor_divide, floor_mod
from relayvm.ops.helpers import checked_shape, in_dtype, in_layout, in_shape, size_value
from relayvm.ops.nn.convolution import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS
from relayvm.ops.nn.layers import bias_add
from relayvm.ops.nn.padding import padded
from relayvm.ops.nn.pooling import AVG_POOLS, MAX_POOLS, dilation2d, max_pool_indices
from relayvm.ops.nn.windows import Window, make_windows, spatial_letters
from relayvm.ops.reduction import max_
from relayvm.ops.shape import transpose
from relayvm.sizes import Size

_Item = TypeVar("_Item")
_LAYOUTS = ("NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW")


def spatial(values: Sequence[_Item], layout: str) -> Sequence[_Item]:
    """Of one value for each axis, those that are not for the batch or the channels."""
    if layout not in _LAYOUTS:
        raise UnsupportedError(f'the data format "{layout}" is not supported')
    if len(values) != len(layout):
        raise ParseError(f"{layout} has {len(layout)} axes, but {tuple(values)} has {len(values)}")
    return values[2:] if layout[1] == "C" else values[1:-1]


def only_spatial(values: Sequence[_Item], layout: str, what: str, others: _Item) -> Sequence[_Item]:
    """Like `spatial`, for an attribute that must be `others` on the batch and the channels."""
    found = spatial(values, layout)
    if values[0] != others or values[layout.index("C")] != others:
        raise UnsupportedError(f"{what} must be {others} for the batch and the channels")
    return found


def window_steps(
    shape: Sequence[Size],
    layout: str,
    kernel: Sequence[Size],
    strides: Sequence[Size],
    padding: str,
    dilations: Sequence[Size] = (),
    explicit_paddings: Sequence[int] = (),
) -> Steps:
    """The steps over a tensor of `shape`. All attributes but `kernel` cover every axis."""
    steps = Steps(
        strides=only_spatial(strides, layout, "strides", 1),
        dilation=only_spatial(dilations or [1] * len(layout), layout, "dilations", 1),
        padding=[0, 0] * len(kernel),
    )
    if min(step for step in (1, *strides, *dilations) if isinstance(step, int)) < 1:
        raise ParseError("strides and dilations must be positive")
    if padding == "SAME":
        steps["padding"] = same_padding(spatial(shape, layout), make_windows(kernel, **steps))
    elif padding == "EXPLICIT":
        sides = explicit_paddings[::2], explicit_paddings[1::2]
        steps["padding"] = [n for side in sides for n in only_spatial(side, layout, "padding", 0)]
    elif padding != "VALID":
        raise ParseError(f'"{padding}" is not a kind of padding')
    return steps


@converts("BiasAdd", "BiasAddV1")
def add_bias(x: Expr, bias: Expr, *, data_format: str = "NHWC") -> Expr:
    return bias_add(x, bias, axis=1 if data_format.startswith("NC") else -1)


def _groups(channels: Size, weight: Expr) -> int:
    """The operators do not state this. Unknown sizes mean one group, which the run checks."""
    inputs = weight.shape[-2]
    if not (isinstance(channels, int) and isinstance(inputs, int)):
        return 1
    if not inputs or channels % inputs:
        raise TypeCheckError(f"filters for {inputs} channels do not fit {channels} channels")
    return channels // inputs


def _by_channel(weight: Expr, channels: Size) -> tuple[Expr, int]:
    """Depthwise filters as those of a grouped convolution, and the number of groups."""
    require_rank(weight, 4, "filters")
    known = [n for n in (weight.shape[2], channels) if isinstance(n, int)]
    if not known:
        raise UnsupportedError("a depthwise convolution needs a known number of channels")
    return in_shape(weight, (*weight.shape[:2], 1, known[0] * weight.shape[3])), known[0]


def _channels(shape: Sequence[Size], layout: str) -> Size:
    spatial(shape, layout)
    return shape[layout.index("C")]


@dataclass(frozen=True)
class _Filtering(AttributeGroup):
    strides: Sequence[int]
    padding: str
    data_format: str
    dilations: Sequence[int]
    explicit_paddings: Sequence[int] = ()
    use_cudnn_on_gpu: bool = True

    def steps(self, shape: Sequence[Size], kernel: Sequence[Size]) -> Steps:
        moves = self.strides, self.padding, self.dilations, self.explicit_paddings
        return window_steps(shape, self.data_format, kernel, *moves)


@converts("Conv2D", "Conv3D")
def convolve(x: Expr, weight: Expr, *, how: _Filtering, groups: int | None = None) -> Expr:
    count = spatial_rank(x)
    require_rank(weight, x.rank, "filters")
    return CONVOLUTIONS[count](
        x,
        weight,
        groups=groups or _groups(_channels(x.shape, how.data_format), weight),
        data_layout=how.data_format,
        kernel_layout=f"{spatial_letters(count)}IO",
        **how.steps(x.shape, weight.shape[:-2]),
    )


@converts("Conv")
def convolve_any(x: Expr, weight: Expr, *, how: _Filtering, batch_dims: int, groups: int) -> Expr:
    letters, images = spatial_letters(spatial_rank(weight)), merge_axes(x, 0, batch_dims)
    layout = f"NC{letters}" if how.data_format == "CHANNELS_FIRST" else f"N{letters}C"
    how = replace(how, data_format=layout)
    result = convolve(images, weight, how=how, groups=groups if groups > 1 else None)
    return in_shape(result, (*x.shape[:batch_dims], *result.shape[1:]))


@converts("DepthwiseConv2dNative")
def convolve_depthwise(x: Expr, weight: Expr, *, how: _Filtering) -> Expr:
    weight, groups = _by_channel(weight, _channels(x.shape, how.data_format))
    return convolve(x, weight, how=how, groups=groups)


def _transposed(names: Sequence[str], *, is_depthwise: bool = False) -> None:
    @converts(*names)
    def convert(
        block: Builder, /, result_sizes: Expr, weight: Expr, x: Expr, *, how: _Filtering
    ) -> Expr:
        """The attributes are those of the convolution that turns the result's shape into `x`'s."""
        count, layout, kernel = spatial_rank(x), how.data_format, weight.shape[:-2]
        require_rank(weight, x.rank, "filters")
        shape = block.read_sizes(result_sizes, "size", signed=False)
        if len(shape) == count:
            rest = {"N": x.shape[0], "C": weight.shape[-2]}
            named = dict(zip(spatial_letters(count), shape, strict=True)) | rest
            shape = tuple(named[letter] for letter in layout)
        if is_depthwise:
            weight, groups = _by_channel(weight, _channels(shape, layout))
        else:
            groups = _groups(_channels(shape, layout), weight)
        steps = how.steps(shape, kernel)
        windows, lengths = make_windows(kernel, **steps), spatial(shape, layout)
        counts = dict(
            zip(spatial_letters(count), map(Window.places, windows, lengths), strict=True)
        )
        fitting = [counts.get(letter, n) for letter, n in zip(layout, x.shape, strict=True)]
        x = checked_shape(x, fitting, "the input")
        result = TRANSPOSED_CONVOLUTIONS[count](
            x,
            weight,
            groups=groups,
            data_layout=layout,
            kernel_layout=f"{spatial_letters(count)}OI",
            output_padding=[
                length + w.before + w.after - w.span(n)
                for w, n, length in zip(windows, counts.values(), lengths, strict=True)
            ],
            **steps,
        )
        return checked_shape(result, shape, "the result")


_transposed(["Conv2DBackpropInput", "Conv3DBackpropInputV2"])
_transposed(["DepthwiseConv2dNativeBackpropInput"], is_depthwise=True)


@converts("Dilation2D")
def dilate(
    x: Expr, weight: Expr, *, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Expr:
    if x.dtype not in dtypes.FLOATS and padding == "SAME":
        raise UnsupportedError("a dilation of integers must have VALID padding")
    require_rank(weight, 3, "filters")
    steps = window_steps(x.shape, "NHWC", weight.shape[:2], strides, padding, rates)
    widths = [(w.before, w.after) for w in make_windows(weight.shape[:2], **steps)]
    x = padded(x, [(0, 0), *widths, (0, 0)], dtypes.limits(x.dtype)[0])
    return dilation2d(x, weight, steps["strides"], 0, steps["dilation"], "NHWC", "HWI")


@converts("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    x: Expr,
    *,
    ksizes: Sequence[int],
    strides: Sequence[int],
    padding: str,
    rates: Sequence[int] = (),
) -> Expr:
    count = spatial_rank(x)
    first, last = f"NC{spatial_letters(count)}", f"N{spatial_letters(count)}C"
    kernel = only_spatial(ksizes, last, "ksizes", 1)
    if min(kernel) < 1:
        raise ParseError("ksizes must be positive")
    windows = make_windows(kernel, **window_steps(x.shape, last, kernel, strides, padding, rates))
    found = patches(in_layout(x, last, first), windows)
    found = transpose(found, [0, *range(2, found.rank), 1])
    return merge_axes(found, 1 + count, found.rank)


@converts("MaxPool", "MaxPool3D")
def max_pool(
    x: Expr,
    *,
    ksize: Sequence[Size],
    strides: Sequence[Size],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Expr:
    if set(spatial(ksize, data_format)) == {1} and ksize[data_format.index("C")] != 1:
        return _across_channels(x, ksize, strides, data_format.index("C"))
    kernel = only_spatial(ksize, data_format, "ksize", 1)
    steps = window_steps(x.shape, data_format, kernel, strides, padding, (), explicit_paddings)
    return MAX_POOLS[spatial_rank(x)](x, kernel, layout=data_format, **steps)


def _across_channels(x: Expr, ksize: Sequence[Size], strides: Sequence[Size], axis: int) -> Expr:
    if tuple(ksize) != tuple(strides) or ksize[0] != 1:
        raise UnsupportedError("windows across the channels must be as long as their stride")
    count = sizes.floor_divide(x.shape[axis], ksize[axis])
    return max_(in_shape(x, replaced(x.shape, axis, count, ksize[axis])), axis + 1)


@converts("MaxPoolV2")
def max_pool_v2(
    block: Builder, /, x: Expr, ksize: Expr, strides: Expr, *, padding: str, data_format: str
) -> Expr:
    def read(vector: Expr) -> list[Size]:
        """What is known only at run time can vary only on the spatial axes."""
        given = block.read_sizes(vector, signed=False)
        spatial(given, data_format)
        pairs = zip(data_format, given, strict=True)
        fixed = [1 if letter in "NC" and not isinstance(n, int) else n for letter, n in pairs]
        message = "the window and its strides must be 1 for the batch and the channels"
        block.require(sizes.product(map(sizes.equal, given, fixed)), message)
        return fixed

    return max_pool(
        x, ksize=read(ksize), strides=read(strides), padding=padding, data_format=data_format
    )


@converts("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Expr,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool,
    Targmax: str,
) -> list[Expr]:
    kernel = only_spatial(ksize, "NHWC", "ksize", 1)
    steps = window_steps(x.shape, "NHWC", kernel, strides, padding)
    found = max_pool_indices(in_layout(x, "NHWC", "NCHW"), kernel, **steps)
    # Those positions count through a channel-first tensor.
    area, channels = (size_value(n, "int64") for n in (x.shape[1] * x.shape[2], x.shape[3]))
    plane, pixel = floor_divide(found, area), floor_mod(found, area)
    if include_batch_in_index:
        pixel = floor_divide(plane, channels) * area + pixel
    indices = in_layout(pixel * channels + floor_mod(plane, channels), "NCHW", "NHWC")
    return [MAX_POOLS[2](x, kernel, layout="NHWC", **steps), in_dtype(indices, Targmax)]


@converts("AvgPool", "AvgPool3D")
def average_pool(
    x: Expr, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str
) -> Expr:
    kernel = only_spatial(ksize, data_format, "ksize", 1)
    steps = window_steps(x.shape, data_format, kernel, strides, padding)
    return AVG_POOLS[spatial_rank(x)](x, kernel, layout=data_format, **steps)
