"""Products and convolutions in their fast forms, on weights that are packed while compiling."""

from __future__ import annotations

import math

from relayvm import dtypes, sizes
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Constant, Expr, TupleGetItem, const
from relayvm.ops.cumulative import cumsum
from relayvm.ops.elementwise import where
from relayvm.ops.indexing import argwhere
from relayvm.ops.nn.packed import bundled, pack_panels, packed_conv, packed_matmul
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.windows import make_windows
from relayvm.ops.nn.winograd import transform_filters, winograd_input, winograd_output
from relayvm.ops.nn.winograd_guard import (
    channel_scales,
    inexact_tiles,
    patches_at,
    pixel_magnitudes,
    replace_tiles,
)
from relayvm.ops.shape import expand_dims, reshape, transpose
from relayvm.sizes import Size
from relayvm.target import Processor

# With fewer channels, Winograd's transforms cost more than it saves.
_LEAST_WINOGRAD_CHANNELS = 32
# Tiles of 4 make the filters four times as large. Filters above this size belong to images so
# small that reading them would be the main cost, and get tiles of 2.
_MOST_FOR_LARGE_TILES = 256 * 256
# A panel of one register needs a load for each multiplication.
_NARROW_PANEL_COST = 1.3


def _bundle_for(data: Expr, weight: Expr, out_dtype: str, processor: Processor) -> int:
    """How many inputs one int32 can hold, with the sum still exact."""
    if out_dtype != "int32" or not {data.dtype, weight.dtype} <= {"int8", "uint8", "int16"}:
        return 1
    if (data.dtype, weight.dtype) != ("uint8", "int8"):
        return 2
    # Two weights of seven bits, each times 255, cannot saturate x86's instruction.
    is_small = isinstance(weight, Constant) and abs(weight.data.astype(int)).max(initial=0) <= 64
    return 4 if processor.has_exact_quads or (processor.has_quads and is_small) else 2


def _in_bundles(data: Expr, weight: Expr, count: int) -> tuple[Expr, Expr]:
    if count == 1:
        return data, weight
    swap = [*range(weight.rank - 2), -1, -2]
    return bundled(data, count), transpose(bundled(transpose(weight, swap), count), swap)


def _packed(weight: Expr, processor: Processor, *, may_be_wide: bool = False) -> Expr:
    """In panels of the usual width, unless the number of columns suits another better."""
    width, columns = processor.panel_width, weight.shape[-1]
    narrow, wide = min(processor.panel_widths), max(processor.panel_widths)
    if isinstance(columns, int) and dtypes.itemsize(weight.dtype) <= 4:
        filled = {each: math.ceil(columns / each) * each for each in processor.panel_widths}
        if may_be_wide and weight.dtype == "float32" and filled[wide] == columns:
            width = wide
        elif filled[narrow] * _NARROW_PANEL_COST < filled[width]:
            width = narrow
    return pack_panels(weight, width)


def packed_product(data: Expr, weight: Expr, out_dtype: str, processor: Processor) -> Expr:
    """`data` times `weight`, of shape (inputs, units)."""
    bundle = _bundle_for(data, weight, out_dtype, processor)
    data, weight = _in_bundles(data, weight, bundle)
    panels = _packed(expand_dims(weight, 0), processor, may_be_wide=True)
    return packed_matmul(data, panels, weight.shape[-1], out_dtype, bundle)


def packed_convolution(data: Expr, weight: Expr, attrs: Attrs, processor: Processor) -> Expr:
    """Channel-last `data` convolved with `weight`, of shape (window..., inputs, outputs)."""
    windows = make_windows(weight.shape[:-2], attrs.strides, attrs.dilation, attrs.padding)
    widths = [(0, 0), *((window.before, window.after) for window in windows), (0, 0)]
    data = pad(data, const(0, data.dtype), widths)
    bundle = _bundle_for(data, weight, attrs.out_dtype, processor) if attrs.groups == 1 else 1
    data, weight = _in_bundles(data, weight, bundle)
    *others, outputs = weight.shape
    units = outputs // attrs.groups
    grouped = reshape(weight, (*others, attrs.groups, units), allowzero=True)
    panels = _packed(transpose(grouped, [-2, *range(len(others)), -1]), processor)
    result = packed_conv(
        data, panels, units, attrs.strides, attrs.dilation, attrs.out_dtype, bundle
    )
    return reshape(result, (*result.shape[: data.rank - 1], outputs), allowzero=True)


def suits_winograd(weight: Expr, attrs: Attrs) -> bool:
    if not isinstance(weight, Constant) or weight.shape[:-2] != (3, 3) or weight.dtype != "float32":
        return False
    windows = make_windows((3, 3), attrs.strides, attrs.dilation, attrs.padding)
    is_plain = attrs.groups == 1 and attrs.out_dtype in ("", "float32")
    is_dense = all(window.stride == window.dilation == 1 for window in windows)
    is_wide = min(weight.data.shape[-2:]) >= _LEAST_WINOGRAD_CHANNELS
    return is_plain and is_dense and is_wide and channel_scales(weight.data) is not None


def winograd_convolution(
    data: Expr, weight: Constant, attrs: Attrs, size: tuple[Size, ...], processor: Processor
) -> Expr:
    """Like `packed_convolution`, given the result's height and width.

    The tiles on which the method would be inexact, usually none, are gathered into a batch of
    their own and convolved directly.
    """
    inputs, outputs = weight.data.shape[-2:]
    tile = 4 if inputs * outputs <= _MOST_FOR_LARGE_TILES else 2
    before = [window.before for window in make_windows((3, 3), 1, 1, attrs.padding)]
    counts = [sizes.ceil_divide(length, tile) for length in size]

    scales = channel_scales(weight.data)
    assert scales is not None
    magnitudes = pixel_magnitudes(data, scales.for_mass, scales.for_peak)
    mass, peak = TupleGetItem(magnitudes, 0), TupleGetItem(magnitudes, 1)
    is_inexact = inexact_tiles(mass, peak, tile, before, size)
    running = reshape(cumsum(is_inexact, dtype="int64"), is_inexact.shape, allowzero=True)
    patches = patches_at(data, argwhere(is_inexact, "int64"), tile, before, counts)
    direct = packed_conv(patches, _packed(expand_dims(weight, 0), processor), outputs)

    panels = _packed(Constant(transform_filters(weight.data, tile)), processor)
    products = packed_matmul(winograd_input(data, tile, before, counts), panels, outputs)
    images = winograd_output(products, tile, size)
    return replace_tiles(where(is_inexact, running, 0), direct, images, tile)
