"""Convolution by Winograd's method.

The tiles on which it would be inexact, usually none, are gathered into a batch of their own and
convolved directly.
"""

from __future__ import annotations

import math

from relayvm import dtypes, sizes
from relayvm.compiler.layout.packing import in_panels, panel_width
from relayvm.compiler.passes.weights import Coded, as_float32
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Constant, DeferredConstant, Expr, TupleGetItem
from relayvm.ir.types import TensorType
from relayvm.ops.core.shapes import Array
from relayvm.ops.cumulative import cumsum
from relayvm.ops.elementwise import where
from relayvm.ops.helpers import cast_to
from relayvm.ops.indexing import argwhere
from relayvm.ops.nn.windows import make_windows
from relayvm.ops.shape import expand_dims, reshape
from relayvm.ops.vm.packed import pack_panels, packed_conv, packed_matmul
from relayvm.ops.vm.winograd import (
    POINTS,
    channel_scales,
    inexact_tiles,
    patches_at,
    pixel_magnitudes,
    replace_tiles,
    tap_shares,
    transform_filters,
    winograd_filters,
    winograd_input,
    winograd_output,
)
from relayvm.sizes import Size
from relayvm.target import Processor

# With fewer channels, Winograd's transforms cost more than it saves.
_MIN_WINOGRAD_CHANNELS = 32
# Tiles of 4 make the filters four times as large. With fewer of those tiles in an image, reading
# the filters would be the main cost, and tiles of 2 are faster.
_MIN_LARGE_TILES = 16
_MIN_PIXELS = 7  # With fewer, even the filters for tiles of 2 take too long to read.
_MIN_TILES_OVER_INT16 = 100  # From here on the method is faster than a direct product in int16.
# A side that only a run will know is guessed from the channels, as an image network trades them.
_SIDE_TIMES_CHANNELS = 56 * 64


def _large_tiles(weight: Expr, size: tuple[Size, ...]) -> int:
    channels = math.sqrt(max(math.prod(weight.tensor_type.concrete_shape[-2:]), 1))
    sides = (x if isinstance(x, int) else _SIDE_TIMES_CHANNELS / channels for x in size)
    return math.prod(math.ceil(side / 4) for side in sides)


def beats_int16(weight: Expr, size: tuple[Size, ...]) -> bool:
    return weight.shape[:-2] == (3, 3) and _large_tiles(weight, size) >= _MIN_TILES_OVER_INT16


def winograd_convolution(
    data: Expr,
    stored: Constant | Coded,
    attrs: Attrs,
    size: tuple[Size, ...],
    processor: Processor,
    *,
    keeps_size: bool,
) -> Expr | None:
    """Like `packed_convolution`, given the result's height and width, if the method suits.

    With `keeps_size`, not even float32 filters are stored in their larger, transformed form.
    """
    weight = stored.decoder() if isinstance(stored, Coded) else stored
    if weight.shape[:-2] != (3, 3) or weight.dtype not in ("float32", *dtypes.HALVES):
        return None
    inputs, outputs = weight.tensor_type.concrete_shape[-2:]
    windows = make_windows((3, 3), attrs.strides, attrs.dilation, attrs.padding)
    is_plain = attrs.groups == 1 and (attrs.out_dtype or data.dtype) == "float32"
    is_dense = all(window.stride == window.dilation == 1 for window in windows)
    if not (is_plain and is_dense and min(inputs, outputs) >= _MIN_WINOGRAD_CHANNELS):
        return None
    images = data.shape[0] if isinstance(data.shape[0], int) else 1  # As when latency matters.
    if sizes.prove(images * sizes.product(size) < _MIN_PIXELS):
        return None
    tile = 4 if _large_tiles(weight, size) >= _MIN_LARGE_TILES else 2
    # Narrow weights stay so, and each task transforms its own. Small tiles would not repay that.
    is_narrow = keeps_size or isinstance(stored, Coded) or stored.dtype != "float32"
    if is_narrow and tile == 2:
        return None
    filters = as_float32(stored)
    if not (scales := channel_scales(filters)):
        return None
    data = cast_to(data, "float32")  # It may be stored in half precision.
    before = [window.before for window in windows]
    counts = [sizes.ceil_divide(length, tile) for length in size]

    magnitudes = pixel_magnitudes(data, scales.for_mass, scales.for_peak)
    mass, peak = TupleGetItem(magnitudes, 0), TupleGetItem(magnitudes, 1)
    is_inexact = inexact_tiles(mass, peak, scales.taps, tile, before, size)
    running = reshape(cumsum(is_inexact, dtype="int64"), is_inexact.shape, allowzero=True)
    patches = patches_at(data, argwhere(is_inexact, "int64"), tile, before, counts)
    panels = in_panels(expand_dims(weight, 0), processor)
    direct = packed_conv(patches, panels, outputs, out_dtype="float32")

    if is_narrow:
        panels = winograd_filters(panels, tap_shares(tile).astype("float32"))
    else:
        panels = _transformed(filters, tile, panel_width(weight, processor))
    products = packed_matmul(
        winograd_input(data, tile, before, counts, POINTS[tile]), panels, outputs
    )
    fast = winograd_output(products, tile, size, POINTS[tile])
    return replace_tiles(where(is_inexact, running, 0), direct, fast, tile)


def _transformed(filters: Array, tile: int, width: int) -> Expr:
    shares, (inputs, outputs) = tap_shares(tile), filters.shape[2:]
    return DeferredConstant(
        TensorType((len(shares), sizes.ceil_divide(outputs, width), inputs, width)),
        lambda: pack_panels.reference(transform_filters(filters, shares), width),
    )
