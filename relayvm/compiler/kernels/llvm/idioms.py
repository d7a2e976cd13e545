"""How LLVM IR spells the idioms of `kernel.idioms`, where that beats their portable meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from relayvm import dtypes, sizes
from relayvm.compiler.kernels.llvm.arithmetic import bits_type, literal
from relayvm.compiler.kernels.llvm.dots import byte_pairs
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer, sequence
from relayvm.kernel.scalar import Apply, Literal, Load, Scalar, SizeValue, Variable, lane_of
from relayvm.sizes import Size
from relayvm.target import Processor


def spell(
    f: FunctionWriter, node: Apply, value_of: Callable[[Scalar], Value], processor: Processor
) -> Value | None:
    first, is_vector = node.args[0], lane_of(node) is not None
    width = processor.vector_bytes // 4
    match node.operation:
        case "nearest" if is_vector and "avx2" in processor.features:
            return f.by_parts(width, partial(_cvtps2dq, f), value_of(first))
        case "shortened":
            promise = "nsw" if node.dtype in dtypes.SIGNED else "nuw"
            return f.convert(f"trunc {promise}", value_of(first), bits_type(node.dtype))
        case "spread_pair" if is_vector:
            return f.recut(f.convert("sext", f.recut(value_of(first), "i8"), "i16"), "i32")
        case "multiply_add" if is_vector and processor.has_spare_adders and _is_paired(node):
            return f.by_parts(width, partial(_vfmadd231ps, f), *f.align(*map(value_of, node.args)))
        case "byte_pairs" if is_vector and "avx2" in processor.features:
            return byte_pairs(f, *map(value_of, node.args))
        case "column":
            assert isinstance(first, Literal)
            return _transposed(f, f.align(*map(value_of, node.args[1:])))[int(first.value)]
        case "interleaved":
            assert isinstance(first, SizeValue)
            return _interleaved(f, list(map(value_of, node.args[1:])), first.size)
        case "add_pairs":
            a, b = (f.recut(x, "i16") for x in f.align(*map(value_of, node.args)))
            return f.recut(f.binary("add", a, b), "i32")
        case "table_entry" if is_vector and "avx2" in processor.features:
            table = [literal(entry) for entry in node.args[1:] if isinstance(entry, Literal)]
            return f.by_parts(width, partial(_vpermps, f, table), value_of(first))
    return None


def _interleaved(f: FunctionWriter, columns: list[Value], places: Size) -> Value:
    lane, count = lane_of(places), len(columns)
    assert lane is not None
    vectors, first = [f.splat(x, lane.width) for x in columns], sizes.terms(places).get((), 0)
    whole = f.concatenate([*vectors, *vectors[: count % 2]])
    wanted = range(first, first + lane.width)
    return f.shuffle(whole, [n % count * lane.width + n // count for n in wanted])


def _transposed(f: FunctionWriter, rows: list[Value]) -> list[Value]:
    """Eight vectors of eight, in the three rounds of shuffles that x86 has instructions for."""
    rounds = (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    )
    for distance, low, step in rounds:
        mixed = list(rows)
        for first in (n for n in range(8) if not n & distance):
            a, b = rows[first], rows[first + distance]
            for at, places in ((first, low), (first + distance, [x + step for x in low])):
                text = f"shufflevector {a}, {b}, {sequence(places, 'i32')}"
                mixed[at] = f.pure(text, a.element, 8, a, b)
        rows = mixed
    return [rows[n] for n in (0, 2, 1, 3, 4, 6, 5, 7)]


def word_in_memory(node: Apply) -> Load | None:
    """The first part of a word whose parts lie side by side, so that one load reads it."""
    first = node.args[0]
    if node.operation != "word" or not isinstance(first, Load) or lane_of(first) is not None:
        return None
    neighbours = tuple(Load(first.buffer, first.offset + n) for n in range(len(node.args)))
    return first if node.args == neighbours else None


def is_byte_table(load: Load, processor: Processor) -> bool:
    """Whether a vector is read from 256 bytes, which four registers can hold."""
    is_small = load.buffer.shape == (256,) and load.dtype in ("int8", "uint8")
    return is_small and lane_of(load) is not None and processor.vector_bytes == 64


def byte_from_table(f: FunctionWriter, table: Value, positions: Value) -> Value:
    """Two permutations choose a word of the table, and a shift chooses its byte."""
    registers = []
    for start in range(0, 256, 64):
        pointer = f.pure(f"getelementptr i8, {table}, i64 {start}", "ptr", 1, table)
        registers.append(f.emit(f"load <16 x i32>, {pointer}, align 1", "i32", 16))

    def look_up(position: Value) -> Value:
        def shifted(instruction: str, bits: int) -> Value:
            return f.binary(instruction, position, integer(bits, "i32"))

        def permuted(first: Value, second: Value) -> Value:
            operands = first, shifted("lshr", 2), second
            text = f.call("x86.avx512.vpermi2var.d.512", first.type, *operands)
            return f.pure(text, "i32", 16, *operands)

        is_low = f.binary("icmp ult", position, integer(128, "i32"))
        word = f.select(is_low, permuted(*registers[:2]), permuted(*registers[2:]))
        return f.intrinsic("fshr", word, word, shifted("shl", 3))

    return f.convert("trunc", f.by_parts(16, look_up, f.convert("trunc", positions, "i32")), "i8")


def _is_paired(node: Apply) -> bool:
    *factors, total = node.args
    are_sums = all(isinstance(x, Apply) and x.operation in ("add", "subtract") for x in factors)
    return are_sums and isinstance(total, Variable) and node.dtype == "float32"


def _vfmadd231ps(f: FunctionWriter, a: Value, b: Value, total: Value) -> Value:
    """Under a mask that LLVM cannot evaluate, a sum keeps its register.

    Otherwise it takes that of a factor, and a tile's sums wander until some are spilled.
    """
    always = f.binary("icmp sge", Value("%first", "i64"), integer(0))
    return f.select(f.splat(always, a.lanes), f.intrinsic("fmuladd", a, b, total), total)


def _cvtps2dq(f: FunctionWriter, reals: Value) -> Value:
    """It rounds as the run does, to nearest. What does not fit gives the least int32."""
    whole = Value("zeroinitializer", "i32", reals.lanes)
    if reals.lanes == 16:
        text = f.call("x86.avx512.mask.cvtps2dq.512", whole.type, reals, whole, "i16 -1", "i32 4")
    else:
        text = f.call("x86.avx.cvt.ps2dq.256", whole.type, reals)
    return f.pure(text, "i32", reals.lanes, reals)


def _vpermps(f: FunctionWriter, table: Sequence[Value], positions: Value) -> Value:
    """It reads only the low bits of a position. With AVX2 each half of the table needs its own."""
    width = positions.lanes
    name = "x86.avx512.permvar.sf.512" if width == 16 else "x86.avx2.permps"

    def look_up(start: int) -> Value:
        entries = Value(f"<{', '.join(map(str, table[start : start + width]))}>", "float", width)
        return f.pure(f.call(name, entries.type, entries, positions), "float", width, positions)

    if width == len(table):
        return look_up(0)
    top = f.binary("shl", positions, integer(28, "i32"))
    return f.select(f.binary("icmp slt", top, integer(0, "i32")), look_up(width), look_up(0))
