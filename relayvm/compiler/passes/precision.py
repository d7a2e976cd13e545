"""Carrying out `precision` and `weight_bits`, one product or convolution at a time.

This pass stores weights in fewer bits, and marks the rows that may be rounded. The layout and the
schedules then choose the instructions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from relayvm import dtypes
from relayvm.compiler.passes.cleanup import swept
from relayvm.compiler.passes.rounding import BLOCK_SIZES, by_channel, in_blocks
from relayvm.compiler.passes.simplify import producer
from relayvm.compiler.passes.uses import output_axis, table_shapes
from relayvm.compiler.passes.weights import Coded
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Span, Var, const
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

_MIN_WEIGHTS = 1 << 13  # Fewer are left as they are.
_MIN_BYTE_SIDE = 128  # In a smaller matrix, int16 is faster than blocks of bytes.
_MAX_TABLE_SPREAD = 64  # A table whose columns differ more has features in unlike units.


class Format(NamedTuple):
    precision: int = 32
    weight_bits: int | None = None


@dataclass(frozen=True)
class Formats:
    """Layers are numbered in the order in which the pass meets them.

    With `alternatives`, each layer of `main` is compiled in all of those. The last input of `main`
    then has, for each layer, the position of the one to run. Its number is its steps' span.
    """

    default: Format = field(default_factory=Format)  # Also for tables.
    by_layer: Mapping[int, Format] = field(default_factory=dict)
    alternatives: Sequence[Format] = ()


AS_GIVEN = Formats()


def reduce_precision(formats: Formats, layers: list[Layer], *, is_for_gpu: bool) -> Pass:
    """The pass adds to `layers` what it finds."""

    @compiler_pass("ReducePrecision", opt_level=0)
    def run(module: IRModule) -> IRModule:
        if formats == AS_GIVEN:
            return module
        main = module.definitions.get("main")

        def change(function: Function) -> Function:
            switch = function.params[-1] if function is main and formats.alternatives else None
            return _Reducer(function, formats, layers, switch, is_for_gpu).function(function)

        return swept(module.map_functions(change), module)

    return run


class _Reducer(Rewriter):
    def __init__(
        self,
        function: Function,
        formats: Formats,
        layers: list[Layer],
        switch: Var | None,
        is_for_gpu: bool,
    ) -> None:
        super().__init__()
        self._formats, self._layers, self._switch = formats, layers, switch
        self._is_for_gpu, self._tables = is_for_gpu, table_shapes(function)
        self._narrowed: dict[tuple[Expr, int, int], Expr] = {}

    def rewrite(self, value: Expr) -> Expr:
        if not isinstance(value, Call):
            return value
        if value.op is take:
            return self._looked_up(value)
        if not self._is_layer(value):
            return value
        number, weight = len(self._layers), value.args[1]
        chosen, stored = (
            self._formats.by_layer.get(number, self._formats.default),
            self._stored(weight),
        )
        size = stored.codes.size * dtypes.bits(stored.codes.dtype.name) // 8 if stored else 0
        span = value.span
        source = "" if not span else str(span) if span.line else span.source_name
        self._layers.append(Layer(source, size, chosen.precision, chosen.weight_bits or 0))
        if self._switch is None:
            return self._in_format(value, chosen)
        self.block.span = Span(str(number))
        position = take(self.operand(self._switch), const(number), mode="clip")
        return self._any_of(Call(value.op, value.args, value.attrs), position, 0)

    def _any_of(self, call: Call, position: Expr, first: int) -> Expr:
        alternatives, span = self._formats.alternatives, self.block.span
        if first == len(alternatives) - 1:
            return self._in_format(call, alternatives[first])
        arms = []
        for is_chosen in (True, False):
            with self.scope():
                self.block.span = span
                arm = (
                    self._in_format(call, alternatives[first])
                    if is_chosen
                    else self._any_of(call, position, first + 1)
                )
                arms.append(self.block.finish(arm))
        return If(equal(position, const(first)), *arms)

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

    def _in_format(self, call: Call, chosen: Format) -> Expr:
        (data, weight), bits, outputs = call.args, chosen.weight_bits, output_axis(call)
        is_matrix = call.op in MATRIX_PRODUCTS
        inputs = 1 - outputs if is_matrix else call.attrs.kernel_layout.index("I")
        if (stored := self._stored(weight)) and (weight.rank == 2 or not is_matrix):
            depth, units = stored.codes.shape[inputs], stored.codes.shape[outputs]
            is_plain = depth * units == stored.codes.size and call.attrs.get("groups", 1) == 1
            if chosen.precision == 8 and is_plain and min(depth, units) >= _MIN_BYTE_SIDE:
                bits = bits or 8
            is_tied = is_matrix and (units, depth) in self._tables
            if bits and depth >= BLOCK_SIZES[bits] // 2:
                weight = self._narrow(weight, inputs, bits)
            elif chosen.precision < 32 and (
                self._is_for_gpu or is_tied or call.attrs.get("groups", 1) != 1
            ):
                # The CPU's layout rounds other weights itself, in a form that suits its tiles.
                weight = self._narrow(weight, outputs, 16)
        if chosen.precision < 32 and not (
            self._is_for_gpu and data.dtype == weight.dtype != "float32"
        ):
            data = roundable(cast_to(data, "float32"), chosen.precision)
        elif weight is call.args[1]:
            return call
        return call.with_children([cast_to(data, "float32"), cast_to(weight, "float32")])

    def _looked_up(self, call: Call) -> Expr:
        table, (precision, bits) = call.args[0], self._formats.default
        if table.rank != 2 or call.attrs.axis not in (0, -2) or not (bits or precision < 32):
            return call
        stored, bits = self._stored(table), bits or precision
        if not stored or stored.codes.shape[1] < BLOCK_SIZES[4]:
            return call
        peaks = abs(stored.values()).max(0)
        if not peaks.max() <= _MAX_TABLE_SPREAD * peaks.min():
            return call
        narrow = self._narrow(table, 0 if bits == 16 else 1, bits)
        return cast_to(call.with_children([narrow, call.args[1]]), call.dtype)

    def _stored(self, weight: Expr) -> Coded | None:
        if isinstance(weight, Constant) and weight.dtype in ("float32", *dtypes.HALVES):
            single = [1] * weight.rank
            return Coded(weight.data, np.ones(single, "float32"), np.zeros(single, "int8"))
        return Coded.of(self.block.definition(weight))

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
