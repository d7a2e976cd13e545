"""Reading variables: where they are declared, and which one a name means."""

from __future__ import annotations

import re
from itertools import islice

from relayvm.ir.expr import Var
from relayvm.ir.text.names import spell
from relayvm.ir.text.scanner import Scanner
from relayvm.ir.text.type_parser import TypeParser

_NAME_BREAK = re.compile(r"[-.:/]")
_MAX_BREAKS = 100  # Places at which one token is tried as a shorter name.


class Variables:
    """The variables in scope, by spelling, which keeps `%"t.0"` apart from field 0 of `%t`."""

    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self._scanner, self._types = scanner, types
        self.visible: dict[str, Var | None] = {}
        self._shadowed: list[tuple[str, Var | None]] = []  # What to restore as scopes end.

    def enter(self) -> int:
        """Begin a scope. The result is for `leave`."""
        return len(self._shadowed)

    def leave(self, outside: int) -> None:
        while len(self._shadowed) > outside:
            spelling, var = self._shadowed.pop()
            self.visible[spelling] = var

    def declare(self, spelling: str, var: Var) -> Var:
        self._shadowed.append((spelling, self.visible.get(spelling)))
        self.visible[spelling] = var
        return var

    def name(self) -> tuple[str, str]:
        """Read `%name`, and give its spelling and the name itself."""
        scanner = self._scanner
        if scanner.kind != "local":
            raise scanner.unexpected('a variable, such as %x or %"any name"')
        is_quoted = scanner.text.endswith('"')
        name = scanner.unquoted("%")
        return spell(name) if is_quoted else name, name

    def binder(self, siblings: set[str]) -> Var:
        """Read and declare `%name: type`. The name joins `siblings`, and must be new to them."""
        scanner, start = self._scanner, self._scanner.start
        spelling, name = self.name()
        if spelling in siblings:
            raise scanner.error(f"%{spelling} is bound twice here", start)
        siblings.add(spelling)
        if scanner.text == "{":  # TVM's virtual device.
            scanner.skip_brackets()
        return self.declare(spelling, Var(name, self._types.annotation(), scanner.span(start)))

    def use(self) -> Var:
        """Read the longest name in scope, since `%t.0` and `%n-1` may be more than a name."""
        scanner, start = self._scanner, self._scanner.start
        text = scanner.text[1:]
        if text.startswith('"'):
            text, _ = self.name()
            if var := self.visible.get(text):
                return var
        elif var := self.visible.get(text):
            scanner.advance()
            return var
        else:
            for found in reversed(list(islice(_NAME_BREAK.finditer(text), _MAX_BREAKS))):
                if var := self.visible.get(text[: found.start()]):
                    scanner.jump(start + 1 + found.start())
                    return var
        raise scanner.error(f"%{text} is not defined here", start)
