"""The formats that a product can run in, and the choice among them.

A *row format* says how activations are prepared, a *weight format* how weights are stored, and a
*dot* what multiplies the two. A new way to multiply is a row in each table that it needs.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from relayvm import dtypes
from relayvm.ir.expr import Constant, Expr
from relayvm.kernel.dots import DOT2_INT16, DOT4_BYTES, Dot
from relayvm.ops.shape import transpose
from relayvm.ops.vm.packed import pack_words
from relayvm.target import Processor


class OperandFormat(NamedTuple):
    takes: tuple[str, ...]  # The dtypes that it holds exactly.
    prepare: Callable[[Expr], Expr]


def _as_given(operand: Expr) -> Expr:
    return operand


def _inputs_in_words(weight: Expr, count: int) -> Expr:
    swap = [*range(weight.rank - 2), -1, -2]
    return transpose(pack_words(transpose(weight, swap), count), swap)


_FIT_INT16 = ("int8", "uint8", "int16")

# Rows have the inputs on their last axis.
PLAIN_ROWS = OperandFormat(dtypes.NUMBERS, _as_given)
INT16_ROWS = OperandFormat(_FIT_INT16, partial(pack_words, count=2))
UINT8_ROWS = OperandFormat(("uint8",), partial(pack_words, count=4))

# Weights have the shape (..., inputs, units). Plain halves are widened in registers.
PLAIN_WEIGHTS = OperandFormat(dtypes.NUMBERS, _as_given)
INT16_WEIGHTS = OperandFormat(_FIT_INT16, partial(_inputs_in_words, count=2))
INT8_WEIGHTS = OperandFormat(("int8",), partial(_inputs_in_words, count=4))


class ProductFormat(NamedTuple):
    rows: OperandFormat
    weights: OperandFormat
    dot: Dot | None  # Without one, elements are multiplied one by one in the result's dtype.

    @property
    def bundle(self) -> int:
        """The inputs that one step of the sum takes, by the packed operators' name for that."""
        return self.dot.depth if self.dot else 1

    def suits(self, data: Expr, weight: Expr, out_dtype: str, processor: Processor) -> bool:
        if data.dtype not in self.rows.takes or weight.dtype not in self.weights.takes:
            return False
        if self.dot is None:
            return True
        if out_dtype != "int32" or not (instruction := self.dot.instruction(processor.features)):
            return False
        limit = instruction.max_weight
        return limit is None or (
            isinstance(weight, Constant) and abs(weight.data.astype(int)).max(initial=0) <= limit
        )


PLAIN = ProductFormat(PLAIN_ROWS, PLAIN_WEIGHTS, None)
FORMATS = (  # The fastest first.
    ProductFormat(UINT8_ROWS, INT8_WEIGHTS, DOT4_BYTES),
    ProductFormat(INT16_ROWS, INT16_WEIGHTS, DOT2_INT16),
    PLAIN,
)


def choose_format(data: Expr, weight: Expr, out_dtype: str, processor: Processor) -> ProductFormat:
    return next(each for each in FORMATS if each.suits(data, weight, out_dtype, processor))
