"""Types and sizes as Relay text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from relayvm.ir.text.names import RESERVED, RESERVED_FOR_SIZES, Names, spell
from relayvm.ir.types import (
    Dim,
    FuncType,
    GlobalTypeVar,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    without_values,
)
from relayvm.sizes import Atom, Compound, Symbol, sorted_terms

# Division is a function here, since `//` starts a comment.
_SPELLINGS = {"minimum": "min", "maximum": "max", "floor_divide": "floordiv"}


def format_type(type_: Type) -> str:
    """A type as messages show it, which is without the values of its elements."""
    return TypePrinter().type(without_values(type_))


def format_tuple(fields: Sequence[str]) -> str:
    return f"({fields[0]},)" if len(fields) == 1 else f"({', '.join(fields)})"


class TypePrinter:
    """Prints the types of one definition, and names its symbols and type variables apart."""

    def __init__(self) -> None:
        self._symbols, self._type_vars = Names("n"), Names("T")

    def type(self, type_: Type) -> str:
        match type_:
            case TensorType(shape=(), values=None):
                return type_.dtype
            case TensorType():
                values = "" if type_.values is None else f", [{self._sizes(type_.values)}]"
                return f"Tensor[({self._sizes(type_.shape)}), {type_.dtype}{values}]"
            case TupleType():
                return format_tuple([self.type(field) for field in type_.fields])
            case FuncType():
                head = f"fn {self.brackets(type_.type_params)}({self.types(type_.arg_types)})"
                return f"{head} -> {self.type(type_.ret_type)}"
            case RefType():
                return f"ref({self.type(type_.value)})"
            case TypeCall():
                return f"{spell(type_.func.name_hint, RESERVED)}[{self.types(type_.args)}]"
            case GlobalTypeVar():
                return self.type(type_())
            case TypeVar():
                return spell(self._type_vars.get(type_, type_.name_hint), RESERVED)
        return "_"

    def types(self, types: Iterable[Type]) -> str:
        return ", ".join(map(self.type, types))

    def brackets(self, types: Sequence[Type]) -> str:
        """Type parameters or arguments, if there are any."""
        return f"[{self.types(types)}]" if types else ""

    def size(self, size: Dim, *, among_strings: bool = False) -> str:
        """Where a string could also stand, a name in quotes is written `size("name")`."""
        if size is None:
            return "?"
        if isinstance(size, int):
            return str(int(size))
        text = ""
        for monomial, coefficient in sorted_terms(size):
            factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            factors += [self._atom(atom, among_strings) for atom in monomial]
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + " * ".join(factors)
        return text

    def _sizes(self, sizes: Iterable[Dim]) -> str:
        return ", ".join(map(self.size, sizes))

    def _atom(self, atom: Atom, among_strings: bool) -> str:
        if isinstance(atom, Compound):
            args = ", ".join(self.size(arg, among_strings=among_strings) for arg in atom.args)
            return f"{_SPELLINGS.get(atom.operation, atom.operation)}({args})"
        assert isinstance(atom, Symbol)
        if not atom.is_named:
            return ("~" if atom.signed else "$") + spell(self._symbols.get(atom, atom.name))
        name = spell(atom.name, RESERVED_FOR_SIZES)
        return f"size({name})" if among_strings and name != atom.name else name
