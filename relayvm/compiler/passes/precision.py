"""Carrying out `precision` and `weight_bits`, one product or convolution at a time.

This pass stores weights in fewer bits, and marks the rows that may be rounded. The layout and the
schedules then choose the instructions.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from relayvm import dtypes
from relayvm._text import counted
from relayvm.compiler.passes.cleanup import swept
from relayvm.compiler.passes.layers import LayerNumbers, reads_rows, stored_weights
from relayvm.compiler.passes.rounding import BLOCK_SIZES, by_channel, in_blocks
from relayvm.compiler.passes.simplify import producer
from relayvm.compiler.passes.uses import output_axis, table_shapes
from relayvm.compiler.passes.weights import Coded
from relayvm.errors import InputError
from relayvm.ir.expr import Call, Expr, Function, If, Span, const
from relayvm.ir.module import IRModule
from relayvm.ir.passes import Pass, compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ops.elementwise import equal
from relayvm.ops.helpers import cast_to
from relayvm.ops.indexing import take
from relayvm.ops.nn.convolution import CONVOLUTIONS
from relayvm.ops.nn.matmul import MATRIX_PRODUCTS
from relayvm.ops.qnn.conversions import dequantize
from relayvm.ops.vm.shortcuts import roundable
from relayvm.serialize.program import Layer

PASS_NAME = "ReducePrecision"
_MIN_WEIGHTS = 1 << 13  # Fewer are left as they are.
_MIN_BYTE_SIDE = 128  # In a smaller matrix, int16 is faster than blocks of bytes.
_MAX_TABLE_SPREAD = 64  # A table whose columns differ more has features in unlike units.
_MIN_VOCABULARY = 30_000  # More outputs than hidden layers have.
_SWITCHED = "switched layer "


class Format(NamedTuple):
    precision: int = 32
    weight_bits: int | None = None


_UNCHANGED = Format()


@dataclass(frozen=True)
class Formats:
    """`by_layer` has a format for each layer, in the order in which the pass meets them.

    With `alternatives`, each layer is compiled in all of those. The last input of every function
    then has, for each layer, the position of the one to run. The layers are listed as in the last.
    """

    default: Format = _UNCHANGED  # Also for tables.
    by_layer: tuple[Format, ...] = ()
    alternatives: tuple[Format, ...] = ()


AS_GIVEN = Formats()


def switched_layer(source: str) -> int | None:
    """The layer that a kernel's source stands for, among `alternatives`. Each use has its own."""
    return int(source.split()[-2]) if source.startswith(_SWITCHED) else None


def reduce_precision(formats: Formats, layers: list[Layer], *, is_for_gpu: bool) -> Pass:
    """The pass leaves in `layers` what it has done."""

    @compiler_pass(PASS_NAME, opt_level=0)
    def run(module: IRModule) -> IRModule:
        if formats == AS_GIVEN:
            return module
        shared = _Shared(formats, is_for_gpu, LayerNumbers(module), {}, count())
        result = module.map_functions(lambda each: _Reducer(each, shared).function(each))
        layers[:] = [shared.layers[number] for number in sorted(shared.layers)]
        if formats.by_layer and len(layers) != len(formats.by_layer):
            raise InputError(
                f"the formats are for a model of {counted(len(formats.by_layer), 'layer')}, "
                f"but this one has {len(layers)}"
            )
        return swept(result, module)

    return run


class _Shared(NamedTuple):
    formats: Formats
    is_for_gpu: bool
    numbers: LayerNumbers
    layers: dict[int, Layer]
    uses: count[int]


