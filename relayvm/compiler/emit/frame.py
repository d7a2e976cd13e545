"""Which register holds each variable, and the sizes that variables bind."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeGuard

from relayvm import sizes
from relayvm.compiler.emit.assembler import Assembler
from relayvm.compiler.emit.tables import Tables
from relayvm.ir.expr import Call, Constant, Expr, GlobalVar, Var
from relayvm.ir.relations import size_pairs
from relayvm.ir.types import Dim, TensorType, TupleType, Type
from relayvm.ops.vm.checks import asker_of, requirements_of
from relayvm.serialize import opcodes
from relayvm.serialize.opcodes import Opcode
from relayvm.serialize.program import register_bits
from relayvm.sizes import Size, Symbol


class Held(NamedTuple):
    var: Var
    register: int
    known: Type | None  # What is certain of the value's type.


class _Stated(NamedTuple):
    """A size that a type states, and the register that its actual value has been read into."""

    size: Size
    register: int
    position: int
    is_element: bool


class Frame:
    def __init__(self, code: Assembler, tables: Tables) -> None:
        self.code, self.tables = code, tables
        self.registers: dict[Expr, int] = {}

    def operand(self, atom: Expr) -> int:
        if isinstance(atom, GlobalVar):
            return self.code.once(
                atom, opcodes.ALLOC_CLOSURE, self.tables.functions[atom.name_hint], []
            )
        if not isinstance(atom, Constant):
            return self.registers[atom]
        if atom.rank:
            return self.code.once(atom, opcodes.LOAD_CONST, self.tables.constant(atom))
        return self.code.scalar(register_bits(atom.data), atom.dtype)

    def copy_to(self, device: int, register: int) -> None:
        """The copy takes the original's place, so that later uses and iterations find it there."""
        self.code.emit(opcodes.DEVICE_COPY, register, register, device)

    def operands(self, atoms: Iterable[Expr]) -> list[int]:
        return [self.operand(atom) for atom in atoms]

    def shape(self, shape: Iterable[Size]) -> list[int]:
        return [self.code.size(size) for size in shape]

    def release(self, variables: Iterable[Expr]) -> None:
        if held := self.holding_memory(variables):
            self.code.emit(opcodes.KILL, held)

    def holding_memory(self, variables: Iterable[Expr]) -> list[int]:
        """The registers of those that are not scalars."""
        return sorted(self.registers[var] for var in variables if not _is_scalar(var.checked_type))

    def check_requirements(self, call: Call) -> None:
        for need in requirements_of(call):
            fault = self.tables.fault(call.span, f"{asker_of(call)} {need.message}")
            self.code.check(need.condition, fault, need.details)

    def bind(self, variables: Iterable[Held], *, check: bool = True) -> None:
        """Put variables in registers.

        Each size that a variable states, beyond what is known of its value, is bound or checked.
        """
        stated: list[tuple[Var, _Stated]] = []
        for var, register, known in variables:
            self.registers[var] = register
            stated += [
                (var, each) for each in self._stated(var.checked_type, known, register, check)
            ]
        # All are bound first, since a check may need any of them.
        bound = {each for _, each in stated if self._bind_size(each)}
        for var, each in stated if check else ():
            if each not in bound:
                self._check(var, each, opcodes.EQUAL, each.size, "is {}, but its type says {}")
            elif each.is_element and sizes.prove(each.size >= 0):
                self._check(var, each, opcodes.LESS, -1, "is a size, and cannot be {}")

    def _is_unbound(self, size: Size) -> TypeGuard[Symbol]:
        return isinstance(size, Symbol) and not self.code.is_bound(size)

    def _bind_size(self, stated: _Stated) -> bool:
        if not self._is_unbound(stated.size):
            return False
        self.code.bind(stated.size, stated.register)
        return True

    def _check(
        self, var: Var, stated: _Stated, comparison: Opcode, size: Size, message: str
    ) -> None:
        place = (
            f"element {stated.position}"
            if stated.is_element
            else f"the size of axis {stated.position}"
        )
        fault = self.tables.fault(var.span or f"%{var.name_hint or 'value'}", f"{place} {message}")
        expected = self.code.size(size)
        holds = self.code.result(comparison, expected, stated.register)
        self.code.emit(opcodes.CHECK, holds, fault, [stated.register, expected])

    def _stated(self, type_: Type, known: Type | None, register: int, check: bool) -> list[_Stated]:
        code, found = self.code, []

        def is_wanted(size: Dim, was: Dim) -> TypeGuard[Size]:
            return (
                size is not None
                and (known is None or size != was)
                and (check or self._is_unbound(size))
            )

        if isinstance(type_, TupleType):
            for index, field in enumerate(type_.fields):
                known_field = known and known.parts()[index]
                if any(is_wanted(*pair) for pair in size_pairs(field, known_field or field)):
                    held = code.result(opcodes.GET_FIELD, register, index)
                    found += self._stated(field, known_field, held, check)
                    if not _is_scalar(field):
                        code.emit(opcodes.KILL, [held])
        elif isinstance(type_, TensorType):
            for position, (size, was) in enumerate(size_pairs(type_, known or type_)):
                if not is_wanted(size, was):
                    continue
                if position < type_.rank:
                    found.append(
                        _Stated(
                            size, code.result(opcodes.GET_DIM, register, position), position, False
                        )
                    )
                else:
                    index = position - type_.rank
                    held = (
                        code.result(opcodes.GET_ELEMENT, register, index)
                        if type_.rank
                        else register
                    )
                    found.append(_Stated(size, held, index, True))
        return found


def _is_scalar(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.rank == 0
