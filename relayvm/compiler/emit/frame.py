"""Which register holds each variable, and the sizes that variables bind."""

from __future__ import annotations

from collections.abc import Iterable

from relayvm import dtypes
from relayvm.compiler.emit.assembler import Assembler
from relayvm.compiler.emit.tables import Tables
from relayvm.ir.expr import Call, Constant, Expr, GlobalVar, Var
from relayvm.ir.relations import size_pairs
from relayvm.ir.types import TensorType, TupleType, Type
from relayvm.ops.core.operator import Primitive
from relayvm.serialize import opcodes
from relayvm.sizes import Size, Symbol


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
        is_signed = atom.dtype in dtypes.SIGNED or dtypes.itemsize(atom.dtype) == 8
        return self.code.scalar(
            int.from_bytes(atom.data.tobytes(), "little", signed=is_signed), atom.dtype
        )

    def operands(self, atoms: Iterable[Expr]) -> list[int]:
        return [self.operand(atom) for atom in atoms]

    def shape(self, shape: Iterable[Size]) -> list[int]:
        return [self.code.size(size) for size in shape]

    def release(self, variables: Iterable[Expr]) -> None:
        """Scalars hold no memory, so they are left as they are."""
        held = [self.registers[var] for var in variables if not _is_scalar(var.checked_type)]
        if held:
            self.code.emit(opcodes.KILL, sorted(held))

    def check_requirements(self, call: Call) -> None:
        assert isinstance(call.op, Primitive)
        for need in call.op.trace([arg.checked_type for arg in call.args], call.attrs).requirements:
            fault = self.tables.fault(call.span, f"{call.op.name} {need.message}")
            self.code.check(need.condition, fault, need.details)

    def bind(self, variables: Iterable[tuple[Var, int, Type | None]]) -> None:
        """Put variables in registers. The last item is what is already known of the value's type.

        Each size that a variable states beyond that is read, and then bound or checked.
        """
        stated: list[tuple[Var, str, Size, int]] = []
        for var, register, known in variables:
            self.registers[var] = register
            stated += [(var, *each) for each in self._read_sizes(var.checked_type, known, register)]
        checks = []
        for var, place, size, register in stated:
            if isinstance(size, Symbol) and not self.code.is_bound(size):
                self.code.bind(size, register)
                if not size.signed and place.startswith("element"):
                    is_fit = self.code.result(opcodes.LESS, self.code.size(-1), register)
                    fault = self._fault(var, f"{place} is a size, and cannot be {{}}")
                    self.code.emit(opcodes.CHECK, is_fit, fault, [register])
            else:
                checks.append((var, place, size, register))
        for var, place, size, register in checks:
            expected = self.code.size(size)
            is_fit = self.code.result(opcodes.EQUAL, register, expected)
            fault = self._fault(var, f"{place} is {{}}, but its type says {{}}")
            self.code.emit(opcodes.CHECK, is_fit, fault, [register, expected])

    def _fault(self, var: Var, message: str) -> int:
        return self.tables.fault(var.span or f"%{var.name_hint or 'value'}", message)

    def _read_sizes(
        self, stated: Type, known: Type | None, register: int
    ) -> list[tuple[str, Size, int]]:
        code, found = self.code, []
        if isinstance(stated, TupleType):
            for index, field in enumerate(stated.fields):
                known_field = None if known is None else known.parts()[index]
                if any(
                    size is not None and (known is None or size != was)
                    for size, was in size_pairs(field, known_field or field)
                ):
                    held = code.result(opcodes.GET_FIELD, register, index)
                    found += self._read_sizes(field, known_field, held)
                    if not _is_scalar(field):
                        code.emit(opcodes.KILL, [held])
        elif isinstance(stated, TensorType):
            was = known if isinstance(known, TensorType) else TensorType([None] * stated.rank)
            for axis, (size, before) in enumerate(zip(stated.shape, was.shape, strict=True)):
                if size is not None and size != before:
                    found.append(
                        (
                            f"the size of axis {axis}",
                            size,
                            code.result(opcodes.GET_DIM, register, axis),
                        )
                    )
            for index, value in enumerate(stated.values or ()):
                if was.values is None or value != was.values[index]:
                    # A scalar is copied, since its own register may be given a loop's next value.
                    read = (
                        (opcodes.GET_ELEMENT, register, index)
                        if stated.rank
                        else (opcodes.MOVE, register)
                    )
                    found.append((f"element {index}", value, code.result(*read)))
        return found


def _is_scalar(type_: Type) -> bool:
    return isinstance(type_, TensorType) and type_.rank == 0
