"""Products and convolutions in their fast forms, on weights that are packed while compiling."""

from __future__ import annotations

import math

from relayvm import dtypes
from relayvm.compiler.layout.formats import PLAIN, choose_format
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Expr, const
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.windows import make_windows
from relayvm.ops.shape import expand_dims, reshape, transpose
from relayvm.ops.vm.packed import pack_panels, packed_conv, packed_matmul
from relayvm.target import Processor

# A panel of one register needs a load for each multiplication.
_NARROW_PANEL_COST = 1.3


def in_panels(weight: Expr, processor: Processor, *, may_be_wide: bool = False) -> Expr:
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
    chosen = choose_format(data, weight, out_dtype, processor)
    data, weight = chosen.rows.prepare(data), chosen.weights.prepare(weight)
    panels = in_panels(expand_dims(weight, 0), processor, may_be_wide=True)
    return packed_matmul(data, panels, weight.shape[-1], out_dtype, chosen.bundle)


def packed_convolution(data: Expr, weight: Expr, attrs: Attrs, processor: Processor) -> Expr:
    """Channel-last `data` convolved with `weight`, of shape (window..., inputs, outputs)."""
    windows = make_windows(weight.shape[:-2], attrs.strides, attrs.dilation, attrs.padding)
    widths = [(0, 0), *((window.before, window.after) for window in windows), (0, 0)]
    data = pad(data, const(0, data.dtype), widths)
    # A word would mix the channels of different groups.
    chosen = choose_format(data, weight, attrs.out_dtype, processor) if attrs.groups == 1 else PLAIN
    data, weight = chosen.rows.prepare(data), chosen.weights.prepare(weight)
    *others, outputs = weight.shape
    units = outputs // attrs.groups
    grouped = reshape(weight, (*others, attrs.groups, units), allowzero=True)
    panels = in_panels(transpose(grouped, [-2, *range(len(others)), -1]), processor)
    result = packed_conv(
        data, panels, units, attrs.strides, attrs.dilation, attrs.out_dtype, chosen.bundle
    )
    return reshape(result, (*result.shape[: data.rank - 1], outputs), allowzero=True)
