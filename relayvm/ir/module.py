"""A module: named functions and the data types that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, overload

from relayvm._floats import default_floats
from relayvm.errors import InputError, TypeCheckError
from relayvm.ir.adt import Constructor, TypeData
from relayvm.ir.attrs import Attrs
from relayvm.ir.display import Displayed
from relayvm.ir.expr import Constant, Expr, Function, GlobalVar
from relayvm.ir.text.metadata import format_metadata
from relayvm.ir.text.printer import HEADER, format_definitions
from relayvm.ir.traversal import bind_params_by_name, free_vars, post_order
from relayvm.ir.types import GlobalTypeVar

_Key: TypeAlias = str | GlobalVar | GlobalTypeVar


def _name(key: _Key) -> str:
    if not isinstance(key, _Key):
        raise InputError(f"a module's keys are names, not values of type {type(key).__name__}")
    return key if isinstance(key, str) else key.name_hint


class IRModule(Displayed):
    """Global functions and data types, by name. A pass returns a new module, and edits none."""

    def __init__(
        self,
        functions: Mapping[Any, Function] | None = None,
        type_definitions: Mapping[Any, TypeData] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.definitions = {_name(key): value for key, value in (functions or {}).items()}
        self.data_types = {_name(key): value for key, value in (type_definitions or {}).items()}
        self.attrs = Attrs(attrs)
        self._references = {k.name_hint: k for k in functions or () if isinstance(k, GlobalVar)}
        for name, function in self.definitions.items():
            _require_kind(name, function, Function)
        for name, data in self.data_types.items():
            _require_kind(name, data, TypeData)

    @classmethod
    def from_expr(
        cls,
        expr: Expr,
        functions: Mapping[Any, Function] | None = None,
        type_defs: Mapping[Any, TypeData] | None = None,
    ) -> IRModule:
        """A module whose `main` is `expr`, or else a function of its free variables."""
        _require_kind("main", expr, Expr)
        main = expr if isinstance(expr, Function) else Function(free_vars(expr), expr)
        return cls({**(functions or {}), "main": main}, type_defs)

    @overload
    def __getitem__(self, key: str | GlobalVar) -> Function: ...
    @overload
    def __getitem__(self, key: GlobalTypeVar) -> TypeData: ...
    def __getitem__(self, key: _Key) -> Function | TypeData:
        table = self.data_types if isinstance(key, GlobalTypeVar) else self.definitions
        if _name(key) not in table:
            kind = "type" if isinstance(key, GlobalTypeVar) else "function"
            known = ", ".join(table) or "none"
            raise InputError(f"the module has no {kind} named {_name(key)}; it has {known}")
        return table[_name(key)]

    def __setitem__(self, key: _Key, value: Expr | TypeData) -> None:
        """An expression that is not a function becomes the body of one with no parameters."""
        name = _name(key)
        if isinstance(value, Expr) and not isinstance(value, Function):
            value = self[value] if isinstance(value, GlobalVar) else Function([], value)
        _require_kind(name, value, TypeData if isinstance(key, GlobalTypeVar) else Function)
        if isinstance(value, TypeData):
            self.data_types[name] = value
            return
        if free := free_vars(value):
            listed = ", ".join(f"%{variable.name_hint}" for variable in free)
            raise TypeCheckError(f"@{name} has the free variables {listed}; make them parameters")
        self.definitions[name] = value
        if isinstance(key, GlobalVar):
            self._references[name] = key

    def __delitem__(self, key: _Key) -> None:
        is_type = isinstance(self[key], TypeData)
        del (self.data_types if is_type else self.definitions)[_name(key)]

    def __contains__(self, key: _Key) -> bool:
        table = self.data_types if isinstance(key, GlobalTypeVar) else self.definitions
        return _name(key) in table

    @property
    def functions(self) -> dict[GlobalVar, Function]:
        return {self.get_global_var(name): f for name, f in self.definitions.items()}

    @property
    def type_definitions(self) -> dict[GlobalTypeVar, TypeData]:
        return {GlobalTypeVar(name): data for name, data in self.data_types.items()}

    def get_global_var(self, name: str) -> GlobalVar:
        self[name]  # Fails if there is none.
        return self._references.setdefault(name, GlobalVar(name))

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        return self[GlobalTypeVar(name)].header

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return list(self.type_definitions)

    def get_type(self, name: str) -> tuple[Any, ...]:
        """The name of a data type, followed by its constructors."""
        data = self[GlobalTypeVar(name)]
        return (data.header, *data.constructors)

    def get_constructor(self, tag: int | str) -> Constructor:
        """The constructor of that name, or with that tag if only one data type has it."""
        every = [c for data in self.data_types.values() for c in data.constructors]
        found = [c for c in every if tag in (c.tag, c.name_hint)]
        if len(found) != 1:
            names = ", ".join(c.name_hint for c in found or every) or "none"
            raise InputError(f"{tag!r} does not single out a constructor; name one of: {names}")
        return found[0]

    def update(self, other: IRModule | Mapping[Any, Function]) -> None:
        """Take on the definitions of `other`, in place of any of the same names."""
        other = other if isinstance(other, IRModule) else IRModule(other)
        self.definitions.update(other.definitions)
        self.data_types.update(other.data_types)

    def update_func(self, var: str | GlobalVar, func: Function) -> None:
        self[var] = func

    def import_from_std(self, file: str) -> None:
        """Add a file of the standard library: "prelude.rly" or "nat.rly"."""
        from relayvm.ir.library import add_library

        add_library(self, file)

    def with_attr(self, key: str, value: Any) -> IRModule:
        module = self.with_functions(self.definitions)
        module.attrs = Attrs({**self.attrs, key: value})
        return module

    def with_functions(self, functions: Mapping[str, Function]) -> IRModule:
        module = IRModule(functions, self.data_types, self.attrs)
        module._references = dict(self._references)
        return module

    def map_functions(self, change: Callable[[Function], Function]) -> IRModule:
        return self.with_functions({name: change(f) for name, f in self.definitions.items()})

    def same_as(self, other: object) -> bool:
        return self is other

    def astext(self, show_meta_data: bool = True) -> str:
        """Relay text that `relayvm.parse` reads back, with the weights unless told otherwise."""
        return format_module(self, header=True, metadata=show_meta_data)

    def __str__(self) -> str:
        return format_module(self, header=False, metadata=False)


@default_floats()
def format_module(
    module: IRModule,
    *,
    header: bool = True,
    metadata: bool = True,
    constants: dict[Constant, int] | None = None,
) -> str:
    """The module as Relay text. Without `metadata`, it lacks the data of all but scalar constants.

    Texts that share `constants`, which is filled in, give each constant the same number.
    """
    constants = {} if constants is None else constants
    items = [HEADER] if header else []
    items += format_definitions(module.definitions, module.data_types, module.attrs, constants)
    if constants and metadata:
        items.append(format_metadata(list(constants)))
    return "\n\n".join(items) + "\n"


def reached_from(module: IRModule, roots: Iterable[Expr]) -> set[str]:
    """The globals that `roots` use, directly or through each other."""
    found: set[str] = set()
    pending = list(roots)
    while pending:
        for node in post_order(pending.pop()):
            if isinstance(node, GlobalVar) and node.name_hint not in found:
                found.add(node.name_hint)
                pending.append(module[node])
    return found


def without_unused(module: IRModule, entries: Iterable[str]) -> IRModule:
    used = reached_from(module, map(GlobalVar, entries))
    return module.with_functions({n: f for n, f in module.definitions.items() if n in used})


def _require_kind(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be of class {kind.__name__}, not {type(value).__name__}")


def with_params(mod: IRModule | Expr, params: Mapping[str, Any] | None) -> IRModule:
    """The module, with constants for the parameters of `main` that `params` names."""
    module = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    if not params:
        return module
    main = bind_params_by_name(module["main"], params)
    return module.with_functions({**module.definitions, "main": main})
