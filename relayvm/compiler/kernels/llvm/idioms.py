"""How LLVM IR spells the idioms of `kernel.idioms`, where that beats their portable meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relayvm import dtypes
from relayvm.compiler.kernels.llvm.arithmetic import bits_type, literal
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer, type_of
from relayvm.kernel.scalar import Apply, Literal, Load, Scalar, lane_of
from relayvm.target import Processor


def spell(
    f: FunctionWriter, node: Apply, value_of: Callable[[Scalar], Value], processor: Processor
) -> Value | None:
    first, is_vector = node.args[0], lane_of(node) is not None
    match node.operation:
        case "nearest" if processor.architecture == "x86_64":
            real = value_of(first)
            whole = Value("", "i32", real.lanes)
            text = f.call(f"lrint.{whole.suffix}.{real.suffix}", whole.type, real)
            return f.pure(text, "i32", real.lanes, real)
        case "shortened":
            promise = "nsw" if node.dtype in dtypes.SIGNED else "nuw"
            return f.convert(f"trunc {promise}", value_of(first), bits_type(node.dtype))
        case "spread_pair" if is_vector:
            return _as(f, f.convert("sext", _as(f, value_of(first), "i8"), "i16"), "i32")
        case "table_entry" if is_vector and "avx2" in processor.features:
            table = [literal(entry) for entry in node.args[1:] if isinstance(entry, Literal)]
            return _permuted(f, value_of(first), table, processor.vector_bytes // 4)
    return None


def word_in_memory(node: Apply) -> Load | None:
    """The first part of a word whose parts lie side by side, so that one load reads it."""
    first = node.args[0]
    if node.operation != "word" or not isinstance(first, Load) or lane_of(first) is not None:
        return None
    neighbours = tuple(Load(first.buffer, first.offset + n) for n in range(len(node.args)))
    return first if node.args == neighbours else None


def _as(f: FunctionWriter, vector: Value, element: str) -> Value:
    """The same bits, cut into integers of another width."""
    lanes = vector.lanes * int(vector.element[1:]) // int(element[1:])
    return f.pure(f"bitcast {vector} to {type_of(element, lanes)}", element, lanes, vector)


def _permuted(f: FunctionWriter, positions: Value, table: Sequence[Value], width: int) -> Value:
    """A permutation reads only the low bits of a position. With AVX2 each half needs its own."""
    name = "x86.avx512.permvar.sf.512" if width == 16 else "x86.avx2.permps"
    registers = [
        Value(f"<{', '.join(map(str, table[start : start + width]))}>", "float", width)
        for start in range(0, len(table), width)
    ]
    parts = []
    for start in range(0, positions.lanes, width):
        part = f.shuffle(positions, [(start + n) % positions.lanes for n in range(width)])
        low, *high = (
            f.pure(f.call(name, each.type, each, part), "float", width, part) for each in registers
        )
        is_high = f.binary("icmp slt", f.binary("shl", part, integer(28, "i32")), integer(0, "i32"))
        parts.append(f.select(is_high, high[0], low) if high else low)
    return f.shuffle(f.concatenate(parts), range(positions.lanes))
