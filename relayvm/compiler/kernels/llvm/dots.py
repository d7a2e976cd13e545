"""How LLVM IR spells each instruction of `kernel.dots`."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer


def _vpmaddwd(f: FunctionWriter, a: Value, b: Value) -> Value:
    """In portable IR, of the form that LLVM recognises."""
    a, b = f.align(a, b)
    count = 2 * a.lanes
    halves = [f.pure(f"bitcast {x} to <{count} x i16>", "i16", count, x) for x in (a, b)]
    products = f.binary("mul", *(f.convert("sext", half, "i32") for half in halves))
    return f.binary("add", *(f.shuffle(products, range(start, count, 2)) for start in (0, 1)))


def _vpmaddubsw(f: FunctionWriter, a: Value, b: Value) -> Value:
    """Likewise, and followed by a vpmaddwd by ones."""
    a, b = f.align(a, b)
    count = 4 * a.lanes
    left, right = (f.pure(f"bitcast {x} to <{count} x i8>", "i8", count, x) for x in (a, b))
    products = [
        f.binary(
            "mul",
            f.convert("zext", f.shuffle(left, half), "i32"),
            f.convert("sext", f.shuffle(right, half), "i32"),
        )
        for half in (range(0, count, 2), range(1, count, 2))
    ]
    held = f.intrinsic("smax", f.binary("add", *products), integer(-(2**15), "i32"))
    pairs = f.convert("trunc", f.intrinsic("smin", held, integer(2**15 - 1, "i32")), "i16")
    packed = f.pure(f"bitcast {pairs} to {a.type}", "i32", a.lanes, pairs)
    return _vpmaddwd(f, packed, f.splat(integer(0x10001, "i32"), a.lanes))


def _vpdpbusd(f: FunctionWriter, total: Value, a: Value, b: Value) -> Value:
    """LLVM does not recognise it, so this calls its intrinsic, for 16 lanes at a time."""
    lanes = max(x.lanes for x in (total, a, b))
    parts = []
    for start in range(0, lanes, 16):
        positions = [(start + n) % lanes for n in range(16)]
        so_far, *pair = (
            f.splat(x, 16) if x.lanes == 1 else f.shuffle(x, positions) for x in (total, a, b)
        )
        operands = [f.pure(f"bitcast {x} to <64 x i8>", "i8", 64, x) for x in pair]
        text = f.call("x86.avx512.vpdpbusd.512", so_far.type, so_far, *operands)
        parts.append(f.pure(text, "i32", 16, so_far, *operands))
    return f.shuffle(f.concatenate(parts), range(lanes))


# By the instructions' names. Those of the second table also add to a total.
PRODUCTS: dict[str, Callable[[FunctionWriter, Value, Value], Value]] = {
    "vpmaddwd": _vpmaddwd,
    "vpmaddubsw": _vpmaddubsw,
}
ACCUMULATING: dict[str, Callable[[FunctionWriter, Value, Value, Value], Value]] = {
    "vpdpbusd": _vpdpbusd,
}
