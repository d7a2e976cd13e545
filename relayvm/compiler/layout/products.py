"""Choosing how each matrix product and convolution runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import LARGEST_WINDOW
from relayvm.compiler.layout.blocks import product_by_blocks
from relayvm.compiler.layout.packing import (
    PLAIN,
    Way,
    depthwise_by_dots,
    packed_convolution,
    packed_product,
    panel_width,
    product_of_variables,
)
from relayvm.compiler.layout.shortcuts import in_16_bits, in_pairs
from relayvm.compiler.layout.winograd import beats_int16, winograd_convolution
from relayvm.compiler.passes.rounding import BLOCK_SIZES, by_channel
from relayvm.compiler.passes.simplify import producer
from relayvm.compiler.passes.uses import table_shapes
from relayvm.compiler.passes.weights import Coded, as_float32
from relayvm.ir.expr import Call, Constant, Expr, Function
from relayvm.ir.folding import fold, is_large
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.kernel.shortcuts import MIN_ROWS_TO_PAIR
from relayvm.ops.core.shapes import Array
from relayvm.ops.helpers import cast_to
from relayvm.ops.nn.matmul import dense, swapped
from relayvm.ops.nn.windows import layout_order, make_windows, spatial_letters
from relayvm.ops.qnn.blocks import rounded_in_blocks
from relayvm.ops.qnn.conversions import dequantize, quantize
from relayvm.ops.shape import transpose
from relayvm.ops.vm.shortcuts import roundable
from relayvm.target import Processor

# A lone filter over fewer channels fills no vector, and is faster in a panel that is nearly empty.
_MIN_VECTOR_CHANNELS = 16
_MIN_PAIRED_TAP = 1024

_Stored: TypeAlias = Constant | Coded | None


class ProductChooser(Rewriter):
    def __init__(self, processor: Processor, function: Function) -> None:
        super().__init__()
        self._processor, self._tables = processor, table_shapes(function)
        calls = [x for x in post_order(function) if isinstance(x, Call)]
        self._uses = Counter(x for call in calls for x in call.args)
        # Whoever quantised a part of a model wants all of it to stay small.
        self._is_quantised = any(call.op in (quantize, dequantize) for call in calls)

    def matmul(self, call: Call) -> Expr:
        (data, bits), given, attrs = self._rows(call), call.args[1], call.attrs
        order = list(range(given.rank))
        if call.op is dense or attrs.get("transpose_b"):
            order[-2:] = order[-1], order[-2]
        data = swapped(data) if attrs.get("transpose_a") else data
        if call.shape[-1] in (0, 1):
            return call
        weight, stored = self._weight(given, order)
        if stored is None or weight.rank > 2:
            return product_of_variables(data, weight, attrs.out_dtype, self._processor) or call
        if isinstance(stored, Coded):
            if stored.has_blocks_across_rows:
                return call
            if call.dtype == "float32" and (result := self._by_blocks(data, bits, stored)):
                return result
        way = self._way(call, weight, stored, bits)
        return packed_product(data, weight, attrs.out_dtype, self._processor, way)

    def convolution(self, call: Call) -> Expr | None:
        """The result with its channels last."""
        (data, bits), attrs, letters = self._rows(call), call.attrs, spatial_letters(call.rank - 2)
        last, out_layout = f"N{letters}C", attrs.out_layout or attrs.data_layout
        data = transpose(data, layout_order(attrs.data_layout, last))
        order = layout_order(attrs.kernel_layout, f"{letters}IO")
        weight, stored = self._weight(call.args[1], order)
        outputs, processor = weight.shape[-1], self._processor
        if not isinstance(outputs, int) or outputs == 0:
            return None
        is_thin = outputs == 1 and sizes.prove(data.shape[-1] < _MIN_VECTOR_CHANNELS)
        if (outputs == attrs.groups and not is_thin) or _has_narrow_groups(call, weight):
            # With one filter to a group, as when depthwise, there is no panel to fill.
            layouts = {"data_layout": last, "kernel_layout": f"{letters}IO", "out_layout": ""}
            plain = Call(call.op, [data, weight], {**attrs, **layouts})
            return depthwise_by_dots(data, weight, attrs, processor) or plain
        result = None
        size = tuple(call.shape[out_layout.index(letter)] for letter in letters)
        if stored and (bits == 32 or beats_int16(weight, size)):
            narrow = stored if bits == 32 else _in_two_bytes(stored)
            result = winograd_convolution(
                data, narrow, attrs, size, processor, keeps_size=self._is_quantised
            )
        elif isinstance(stored, Coded) and bits == 8 and _is_pointwise(call, weight):
            matrix = stored.mapped(lambda x: x.reshape(x.shape[-2:]), stored.axis - len(letters))
            result = self._by_blocks(data, bits, matrix) if matrix.axis >= 0 else None
        return result or packed_convolution(
            data, weight, attrs, processor, self._way(call, weight, stored, bits)
        )

    def _rows(self, product: Call) -> tuple[Expr, int]:
        """Its left operand, and the bits that it may be rounded to."""
        mark = producer(self.block, product.args[0], roundable)
        return (mark.args[0], mark.attrs.bits) if mark else (product.args[0], 32)

    def _weight(self, given: Expr, order: Sequence[int]) -> tuple[Expr, _Stored]:
        """A weight with its axes in this order, and what it is stored as if it is constant."""
        if coded := Coded.of(self.block.definition(given)):
            return transpose(given, order), coded.transposed(order)
        weight = transpose(given, order)
        weight = fold(weight) or weight
        return weight, weight if isinstance(weight, Constant) else None

    def _by_blocks(self, data: Expr, bits: int, weight: Coded) -> Expr | None:
        if weight.has_blocks_across_rows:
            return None
        size = weight.block_size or BLOCK_SIZES[8]
        rows = rounded_in_blocks(data, size) if bits == 8 else self.block.definition(data)
        return product_by_blocks(rows, weight, self._processor)

    def _way(self, call: Call, weight: Expr, stored: _Stored, bits: int) -> Way:
        is_float = call.dtype == "float32" and weight.dtype in ("float32", *dtypes.HALVES)
        if not (is_float and stored and call.attrs.get("groups", 1) == 1):
            return Way(None, bits < 32)
        if not is_large(weight):
            return PLAIN
        width, kind = panel_width(weight, self._processor), _codes(stored).dtype.name
        if bits < 32:
            if kind not in ("float32", *dtypes.HALVES) or weight.shape[::-1] in self._tables:
                return Way(None, True)  # They stay as small as they are, and each run rounds them.
            return Way(in_16_bits(as_float32(stored), width))
        has_few_rows = sizes.prove(sizes.product(call.shape) < MIN_ROWS_TO_PAIR * weight.shape[-1])
        is_shared = self._uses[call.args[1]] > 1  # Then all its users must agree on one form.
        # Windows of so few channels are slow to copy.
        is_stem = weight.rank > 2 and sizes.prove(
            weight.shape[-2] * weight.shape[-1] < _MIN_PAIRED_TAP
        )
        if (has_few_rows and not is_shared) or is_stem or not self._processor.has_spare_adders:
            return PLAIN
        # A table that is tied to these weights must still find them as they were.
        keeps_form = kind != "float32" or weight.shape[::-1] in self._tables
        return Way(
            in_pairs(as_float32(stored), width, cast_to(weight, "float32") if keeps_form else None)
        )


def _codes(stored: Constant | Coded) -> Array:
    return stored.codes if isinstance(stored, Coded) else stored.data


def _in_two_bytes(stored: Constant | Coded) -> Constant | Coded:
    values = _codes(stored)
    is_wide = values.dtype == "float32" and np.isfinite(values).all()
    return by_channel(as_float32(stored), values.ndim - 1) if is_wide else stored


def _has_narrow_groups(convolution: Call, weight: Expr) -> bool:
    """Whether its groups would leave panels nearly empty, and go better side by side in vectors."""
    *window, inputs, outputs = weight.shape
    units = outputs // convolution.attrs.groups
    is_float = convolution.dtype == weight.dtype == "float32"
    is_small = sizes.prove(sizes.product(window) * inputs <= LARGEST_WINDOW)
    return (
        bool(is_float and is_small)
        and units in (2, 4)
        and inputs in (1, units)
        and outputs % 16 == 0
    )


def _is_pointwise(convolution: Call, weight: Expr) -> bool:
    attrs = convolution.attrs
    windows = make_windows(weight.shape[:-2], attrs.strides, attrs.dilation, attrs.padding)
    is_one = all((w.size, w.stride, w.before, w.after) == (1, 1, 0, 0) for w in windows)
    return is_one and attrs.groups == 1 and convolution.dtype == "float32"
