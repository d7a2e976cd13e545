"""What the operands of a float32 product can say about faster ways to its sum.

Each mark means just its first argument, so whatever ignores the marks computes the plain sum.

*Paired* products use Winograd's identity of 1968, which trades a multiplication for two additions:

    a0 * b0 + a1 * b1  =  (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1

The last two terms are summed once for each row and each column. A sum is cut into three equal
parts and a short rest. The first two parts are paired, and the third keeps the multipliers as busy
as the adders. Every other pair is of differences, which turns the sign of those two terms, so that
they do not pile up on data of one sign.

*Rounded* products scale each row and column to a fixed Euclidean norm, and round them to int16. No
sum can then leave int32. A word holds an element from each half of the depth. Words can be paired
too, and then nothing is lost, so their signs need not alternate.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from relayvm.kernel.scalar import Apply, Scalar
from relayvm.sizes import Size

PAIRED, ROUNDED, ROUNDABLE = "paired", "rounded", "roundable"

# With what rounding adds, the norms' product is below 2**31, and two elements' sum below 2**15.
ROW_NORM, COLUMN_NORM, MAX_WEIGHT = 24_000, 88_000, 8_700
MAX_ROUNDED_DEPTH = 1 << 16  # The error grows with the square root of the depth.
MIN_ROWS_TO_PAIR = 14  # Fewer wait for their weights, whatever the arithmetic.
# The most that a scaled row's or column's own products may come to, times the root of the depth.
# By chance it is about 0.6. Every step rounds that pile, however small the step's own terms are.
MAX_PILE = 10
PARTS = 3

_Count = TypeVar("_Count", int, Size)


def float_pairs(depth: _Count) -> _Count:
    return depth // (2 * PARTS) * 2


def word_pairs(words: _Count) -> _Count:
    return words // PARTS


class Shortcut(NamedTuple):
    """One weight of a product, and what a `method` needs in its place."""

    method: str
    weight: Scalar
    stored: Scalar  # The weight over `scale`, or the word that holds it.
    scale: Scalar  # The column's.
    term: Scalar  # The column's sum of the products that pairing adds.
    # If paired, how much a row's element at this depth vouches for it. If rounded, its unit.
    by_depth: Scalar

    def mark(self) -> Scalar:
        return Apply(self.method, self[1:], "float32")

    @classmethod
    def of(cls, value: Scalar) -> Shortcut | None:
        is_marked = isinstance(value, Apply) and value.operation in (PAIRED, ROUNDED)
        return cls(value.operation, *value.args) if is_marked and isinstance(value, Apply) else None


def roundable(left: Scalar) -> Scalar:
    """A product with this left operand may round both operands to 16 bits."""
    return Apply(ROUNDABLE, (left,), left.dtype)


def without_mark(left: Scalar) -> Scalar:
    return left.args[0] if isinstance(left, Apply) and left.operation == ROUNDABLE else left
