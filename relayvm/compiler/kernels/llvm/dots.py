"""How LLVM IR spells each instruction of `kernel.dots`."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer, sequence

_Accumulate = Callable[[FunctionWriter, Value, Value, Value], Value]


def _vpmaddwd(f: FunctionWriter, a: Value, b: Value) -> Value:
    """In portable IR, of the form that LLVM recognises."""
    a, b = f.align(a, b)
    count = 2 * a.lanes
    products = f.binary("mul", *(f.convert("sext", f.recut(x, "i16"), "i32") for x in (a, b)))
    return f.binary("add", *(f.shuffle(products, range(start, count, 2)) for start in (0, 1)))


def byte_pairs(f: FunctionWriter, a: Value, b: Value) -> Value:
    """Likewise for vpmaddubsw."""
    a, b = f.align(a, b)
    count = 4 * a.lanes
    left, right = (f.recut(x, "i8") for x in (a, b))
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
    return f.recut(pairs, "i32")


def _vpmaddubsw(f: FunctionWriter, a: Value, b: Value) -> Value:
    pairs = byte_pairs(f, a, b)
    return _vpmaddwd(f, pairs, f.splat(integer(0x10001, "i32"), pairs.lanes))


def _smlal(f: FunctionWriter, total: Value, a: Value, b: Value) -> Value:
    """One widening multiply-add for each place, of eight lanes. LLVM joins the sum to the smull."""

    def factors(words: Value, place: int) -> list[Value]:
        if words.lanes == 1:
            return [f.shuffle(f.recut(words, "i16"), [place] * 4)] * 2
        # One uzp of two registers. Taken from the words directly, each half would cost its own.
        low, high = (f.shuffle(f.recut(words, "i16"), range(n, n + 8)) for n in (0, 8))
        text = f"shufflevector {low}, {high}, {sequence(range(place, 16, 2), 'i32')}"
        unzipped = f.pure(text, "i16", 8, low, high)
        return [f.shuffle(unzipped, range(n, n + 4)) for n in (0, 4)]

    for place in (0, 1):
        products = [
            f.pure(f.call("aarch64.neon.smull.v4i32", "<4 x i32>", *pair), "i32", 4, *pair)
            for pair in zip(factors(b, place), factors(a, place), strict=True)
        ]
        total = f.binary("add", total, f.concatenate(products))
    return total


def _in_parts(width: int, spell: _Accumulate) -> _Accumulate:
    return lambda f, *operands: f.by_parts(
        width, lambda total, a, b: spell(f, f.splat(total, width), a, b), *operands
    )


def _intrinsic(name: str, element: str, width: int) -> _Accumulate:
    """For an instruction that LLVM would not find in portable IR."""

    def spell(f: FunctionWriter, total: Value, a: Value, b: Value) -> Value:
        operands = total, *(f.recut(f.splat(x, width), element) for x in (a, b))
        return f.pure(f.call(name, total.type, *operands), "i32", width, *operands)

    return _in_parts(width, spell)


# By the instructions' names. Those of the second table also add to a total.
PRODUCTS: dict[str, Callable[[FunctionWriter, Value, Value], Value]] = {
    "vpmaddwd": _vpmaddwd,
    "vpmaddubsw": _vpmaddubsw,
}
ACCUMULATING: dict[str, _Accumulate] = {
    "vpdpbusd.512": _intrinsic("x86.avx512.vpdpbusd.512", "i8", 16),
    "vpdpwssd.512": _intrinsic("x86.avx512.vpdpwssd.512", "i16", 16),
    # Despite their names, LLVM gives these two the encoding of AVX-VNNI if that is what it has.
    "vpdpbusd.256": _intrinsic("x86.avx512.vpdpbusd.256", "i8", 8),
    "vpdpwssd.256": _intrinsic("x86.avx512.vpdpwssd.256", "i16", 8),
    "smlal": _in_parts(8, _smlal),
    "sdot": _intrinsic("aarch64.neon.sdot.v4i32.v16i8", "i8", 4),
}
