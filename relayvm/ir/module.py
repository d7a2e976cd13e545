"""A module: named functions and the data types that they use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from relayvm.ir.adt import TypeData
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Expr, Function, GlobalVar
from relayvm.ir.traversal import free_vars
from relayvm.ir.types import GlobalTypeVar


def _name(key: str | GlobalVar | GlobalTypeVar) -> str:
    return key if isinstance(key, str) else key.name_hint


class IRModule:
    """Passes leave a module as it is, and return a new one."""

    def __init__(
        self,
        functions: Mapping[Any, Function] | None = None,
        type_definitions: Mapping[Any, TypeData] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.definitions = {_name(key): value for key, value in (functions or {}).items()}
        self.data_types = {_name(key): value for key, value in (type_definitions or {}).items()}
        self.attrs = Attrs(attrs)

    @classmethod
    def from_expr(
        cls,
        expr: Expr,
        functions: Mapping[Any, Function] | None = None,
        type_defs: Mapping[Any, TypeData] | None = None,
    ) -> IRModule:
        """A module whose `main` is `expr`, or else a function of its free variables."""
        main = expr if isinstance(expr, Function) else Function(free_vars(expr), expr)
        return cls({**(functions or {}), "main": main}, type_defs)

    def __getitem__(self, key: str | GlobalVar) -> Function:
        return self.definitions[_name(key)]

    def with_functions(self, functions: Mapping[str, Function]) -> IRModule:
        return IRModule(functions, self.data_types, self.attrs)

    def map_functions(self, change: Callable[[Function], Function]) -> IRModule:
        return self.with_functions({name: change(f) for name, f in self.definitions.items()})

    def astext(self, show_meta_data: bool = True) -> str:
        """Relay text that `relayvm.parse` reads back, with the weights unless told otherwise."""
        from relayvm.ir.text.printer import format_module

        return format_module(self, header=True, metadata=show_meta_data)

    def __repr__(self) -> str:
        from relayvm.ir.text.printer import format_module

        return format_module(self, header=False, metadata=False)