class _Reducer(Rewriter):
    def __init__(self, function: Function, shared: _Shared) -> None:
        super().__init__()
        self._shared, self._formats, self._params = shared, shared.formats, function.params
        self._tables = table_shapes(function)
        self._narrowed: dict[tuple[Expr, int, int], Expr] = {}

    def rewrite(self, value: Expr) -> Expr:
        if not isinstance(value, Call):
            return value
        if reads_rows(value) and (table := self._stored(value.args[0])):
            if self._shared.numbers.is_tied(value, table):
                return self._as_layer(value, table, self._looked_up)
            return self._looked_up(value, self._formats.default)[0]
        if self._is_layer(value):
            return self._as_layer(value, self._stored(value.args[1]), self._multiplied)
        return value

    def _as_layer(
        self,
        call: Call,
        stored: Coded | None,
        change: Callable[[Call, Format], tuple[Expr, Format]],
    ) -> Expr:
        number, formats = self._shared.numbers.number(call, stored), self._formats
        size = stored.codes.size * dtypes.bits(stored.codes.dtype.name) // 8 if stored else 0
        span, layers = call.span, self._shared.layers
        source = "" if not span else str(span) if span.line else span.source_name

        def in_format(call: Call, chosen: Format) -> Expr:
            result, (precision, bits) = change(call, chosen)
            if call.op is not take or number not in layers:  # Its product speaks for a table.
                layers[number] = Layer(source, size, precision, bits or 0)
            return result

        if not formats.alternatives:
            is_listed = number < len(formats.by_layer)
            return in_format(call, formats.by_layer[number] if is_listed else formats.default)
        name = f"{_SWITCHED}{number} {next(self._shared.uses)}"
        self.block.span = span if call.op is take else Span(name)
        position = take(self.operand(self._params[-1]), const(number), mode="clip")
        bare = Call(call.op, call.args, call.attrs)
        return self._any_of(lambda chosen: in_format(bare, chosen), position, 0)

    def _any_of(self, in_format: Callable[[Format], Expr], position: Expr, first: int) -> Expr:
        alternatives, span = self._formats.alternatives, self.block.span
        if first == len(alternatives) - 1:
            return in_format(alternatives[first])
        arms = []
        for is_chosen in (True, False):
            with self.scope():
                self.block.span = span
                arm = (
                    in_format(alternatives[first])
                    if is_chosen
                    else self._any_of(in_format, position, first + 1)
                )
                arms.append(self.block.finish(arm))
        return If(equal(position, const(first)), arms[0], arms[1])

    def _is_layer(self, call: Call) -> bool:
        if call.op not in (*MATRIX_PRODUCTS, *CONVOLUTIONS.values()) or call.dtype != "float32":
            return False
        data, weight = call.args
        is_depthwise = (
            call.op not in MATRIX_PRODUCTS
            and call.attrs.groups
            == call.shape[(call.attrs.out_layout or call.attrs.data_layout).index("C")]
            != 1
        )
        rows = producer(self.block, data, dequantize)
        is_float = {data.dtype, weight.dtype} <= {"float32", *dtypes.HALVES}
        return is_float and not is_depthwise and not (rows and rows.attrs.block_size)

    def _multiplied(self, call: Call, chosen: Format) -> tuple[Expr, Format]:
        """The product, and the part of the format that applies to it."""
        (data, given), precision = call.args, max(chosen.precision, 16)
        weight, bits = given, 32
        if (stored := self._stored(given)) and (given.rank == 2 or call.op not in MATRIX_PRODUCTS):
            outputs = output_axis(call)
            inputs = 1 - outputs if given.rank == 2 else call.attrs.kernel_layout.index("I")
            bits = self._weight_bits(call, stored, inputs, chosen)
            weight = self._narrow(given, outputs if bits == 16 else inputs, bits)
            kept = dtypes.bits(stored.codes.dtype.name) if weight is given else bits
            if kept <= 8 and _suits_bytes(call, stored, inputs) and not self._shared.is_for_gpu:
                precision = chosen.precision
        done = Format(
            precision, (8 if bits == 7 else bits) if bits <= 8 and weight is not given else None
        )
        # Tensor cores take two halves as they are.
        if precision < 32 and not (
            self._shared.is_for_gpu and data.dtype == weight.dtype != "float32"
        ):
            data = roundable(cast_to(data, "float32"), precision)
        elif weight is given:
            return call, done
        return call.with_children([cast_to(data, "float32"), cast_to(weight, "float32")]), done

    def _weight_bits(self, call: Call, stored: Coded, inputs: int, chosen: Format) -> int:
        outputs = output_axis(call)
        chosen = _for_units(chosen, stored.codes.shape[outputs])
        bits = chosen.weight_bits
        if self._shared.numbers.is_tied(call, stored):
            return _table_bits(stored, outputs, chosen)
        depth, units = stored.codes.shape[inputs], stored.codes.shape[outputs]
        if chosen.precision == 8 and (
            self._shared.is_for_gpu or _suits_bytes(call, stored, inputs)
        ):
            bits = bits or 8
        if bits and depth >= BLOCK_SIZES[bits] // 2:
            return bits
        # Otherwise the CPU's layout rounds the weights itself, in a form that suits its tiles.
        is_like_table = call.op in MATRIX_PRODUCTS and (units, depth) in self._tables
        is_grouped = call.attrs.get("groups", 1) != 1
        is_left_to_layout = not (self._shared.is_for_gpu or is_like_table or is_grouped)
        return 32 if chosen.precision == 32 or is_left_to_layout else 16

    def _looked_up(self, call: Call, chosen: Format) -> tuple[Expr, Format]:
        table, stored = call.args[0], self._stored(call.args[0])
        assert stored
        if self._shared.numbers.is_tied(call, stored):
            chosen = _for_units(chosen, len(stored.codes))
        bits = _table_bits(stored, 0, chosen)
        if (narrow := self._narrow(table, 0 if bits == 16 else 1, bits)) is table:
            return call, chosen
        return cast_to(call.with_children([narrow, call.args[1]]), call.dtype), chosen

    def _stored(self, weight: Expr) -> Coded | None:
        return stored_weights(self.block.definition(weight))

    def _narrow(self, weight: Expr, axis: int, bits: int) -> Expr:
        """`axis` is that of the blocks or, for 16 bits, that of the scales."""
        key, stored = (weight, axis, bits), self._stored(weight)
        assert stored
        if stored.codes.size < _MIN_WEIGHTS or dtypes.bits(stored.codes.dtype.name) <= bits:
            return weight
        if key not in self._narrowed:
            if not np.isfinite(values := stored.values()).all():
                return weight
            coded = by_channel(values, axis) if bits == 16 else in_blocks(values, axis, bits)
            self._narrowed[key] = coded.decoder()
        return self._narrowed[key]


