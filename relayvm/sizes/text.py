"""Sizes as text, in Python's notation."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.sizes.polynomial import Atom, Compound, Size, Symbol, sorted_terms

_SPELLINGS = {"minimum": "min", "maximum": "max"}


def format_size(size: Size, name: Callable[[Symbol], str] = lambda symbol: symbol.name) -> str:
    def atom_text(atom: Atom) -> str:
        match atom:
            case Symbol():
                return name(atom)
            case Compound(operation="floor_divide", args=(a, b)):
                return f"({operand(a)} // {operand(b)})"
            case Compound(operation=operation, args=args):
                listed = ", ".join(format_size(arg, name) for arg in args)
                return f"{_SPELLINGS.get(operation, operation)}({listed})"
        return repr(atom)

    def operand(size: Size) -> str:
        text = format_size(size, name)
        return text if isinstance(size, int | Atom) else f"({text})"

    text = ""
    for monomial, coefficient in sorted_terms(size):
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
        text += sign + " * ".join(factors + [atom_text(atom) for atom in monomial])
    return text or "0"
