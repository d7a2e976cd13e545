"""Short formulas that some processors have one instruction for.

Like a dot, each has a portable meaning. A back end computes that unless it knows a better way.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import dtypes
from relayvm.kernel import shortcuts
from relayvm.kernel.dots import DOT4_BYTES, DOTS
from relayvm.kernel.scalar import Apply, Lane, Scalar, apply, as_scalar, equal, select


def nearest(value: Scalar) -> Scalar:
    """The int32 nearest to a float32. Halves go to the even one.

    The float must not be NaN or too low. One that is too high gives either end of int32.
    """
    return Apply("nearest", (value,), "int32")


def shortened(value: Scalar, dtype: str) -> Scalar:
    """An int32 as a shorter integer, which must hold it. So widening it again costs nothing."""
    return Apply("shortened", (value,), dtype)


def word(parts: Sequence[Scalar]) -> Scalar:
    """The int32 that is made of four bytes or two 16-bit integers, the first in its low bits."""
    assert sum(dtypes.itemsize(part.dtype) for part in parts) == 4
    return Apply("word", tuple(parts), "int32")


def spread_pair(pair: Scalar) -> Scalar:
    """The word of two int16 that have the values of the two int8 in an int16."""
    return Apply("spread_pair", (pair,), "int32")


def add_pairs(a: Scalar, b: Scalar) -> Scalar:
    """The sums, place by place, of two words of two int16."""
    return Apply("add_pairs", (a, b), "int32")


def byte_pairs(a: Scalar, b: Scalar) -> Scalar:
    """`DOT4_BYTES` in two int16, each with the sum of two products, which it must hold."""
    return Apply("byte_pairs", (a, b), "int32")


def column(rows: Sequence[Scalar], number: int) -> Scalar:
    """The vector of one lane of each of eight vectors of eight. It is only for a CPU."""
    return Apply("column", (as_scalar(number, "int32"), *rows), rows[0].dtype)


def interleaved(columns: Sequence[Scalar], number: int, lane: Lane) -> Scalar:
    """One vector of the run that takes a lane of each column in turn. It is only for a CPU."""
    places = as_scalar(number * lane.width + lane, "int64")
    return Apply("interleaved", (places, *columns), columns[0].dtype)


def table_entry(position: Scalar, table: Sequence[float]) -> Scalar:
    """One of 16 float32 values, chosen by the low four bits of an int32."""
    assert len(table) == 16
    return Apply("table_entry", (position, *(as_scalar(x, "float32") for x in table)), "float32")


def meaning(node: Apply) -> Scalar | None:
    """An idiom or a dot in plainer operations. Anything else has none."""
    first = node.args[0]
    match node.operation:
        case "nearest":
            return apply("round_even", first).astype("int32")
        case "shortened":
            return first.astype(node.dtype)
        case "word":
            bits = 32 // len(node.args)
            fields = (part.astype("int32") & (1 << bits) - 1 for part in node.args)
            low, *others = (field << bits * place for place, field in enumerate(fields))
            return sum(others, low)
        case "spread_pair":
            return word([first << 8 >> 8, first >> 8])
        case "add_pairs":
            second = node.args[1]
            return (first + second) & 0xFFFF | ((first >> 16) + (second >> 16)) << 16
        case "byte_pairs":
            low, high = (
                DOT4_BYTES.meaning(first & mask, node.args[1]) for mask in (0xFFFF, -0x10000)
            )
            return word([low.astype("int16"), high.astype("int16")])
        case shortcuts.PAIRED | shortcuts.ROUNDED | shortcuts.ROUNDABLE:
            return first
        case "table_entry":
            return _entry(first, node.args[1:])
    return DOTS[node.operation].meaning(*node.args) if node.operation in DOTS else None


def _entry(position: Scalar, table: Sequence[Scalar]) -> Scalar:
    if (half := len(table) // 2) == 0:
        return table[0]
    low, high = _entry(position, table[:half]), _entry(position, table[half:])
    return select(equal(position & half, 0), low, high)