def _for_units(chosen: Format, units: int) -> Format:
    """A layer that scores a vocabulary keeps bytes, since no later layer evens out its errors.

    Codes of 7 bits are enough beside those of 4, and no CPU's dot product saturates on them.
    """
    return (
        Format(chosen.precision, 7)
        if chosen.weight_bits == 4 and units >= _MIN_VOCABULARY
        else chosen
    )


def _suits_bytes(call: Call, stored: Coded, inputs: int) -> bool:
    """Whether the weights are a large matrix, as those of a pointwise convolution may be."""
    depth, units = stored.codes.shape[inputs], stored.codes.shape[output_axis(call)]
    is_matrix = depth * units == stored.codes.size and call.attrs.get("groups", 1) == 1
    return bool(is_matrix and min(depth, units) >= _MIN_BYTE_SIDE)


def _table_bits(table: Coded, rows: int, chosen: Format) -> int:
    """`rows` is the axis that is indexed."""
    bits, shape = chosen.weight_bits or chosen.precision, table.codes.shape
    if bits == 32 or shape[1 - rows] < BLOCK_SIZES[4] or not shape[rows]:
        return 32
    peaks = abs(table.values()).max(rows)
    least = peaks.min(where=peaks > 0, initial=np.inf)
    return bits if peaks.max() / _MAX_TABLE_SPREAD <= least else 32
