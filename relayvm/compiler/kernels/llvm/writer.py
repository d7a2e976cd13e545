"""Writing one LLVM function as text, which is thirty times faster than building its objects."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

_INTRINSIC_NAMES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


@dataclass(slots=True)
class Value:
    """An operand. It formats with its type, as instructions mostly want it."""

    text: str
    element: str
    lanes: int = 1
    depth: int = 0  # The scope that defines it.

    @property
    def type(self) -> str:
        return type_of(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        name = _INTRINSIC_NAMES.get(self.element, self.element)
        return name if self.lanes == 1 else f"v{self.lanes}{name}"

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")

    def __str__(self) -> str:
        if self.lanes == 1:
            return f"{self.element} {self.text}"
        return f"<{self.lanes} x {self.element}> {self.text}"


def type_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@lru_cache(maxsize=1 << 12)
def integer(value: int, element: str = "i64") -> Value:
    return Value(f"{value:d}", element)


def sequence(values: Sequence[int], element: str) -> Value:
    return Value(f"<{', '.join(f'{element} {value}' for value in values)}>", element, len(values))


@dataclass
class Scope:
    """The body of a loop or of an arm."""

    mask: Value | None  # The lanes that are active, unless all are.
    lines: list[str] = field(default_factory=list)
    known: dict[object, Value] = field(default_factory=dict)
    is_loop: bool = False  # Or one copy of an unrolled one.
    is_case: bool = False  # An arm that may seldom run, unlike the guard of a load or a loop.


class FunctionWriter:
    """Instructions go into nested scopes, and one without effects can rise out of its loops.

    A scope's lines join its parent's only when it ends, so what is added to the parent meanwhile
    runs before it. Variables are stack slots, which LLVM's SROA pass turns into registers.
    """

    def __init__(self) -> None:
        self.scopes = [Scope(None)]
        self.declarations: dict[str, None] = {}
        self._slots: list[str] = []
        self._numbers = itertools.count()

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    @property
    def mask(self) -> Value | None:
        return self.scopes[-1].mask

    def recall(self, key: object) -> Value | None:
        for scope in reversed(self.scopes):
            if value := scope.known.get(key):
                return value
        return None

    def remember(self, key: object, value: Value) -> Value:
        self.scopes[value.depth].known[key] = value
        return value

    def line(self, text: str) -> None:
        self.scopes[-1].lines.append(f"  {text}")

    def emit(self, text: str, element: str, lanes: int = 1) -> Value:
        """An instruction that stays where it is."""
        return self._emit(text, element, lanes, self.depth)

    def pure(self, text: str, element: str, lanes: int, *operands: Value) -> Value:
        """An instruction that cannot fail, placed once, outside all the loops that it can be.

        It leaves a case only on its way out of a loop, or for the start of the function.
        """
        depth = 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        home = depth
        for level in range(depth, len(self.scopes) if depth else 1):
            scope = self.scopes[level]
            if scope.is_loop and level > depth:
                break
            if text in scope.known:
                return scope.known[text]
            if scope.is_case:
                home = level
        value = self.scopes[home].known[text] = self._emit(text, element, lanes, home)
        return value

    def _emit(self, text: str, element: str, lanes: int, depth: int) -> Value:
        name = f"%v{next(self._numbers)}"
        self.scopes[depth].lines.append(f"  {name} = {text}")
        return Value(name, element, lanes, depth)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.is_constant:
            # The index of an unrolled loop is a constant too, and must stay pinned to its copy.
            return Value(f"splat ({value})", value.element, lanes, value.depth)
        if value.element == "i1":
            # Given a spread bit and a partly false mask, LLVM 22 loads lanes that are masked off.
            wide = self.splat(self.convert("zext", value, "i32"), lanes)
            return self.binary("icmp ne", wide, integer(0, "i32"))
        vector = type_of(value.element, lanes)
        first = self.pure(
            f"insertelement {vector} poison, {value}, i32 0", value.element, lanes, value
        )
        spread = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(spread, value.element, lanes, first)

    def align(self, *values: Value) -> list[Value]:
        """The values, all as vectors if any is one."""
        lanes = max([value.lanes for value in values])
        return [self.splat(value, lanes) for value in values]

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        if a.lanes != b.lanes:
            a, b = self.align(a, b)
        element = "i1" if instruction[1:4] == "cmp" else a.element
        return self.pure(f"{instruction} {a}, {b.text}", element, a.lanes, a, b)

    def negate(self, test: Value) -> Value:
        return self.binary("xor", test, integer(1, "i1"))

    def select(self, test: Value, a: Value, b: Value) -> Value:
        _, a, b = self.align(test, a, b)
        return self.pure(f"select {test}, {a}, {b}", a.element, a.lanes, test, a, b)

    def convert(self, instruction: str, value: Value, element: str) -> Value:
        if value.element == element:
            return value
        text = f"{instruction} {value} to {type_of(element, value.lanes)}"
        return self.pure(text, element, value.lanes, value)

    def call(self, name: str, result: str, *args: Value | str) -> str:
        """The text of a call to an intrinsic. An argument given as text is a constant."""
        types = [arg.type if isinstance(arg, Value) else arg.split()[0] for arg in args]
        self.declarations[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(map(str, args))})"

    def intrinsic(self, name: str, *args: Value) -> Value:
        """An intrinsic without effects, whose operands and result have one type."""
        first, *_ = aligned = self.align(*args)
        text = self.call(f"{name}.{first.suffix}", first.type, *aligned)
        return self.pure(text, first.element, first.lanes, *aligned)

    def lane(self, vector: Value, position: Value) -> Value:
        if vector.lanes == 1:
            return vector
        return self.pure(
            f"extractelement {vector}, {position}", vector.element, 1, vector, position
        )

    def shuffle(self, vector: Value, positions: Sequence[int]) -> Value:
        if positions == range(vector.lanes):
            return vector
        if len(positions) == 1:
            return self.lane(vector, integer(positions[0]))
        text = f"shufflevector {vector}, {vector.type} poison, {sequence(positions, 'i32')}"
        return self.pure(text, vector.element, len(positions), vector)

    def concatenate(self, vectors: Sequence[Value]) -> Value:
        """Their number is a power of two."""
        if (half := len(vectors) // 2) == 0:
            return vectors[0]
        a, b = self.concatenate(vectors[:half]), self.concatenate(vectors[half:])
        text = f"shufflevector {a}, {b}, {sequence(range(2 * a.lanes), 'i32')}"
        return self.pure(text, a.element, 2 * a.lanes, a, b)

    def by_parts(self, width: int, spell: Callable[..., Value], *operands: Value) -> Value:
        """`spell` on scalars, and on vectors of `width` lanes. A shorter one repeats its own."""
        lanes = max(x.lanes for x in operands)
        parts = []
        for start in range(0, lanes, width):
            positions = [(start + n) % lanes for n in range(width)]
            parts.append(
                spell(*(x if x.lanes == 1 else self.shuffle(x, positions) for x in operands))
            )
        return self.shuffle(self.concatenate(parts), range(lanes))

    def recut(self, value: Value, element: str) -> Value:
        """The same bits, as integers of another width."""
        lanes = value.lanes * int(value.element[1:]) // int(element[1:])
        return self.pure(f"bitcast {value} to {type_of(element, lanes)}", element, lanes, value)

    def pack(self, values: Sequence[Value]) -> Value:
        if len(values) == 1:
            return values[0]
        vector = Value("poison", values[0].element, len(values))
        for position, value in enumerate(values):
            text = f"insertelement {vector}, {value}, i32 {position}"
            vector = self.pure(text, vector.element, vector.lanes, vector, value)
        return vector

    def lane_bits(self, mask: Value) -> Value:
        return self.pure(f"bitcast {mask} to i{mask.lanes}", f"i{mask.lanes}", 1, mask)

    def any(self, mask: Value) -> Value:
        bits = self.lane_bits(mask)
        return self.binary("icmp ne", bits, integer(0, bits.element))

    def within_mask(self, test: Value) -> Value:
        return test if self.mask is None else self.binary("and", test, self.mask)

    def slot(self, element: str, lanes: int = 1, count: int = 1) -> Value:
        """Stack space. The value has the type of what it holds, and the text of its address."""
        name = f"%v{next(self._numbers)}"
        alignment = f", i64 {count}, align 64" if count > 1 else ""
        self._slots.append(f"  {name} = alloca {type_of(element, lanes)}{alignment}")
        return Value(name, element, lanes)

    def read(self, slot: Value) -> Value:
        return self.emit(f"load {slot.type}, ptr {slot.text}", slot.element, slot.lanes)

    def write(self, slot: Value, value: Value) -> None:
        self.line(f"store {self.splat(value, slot.lanes)}, ptr {slot.text}")

    def write_active(self, slot: Value, value: Value) -> None:
        """Write only the lanes that are active."""
        if self.mask is not None and slot.lanes > 1:
            value = self.select(self.mask, value, self.read(slot))
        self.write(slot, value)

    def here(self, value: Value) -> Value:
        """`value`, pinned so that what uses it stays in the current scope."""
        return Value(value.text, value.element, value.lanes, self.depth)

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def scope(
        self, mask: Value | None, before: Sequence[str] = (), after: Sequence[str] = ()
    ) -> Iterator[None]:
        self.scopes.append(Scope(mask, list(before)))
        yield
        inner = self.scopes.pop()
        self.scopes[-1].lines += [*inner.lines, *after]

    @contextmanager
    def when(self, test: Value, *, is_case: bool = False) -> Iterator[None]:
        """Run the body if `test` holds or, for a vector, on the lanes where it does."""
        mask = self.mask
        if test.lanes > 1:
            mask = self.within_mask(test)
            test = self.any(mask)
        then, done = self._label(), self._label()
        branch = f"  br {test}, label %{then}, label %{done}"
        with self.scope(mask, [branch, f"{then}:"], [f"  br label %{done}", f"{done}:"]):
            self.scopes[-1].is_case = is_case
            yield

    def branches(self, test: Value) -> Iterator[bool]:
        """Yields True inside the arm where `test` holds, and then False inside the other."""
        if test.lanes > 1:
            for taken in (True, False):
                with self.when(test if taken else self.negate(test), is_case=True):
                    yield taken
            return
        then, otherwise, done = self._label(), self._label(), self._label()
        with self.scope(self.mask):
            self.line(f"br {test}, label %{then}, label %{otherwise}")
            for taken, label in ((True, then), (False, otherwise)):
                with self.scope(self.mask, [f"{label}:"], [f"  br label %{done}"]):
                    self.scopes[-1].is_case = True
                    yield taken
            self.scopes[-1].lines.append(f"{done}:")

    @contextmanager
    def loop(self) -> Iterator[str]:
        """Repeat the body for ever. Yields the label for `leave_unless`."""
        top, done = self._label(), self._label()
        with self.scope(
            self.mask, [f"  br label %{top}", f"{top}:"], [f"  br label %{top}", f"{done}:"]
        ):
            self.scopes[-1].is_loop = True
            yield done

    def leave_unless(self, test: Value, done: str) -> None:
        stay = self._label()
        self.scopes[-1].lines += [f"  br {test}, label %{stay}, label %{done}", f"{stay}:"]

    def return_now(self, value: Value) -> None:
        self.scopes[-1].lines += [f"  ret {value}", f"{self._label()}:"]

    def body(self) -> list[str]:
        return self._slots + self.scopes[0].lines
