"""Reading patterns, and the names of constructors."""

from __future__ import annotations

from relayvm.ir.adt import (
    Constructor,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
)
from relayvm.ir.text.building import build
from relayvm.ir.text.names import quote
from relayvm.ir.text.scanner import Scanner
from relayvm.ir.text.variables import Variables


class PatternParser:
    def __init__(self, scanner: Scanner, variables: Variables) -> None:
        self._scanner, self._variables = scanner, variables
        self.constructors: dict[str, Constructor] = {}  # By spelling.

    def pattern(self, siblings: set[str]) -> Pattern:
        """Read a pattern and declare its variables. `siblings` holds the earlier ones."""
        scanner, start = self._scanner, self._scanner.start
        if scanner.accept("_"):
            return PatternWildcard()
        if scanner.kind == "local":
            return PatternVar(self._variables.binder(siblings))
        if scanner.kind not in ("word", "string") and scanner.text != "(":
            raise scanner.unexpected("a pattern")
        constructor = None if scanner.text == "(" else self.constructor()
        scanner.descend()
        items = scanner.items("(", ")") if scanner.text == "(" else ()
        fields = [self.pattern(siblings) for _ in items]
        scanner.ascend()
        if constructor is None:
            return PatternTuple(fields)
        return build(scanner, start, PatternConstructor, constructor, fields)

    def constructor(self) -> Constructor:
        start = self._scanner.start
        spelling, _ = self.constructor_name()
        if spelling not in self.constructors:
            message = f"there is no constructor named {spelling}; its type must be defined above"
            raise self._scanner.error(message, start)
        return self.constructors[spelling]

    def constructor_name(self) -> tuple[str, str]:
        """Read a constructor's spelling and name. One in quotes hides no operator."""
        is_quoted = self._scanner.kind == "string"
        name = self._scanner.name("a constructor")
        return quote(name) if is_quoted else name, name
