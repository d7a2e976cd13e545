"""The formats that a product can run in, and the choice among them.

A *row format* says how activations are prepared, a *weight format* how weights are stored, and a
*dot* what multiplies the two. A new way to multiply is a row in each table that it needs.
"""

from __future__ import annotations

from typing import NamedTuple

from relayvm import dtypes
from relayvm.ir.expr import Constant, Expr
from relayvm.kernel.dots import DOT2_INT16, DOT4_BYTES, DOT4_INT8, Dot
from relayvm.ops.helpers import cast_to
from relayvm.ops.qnn.products import BYTES, flip_sign
from relayvm.ops.vm.words import in_words
from relayvm.target import Processor

_FIT_INT16 = (*BYTES, "int16")


class RowFormat(NamedTuple):
    takes: tuple[str, ...]  # The dtypes that it holds exactly.
    dtype: str | None = None

    def offset(self, data: Expr) -> int:
        """What `prepare` adds to each element, so that a byte has the other sign."""
        return {("int8", "uint8"): 128, ("uint8", "int8"): -128}.get(
            (data.dtype, self.dtype or ""), 0
        )

    def prepare(self, data: Expr) -> Expr:
        return flip_sign(data) if self.offset(data) else cast_to(data, self.dtype or data.dtype)


class WeightFormat(NamedTuple):
    """Weights have the shape (..., inputs, units). A word holds neighbouring inputs."""

    takes: tuple[str, ...]
    per_word: int = 1
    word: str = "int32"

    def prepare(self, weight: Expr) -> Expr:
        return weight if self.per_word == 1 else in_words(weight, -2, self.per_word, self.word)


PLAIN_ROWS = RowFormat(dtypes.NUMBERS)
HALF_ROWS = RowFormat(dtypes.HALVES, "float32")  # Widened once, and not for each panel.
INT16_ROWS = RowFormat(_FIT_INT16, "int16")
UINT8_ROWS = RowFormat(BYTES, "uint8")
INT8_ROWS = RowFormat(BYTES, "int8")

# Plain weights may be the result of a decoder, which then reads panels of codes and of scales.
PLAIN_WEIGHTS = WeightFormat(dtypes.NUMBERS)
INT16_PAIRS = WeightFormat(_FIT_INT16, 2)
INT8_PAIRS = WeightFormat(("int8",), 2, "int16")
INT8_FOURS = WeightFormat(("int8",), 4)


class ProductFormat(NamedTuple):
    rows: RowFormat
    weights: WeightFormat
    dot: Dot | None  # Without one, elements are multiplied one by one in the result's dtype.

    @property
    def attrs(self) -> dict[str, int]:
        """How the packed operators name the dot."""
        return {"bundle": self.weights.per_word, "signed": self.dot is DOT4_INT8}

    def suits(self, data: Expr, weight: Expr, out_dtype: str, processor: Processor) -> bool:
        if data.dtype not in self.rows.takes or weight.dtype not in self.weights.takes:
            return False
        if self.dot is None:
            return self.rows.dtype in (None, out_dtype)
        if out_dtype != "int32" or not (instruction := self.dot.instruction(processor.features)):
            return False
        limit = instruction.max_weight
        return limit is None or (
            isinstance(weight, Constant) and abs(weight.data.astype(int)).max(initial=0) <= limit
        )


FORMATS = (  # The fastest first.
    ProductFormat(UINT8_ROWS, INT8_FOURS, DOT4_BYTES),
    ProductFormat(INT8_ROWS, INT8_FOURS, DOT4_INT8),
    ProductFormat(INT16_ROWS, INT8_PAIRS, DOT2_INT16),
    ProductFormat(INT16_ROWS, INT16_PAIRS, DOT2_INT16),
    ProductFormat(HALF_ROWS, PLAIN_WEIGHTS, None),
    ProductFormat(PLAIN_ROWS, PLAIN_WEIGHTS, None),
)


def choose_format(data: Expr, weight: Expr, out_dtype: str, processor: Processor) -> ProductFormat:
    return next(each for each in FORMATS if each.suits(data, weight, out_dtype, processor))
