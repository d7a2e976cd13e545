"""Products and convolutions in their fast forms, on weights that are packed while compiling."""

from __future__ import annotations

import math
from typing import NamedTuple

from relayvm import dtypes, sizes
from relayvm.compiler.layout.formats import choose_format
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Expr, const
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.matmul import broadcast_matmul
from relayvm.ops.nn.padding import pad, padded
from relayvm.ops.nn.windows import make_windows
from relayvm.ops.qnn.products import flip_sign
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import broadcast_to, expand_dims, reshape, squeeze, transpose
from relayvm.ops.vm.packed import pack_panels, packed_conv, packed_depthwise, packed_matmul
from relayvm.ops.vm.shortcuts import roundable
from relayvm.ops.vm.words import in_words
from relayvm.target import Processor

# A panel of one register needs a load for each multiplication.
_NARROW_PANEL_COST = 1.3


class Way(NamedTuple):
    """How a product of floats departs from the plain sum."""

    panels: Expr | None = None  # Prepared for a shortcut.
    is_roundable: bool = False  # Whether each run may round both operands.

    def rows(self, rows: Expr) -> Expr:
        return roundable(rows) if self.is_roundable else rows


PLAIN = Way()


def in_panels(weight: Expr, processor: Processor, *, may_be_wide: bool = False) -> Expr:
    return pack_panels(weight, panel_width(weight, processor, may_be_wide=may_be_wide))


def panel_width(weight: Expr, processor: Processor, *, may_be_wide: bool = False) -> int:
    """The usual one, unless the number of columns suits another better."""
    width, columns = processor.panel_width, weight.shape[-1]
    narrow, wide = min(processor.panel_widths), max(processor.panel_widths)
    if isinstance(columns, int) and dtypes.itemsize(weight.dtype) <= 4:
        filled = {each: math.ceil(columns / each) * each for each in processor.panel_widths}
        if may_be_wide and weight.dtype == "float32" and filled[wide] == columns:
            width = wide
        elif filled[narrow] * _NARROW_PANEL_COST < filled[width]:
            width = narrow
    return width


def packed_product(
    data: Expr, weight: Expr, out_dtype: str, processor: Processor, way: Way = PLAIN
) -> Expr:
    """`data` times `weight`, of shape (inputs, units)."""
    chosen = choose_format(data, weight, out_dtype, processor)
    rows = _in_whole_words(chosen.rows.prepare(data), 1, chosen.weights.per_word)
    words = expand_dims(chosen.weights.prepare(weight), 0)
    panels = way.panels or in_panels(words, processor, may_be_wide=not way.is_roundable)
    result = packed_matmul(way.rows(rows), panels, weight.shape[-1], out_dtype, **chosen.attrs)
    return _less_offset(result, chosen.rows.offset(data), weight)


def product_of_variables(
    data: Expr, weight: Expr, out_dtype: str, processor: Processor
) -> Expr | None:
    """NumPy's `data @ weight`, if a dot can take their integers. Each run packs the weight."""
    chosen = choose_format(data, weight, out_dtype, processor)
    if chosen.dot is None:
        return None
    if weight.rank == 2:
        return packed_product(data, weight, out_dtype, processor)
    *batch, rows, units = broadcast_matmul(data, weight, out_dtype).shape
    if (groups := sizes.product(batch)) == 1:
        weight = in_shape(weight, weight.shape[-2:])
        return in_shape(packed_product(data, weight, out_dtype, processor), (*batch, rows, units))

    def in_groups(x: Expr) -> Expr:
        return in_shape(broadcast_to(x, (*batch, *x.shape[-2:])), (groups, *x.shape[-2:]))

    left = _in_whole_words(chosen.rows.prepare(data), 1, chosen.weights.per_word)
    panels = in_panels(in_groups(chosen.weights.prepare(weight)), processor)
    result = packed_matmul(in_groups(left), panels, units, out_dtype, **chosen.attrs)
    result = in_shape(result, (*batch, rows, units))
    if offset := chosen.rows.offset(data):
        return sum_(weight.astype("int32"), -2, keepdims=True) * -offset + result
    return result


def packed_convolution(
    data: Expr, weight: Expr, attrs: Attrs, processor: Processor, way: Way
) -> Expr:
    """Channel-last `data` convolved with `weight`, of shape (window..., inputs, outputs)."""
    chosen = choose_format(data, weight, attrs.out_dtype, processor)
    rows = chosen.rows.prepare(_padded(data, weight, attrs))
    rows = _in_whole_words(rows, attrs.groups, chosen.weights.per_word)
    words = chosen.weights.prepare(weight)
    *others, outputs = words.shape
    units = outputs // attrs.groups
    grouped = reshape(words, (*others, attrs.groups, units), allowzero=True)
    panels = way.panels or in_panels(transpose(grouped, [-2, *range(len(others)), -1]), processor)
    steps = attrs.strides, attrs.dilation
    result = packed_conv(way.rows(rows), panels, units, *steps, attrs.out_dtype, **chosen.attrs)
    result = reshape(result, (*result.shape[: data.rank - 1], outputs), allowzero=True)
    return _less_offset(result, chosen.rows.offset(data), weight)


def depthwise_by_dots(data: Expr, weight: Expr, attrs: Attrs, processor: Processor) -> Expr | None:
    """Like `packed_convolution`, for one channel to a filter, if a dot can take its integers."""
    chosen, (taps, *_, inputs, _) = (
        choose_format(data, weight, attrs.out_dtype, processor),
        weight.shape,
    )
    if chosen.dot is None or inputs != 1 or not isinstance(taps, int):
        return None
    rows, offset = _padded(data, weight, attrs), chosen.rows.offset(data)
    words = in_words(squeeze(weight, [-2]), 0, chosen.dot.depth)
    steps = {"strides": attrs.strides, "dilation": attrs.dilation}
    result = packed_depthwise(
        flip_sign(rows) if offset else rows, words, taps, **steps, **chosen.attrs
    )
    return _less_offset(result, offset, weight)


def _padded(data: Expr, weight: Expr, attrs: Attrs) -> Expr:
    windows = make_windows(weight.shape[:-2], attrs.strides, attrs.dilation, attrs.padding)
    widths = [(0, 0), *((window.before, window.after) for window in windows), (0, 0)]
    return pad(data, const(0, data.dtype), widths)


def _in_whole_words(rows: Expr, groups: int, count: int) -> Expr:
    """The rows where they lie, unless a group's inputs would end inside a word."""
    *others, length = rows.shape
    if count == 1 or length % (groups * count) == 0:
        return rows
    if groups == 1 and not sizes.prove(length < count):
        return padded(rows, [*[(0, 0)] * len(others), (0, -length % count)])
    words = in_words(in_shape(rows, (*others, groups, length // groups)), -1, count)
    return in_shape(words, (*others, groups * words.shape[-1]))


def _less_offset(result: Expr, offset: int, weight: Expr) -> Expr:
    """Takes out of a product what was added to each element of its rows."""
    if not offset:
        return result
    return sum_(weight.astype("int32"), -1, exclude=True) * -offset + result
