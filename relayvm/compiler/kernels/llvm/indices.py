"""Sizes and indices as LLVM instructions, each part computed in the outermost loop that it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce

from relayvm import sizes
from relayvm.compiler.kernels.llvm.arithmetic import operate
from relayvm.compiler.kernels.llvm.writer import FunctionWriter, Value, integer, sequence
from relayvm.kernel.scalar import MUTABLE, Lane, lane_of
from relayvm.sizes import Atom, Compound, Size, Symbol
from relayvm.sizes.polynomial import sides_of


class IndexRenderer:
    def __init__(self, f: FunctionWriter, render_symbol: Callable[[Symbol], Value]) -> None:
        self._f, self._render_symbol = f, render_symbol
        self.unrolled: dict[Symbol, Size] = {}  # Each index, as the first copy's plus a number.

    def from_first_copy(self, size: Size) -> Size:
        """`size`, in terms that the copies of an unrolled loop share but for a constant."""
        for index, value in self.unrolled.items():
            if (line := sizes.split_linear(size, index)) is not None and isinstance(line[0], int):
                size = line[0] * value + line[1]
        return size

    def value(self, size: Size) -> Value:
        if isinstance(size, int):
            return integer(size)
        if known := self._f.recall(size):
            return known
        if isinstance(size, Atom):
            result = self._atom(size)
        else:
            result = reduce(lambda a, b: self._f.binary("add", a, b), self.summands(size))
        return result if MUTABLE in size.symbols else self._f.remember(size, result)

    def summands(self, size: Size) -> list[Value]:
        """Values that add up to `size`, from those that change least often to most."""
        groups: dict[Atom, Size] = {}
        for monomial, coefficient in sizes.sorted_terms(size):
            if monomial:
                *others, last = sorted(monomial, key=lambda atom: self.value(atom).depth)
                groups[last] = groups.get(last, 0) + coefficient * sizes.product(others)
        parts = [
            self.value(atom)
            if factor == 1
            else self._f.binary("mul", self.value(atom), self.value(factor))
            for atom, factor in groups.items()
        ]
        constant = sizes.terms(size).get((), 0)
        return [integer(constant)] * (constant != 0) + sorted(parts, key=lambda part: part.depth)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Lane):
            return sequence(range(atom.width), "i64")
        if isinstance(atom, Symbol):
            return self._render_symbol(atom)
        assert isinstance(atom, Compound)
        f, args = self._f, atom.args
        match atom.operation:
            case "floor_divide":
                return self._floor_divide(*args)
            case "minimum" | "maximum":
                return operate(f, atom.operation, "int64", *map(self.value, args))
            case "select":
                return f.select(self.condition(args[0]), *map(self.value, args[1:]))
            case "broadcast":
                values = list(map(self.value, args))
                return reduce(
                    lambda a, b: f.select(f.binary("icmp eq", a, integer(1)), b, a), values
                )
        return f.convert("zext", self.condition(atom), "i64")

    def _floor_divide(self, dividend: Size, divisor: Size) -> Value:
        f, a, b = self._f, self.value(dividend), self.value(divisor)
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            return f.binary("ashr", a, integer(divisor.bit_length() - 1))
        if a.lanes > 1:
            a = f.here(a)  # It goes lane by lane, so it must not rise out of a rare branch.
        if sizes.prove(dividend >= 0) and sizes.prove(divisor >= 0):
            return operate(f, "divide", "uint64", a, b)
        quotient = operate(f, "divide", "int64", a, b)
        rest = f.binary("sub", a, f.binary("mul", quotient, b))
        signs_differ = f.binary("icmp slt", f.binary("xor", rest, b), integer(0))
        went_up = f.binary("and", f.binary("icmp ne", rest, integer(0)), signs_differ)
        return f.binary("sub", quotient, f.convert("zext", went_up, "i64"))

    def condition(self, size: Size) -> Value:
        """Whether `size` is not 0."""
        f = self._f
        for candidate, is_negated in ((size, False), (1 - size, True)):
            for test in self._as_test(candidate):
                return f.negate(test) if is_negated else test
        return f.binary("icmp ne", self.value(size), integer(0))

    def _as_test(self, size: Size) -> Iterator[Value]:
        """The one-bit value of a size that is a comparison, or the `&` or `|` of such."""
        match size:
            case Compound(operation="is_negative", args=(gap,)):
                yield self._compare("icmp slt", gap)
            case Compound(operation="is_zero", args=(gap,)):
                yield self._compare("icmp eq", gap)
            case Compound(operation="minimum" | "maximum", args=args):
                if all(0 <= low <= high <= 1 for low, high in map(sizes.bounds, args)):
                    instruction = "and" if size.operation == "minimum" else "or"
                    yield self._f.binary(instruction, *map(self.condition, args))

    def _compare(self, instruction: str, gap: Size) -> Value:
        f, lane = self._f, lane_of(gap)
        line = None if lane is None else sizes.split_linear(gap, lane)
        if lane is None or line is None or not isinstance(line[0], int) or abs(line[0]) > 2**16:
            # A size from data may be at int64's limit, and the VM has compared it exactly.
            is_signed = any(symbol.signed for symbol in sizes.symbols(gap))
            return f.binary(instruction, *map(self.value, sides_of(gap) if is_signed else (gap, 0)))
        # Masks are compared in 32 bits, which takes half the registers.
        slope, rest = line[0], self.value(-line[1])
        held = f.intrinsic("smin", f.intrinsic("smax", rest, integer(-(2**30))), integer(2**30))
        steps = sequence([slope * position for position in range(lane.width)], "i32")
        return f.binary(instruction, steps, f.convert("trunc", held, "i32"))
