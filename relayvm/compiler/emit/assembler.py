"""Collecting one function's instructions, and computing sizes with them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce

from relayvm import dtypes, sizes
from relayvm.serialize import opcodes, program
from relayvm.serialize.opcodes import Kind, Opcode
from relayvm.sizes import Atom, Compound, Size, Symbol
from relayvm.sizes.polynomial import from_terms, sides_of

_NO_WORK = program.Work()
# The instructions searched for a value's maker. In a longer loop body, one move costs too little
# to matter.
_MAX_LOOKBACK = 32


class Label:
    """A place in the code."""


@dataclass(frozen=True)
class _Pending:
    opcode: Opcode
    operands: tuple[int | Label | Sequence[int], ...]
    source: str
    work: program.Work = _NO_WORK

    def operands_of(self, kind: Kind) -> set[int | Label]:
        found: set[int | Label] = set()
        for operand, value in zip(self.opcode.operands, self.operands, strict=True):
            if operand.kind is kind:
                found.update(value if isinstance(value, Sequence) else [value])
        return found

    def reads(self) -> set[int | Label]:
        updated = self.operands_of(Kind.WRITES) if self.opcode.updates else ()
        return self.operands_of(Kind.READS).union(updated, *(term[1:] for term in self.work.flops))

    def writing(self, new: int, old: int) -> _Pending:
        """The same, but writing the register `new` where it wrote `old`."""
        operands = list(self.operands)
        for position, operand in enumerate(self.opcode.operands):
            if operand.kind is Kind.WRITES:
                value = operands[position]
                if isinstance(value, Sequence):
                    operands[position] = [new if each == old else each for each in value]
                elif value == old:
                    operands[position] = new
        return replace(self, operands=tuple(operands))


class Assembler:
    """A function that loops has a preamble, where what no iteration changes is computed once."""

    def __init__(self, parameters: int) -> None:
        self.source = ""
        self._parameters = self._registers = parameters
        self._preamble: list[_Pending | Label] = []
        self._code: list[_Pending | Label] = []
        self._known: ChainMap[Hashable, int] = ChainMap()
        self._invariant: frozenset[Symbol] | None = None

    def register(self) -> int:
        self._registers += 1
        return self._registers - 1

    def emit(
        self, opcode: Opcode, *operands: int | Label | Sequence[int], work: program.Work = _NO_WORK
    ) -> None:
        self._code.append(_Pending(opcode, operands, self.source, work))

    def result(self, opcode: Opcode, *operands: int | Sequence[int]) -> int:
        """Emit an instruction whose first operand is a new register, and return that."""
        register = self.register()
        self.emit(opcode, register, *operands)
        return register

    def hand_over(self, target: int, source: int) -> None:
        """Move a value that nothing reads from `source` afterwards.

        If it can, the instruction that made the value writes `target` instead, and no move runs.
        """
        for position in range(len(self._code))[::-1][:_MAX_LOOKBACK]:
            item = self._code[position]
            if isinstance(item, Label) or item.operands_of(Kind.LABEL):
                break
            read, written = item.reads(), item.operands_of(Kind.WRITES)
            if source in written - read and target not in written:
                self._code[position] = item.writing(target, source)
                return
            if {source, target} & (read | written):
                break
        self.emit(opcodes.MOVE, target, source)

    def place(self, label: Label) -> None:
        self._code.append(label)

    def start_loop(self) -> Label:
        """All that has been emitted so far becomes the preamble."""
        self._invariant = frozenset(key for key in self._known if isinstance(key, Symbol))
        self._preamble, self._code = self._code, [top := Label()]
        self._known = self._known.new_child()
        return top

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may be skipped, so that what it computes is not known afterwards."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def once(
        self, key: Hashable, opcode: Opcode, *operands: int | Sequence[int], depends_on: Size = 0
    ) -> int:
        """Like `result`, unless a register already holds the value that `key` stands for."""
        if key not in self._known:
            register = self.register()
            is_invariant = (
                self._invariant is not None and sizes.symbols(depends_on) <= self._invariant
            )
            code, known = (
                (self._preamble, self._known.maps[-1])
                if is_invariant
                else (self._code, self._known)
            )
            code.append(_Pending(opcode, (register, *operands), self.source))
            known[key] = register
        return self._known[key]

    def is_bound(self, symbol: Symbol) -> bool:
        return symbol in self._known

    def bind(self, symbol: Symbol, register: int) -> None:
        self._known[symbol] = register

    def check(self, condition: Size, fault: int, details: Sequence[Size]) -> None:
        """Fail unless `condition` holds. Having passed, it is not checked again."""
        if ("passed", condition) not in self._known:
            self.emit(opcodes.CHECK, self.size(condition), fault, [self.size(d) for d in details])
            self._known["passed", condition] = -1

    def scalar(self, bits: int, dtype: str) -> int:
        return self.once((bits, dtype), opcodes.LOAD_SCALAR, dtypes.ALL.index(dtype), bits)

    def size(self, size: Size) -> int:
        """The register that holds `size`, as an int64 or, for a comparison, a bool."""
        if isinstance(size, int):
            return self.scalar(min(max(size, -(2**63)), 2**63 - 1), "int64")
        if size in self._known:
            return self._known[size]
        opcode, *operands = self._atom(size) if isinstance(size, Atom) else self._polynomial(size)
        return self.once(size, opcode, *map(self.size, operands), depends_on=size)

    def typed_size(self, size: Size, dtype: str) -> int:
        """`size` as a scalar of exactly `dtype`, which is int64 or bool."""
        is_bool = isinstance(size, Compound) and size.operation in ("is_negative", "is_zero")
        if dtype == "bool":
            return (
                self.size(size)
                if is_bool
                else self.result(opcodes.LESS, self.size(0), self.size(size))
            )
        if isinstance(size, Atom):
            return self.once(
                ("int64", size), opcodes.ADD, self.size(size), self.size(0), depends_on=size
            )
        return self.size(size)

    def _atom(self, atom: Atom) -> tuple[Opcode, *tuple[Size, ...]]:
        assert isinstance(atom, Compound), f"the size {atom} is not in scope"
        match atom.operation, atom.args:
            case "is_negative", (gap,):
                return opcodes.LESS, *sides_of(gap)
            case "is_zero", (gap,):
                return opcodes.EQUAL, *sides_of(gap)
            case "broadcast", (first, *others):
                rest = reduce(lambda b, a: sizes.select(a - 1, a, b), reversed(others))
                return opcodes.SELECT, first - 1, first, rest
        return getattr(opcodes, atom.operation.upper()), *atom.args

    def _polynomial(self, size: Size) -> tuple[Opcode, Size, Size]:
        *others, (monomial, coefficient) = sizes.sorted_terms(size)
        if others:
            last = from_terms({monomial: abs(coefficient)})
            return (
                (opcodes.ADD if coefficient > 0 else opcodes.SUBTRACT),
                from_terms(dict(others)),
                last,
            )
        if coefficient != 1:
            return opcodes.MULTIPLY, sizes.product(monomial), coefficient
        return opcodes.MULTIPLY, sizes.product(monomial[:-1]), monomial[-1]

    def finish(self, name: str) -> program.Function:
        pending: list[_Pending] = []
        places: dict[Label, int] = {}
        for item in self._preamble + self._code:
            if isinstance(item, Label):
                places[item] = len(pending)
            else:
                pending.append(item)

        def resolve(operand: int | Label | Sequence[int]) -> int | tuple[int, ...]:
            if isinstance(operand, Label):
                return places[operand]
            return operand if isinstance(operand, int) else tuple(operand)

        code = (
            program.Instruction(p.opcode, tuple(map(resolve, p.operands)), p.source, p.work)
            for p in pending
        )
        return program.Function(name, self._parameters, self._registers, tuple(code))
