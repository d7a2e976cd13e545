"""Products and convolutions in their fast forms, on weights that are packed while compiling."""

from __future__ import annotations

from relayvm import sizes
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Constant, Expr, const
from relayvm.ops.nn.packed import pack_panels, packed_conv, packed_matmul, pair_up
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.windows import make_windows
from relayvm.ops.nn.winograd import transform_filters, winograd_input, winograd_output
from relayvm.ops.shape import expand_dims, reshape, transpose
from relayvm.sizes import Size

# With fewer channels, Winograd's transforms cost more than it saves.
_LEAST_WINOGRAD_CHANNELS = 32
# Tiles of 4 make the filters four times as large. Filters above this size belong to images so
# small that reading them would be the main cost, and get tiles of 2.
_MOST_FOR_LARGE_TILES = 256 * 256


def _is_paired(data: Expr, weight: Expr, out_dtype: str) -> bool:
    return out_dtype == "int32" and {data.dtype, weight.dtype} <= {"int8", "uint8", "int16"}


def _pair_inputs(weight: Expr) -> Expr:
    swap = [*range(weight.rank - 2), -1, -2]
    return transpose(pair_up(transpose(weight, swap)), swap)


def packed_product(data: Expr, weight: Expr, out_dtype: str, width: int) -> Expr:
    """`data` times `weight`, of shape (inputs, units)."""
    if paired := _is_paired(data, weight, out_dtype):
        data, weight = pair_up(data), _pair_inputs(weight)
    panels = pack_panels(expand_dims(weight, 0), width)
    return packed_matmul(data, panels, weight.shape[-1], out_dtype, paired)


def packed_convolution(data: Expr, weight: Expr, attrs: Attrs, width: int) -> Expr:
    """Channel-last `data` convolved with `weight`, of shape (window..., inputs, outputs)."""
    windows = make_windows(weight.shape[:-2], attrs.strides, attrs.dilation, attrs.padding)
    widths = [(0, 0), *((window.before, window.after) for window in windows), (0, 0)]
    data = pad(data, const(0, data.dtype), widths)
    if paired := attrs.groups == 1 and _is_paired(data, weight, attrs.out_dtype):
        data, weight = pair_up(data), _pair_inputs(weight)
    *others, outputs = weight.shape
    units = outputs // attrs.groups
    grouped = reshape(weight, (*others, attrs.groups, units), allowzero=True)
    panels = pack_panels(transpose(grouped, [-2, *range(len(others)), -1]), width)
    result = packed_conv(
        data, panels, units, attrs.strides, attrs.dilation, attrs.out_dtype, paired
    )
    return reshape(result, (*result.shape[: data.rank - 1], outputs), allowzero=True)


def suits_winograd(weight: Expr, attrs: Attrs) -> bool:
    if not isinstance(weight, Constant) or weight.shape[:-2] != (3, 3) or weight.dtype != "float32":
        return False
    windows = make_windows((3, 3), attrs.strides, attrs.dilation, attrs.padding)
    is_plain = attrs.groups == 1 and attrs.out_dtype in ("", "float32")
    is_dense = all(window.stride == window.dilation == 1 for window in windows)
    return is_plain and is_dense and min(weight.data.shape[-2:]) >= _LEAST_WINOGRAD_CHANNELS


def winograd_convolution(
    data: Expr, weight: Constant, attrs: Attrs, size: tuple[Size, ...], width: int
) -> Expr:
    """Like `packed_convolution`, given the result's height and width."""
    inputs, outputs = weight.data.shape[-2:]
    tile = 4 if inputs * outputs <= _MOST_FOR_LARGE_TILES else 2
    before = [window.before for window in make_windows((3, 3), 1, 1, attrs.padding)]
    tiles = winograd_input(data, tile, before, [sizes.ceil_divide(length, tile) for length in size])
    panels = pack_panels(Constant(transform_filters(weight.data, tile)), width)
    return winograd_output(packed_matmul(tiles, panels, outputs), tile, size)
