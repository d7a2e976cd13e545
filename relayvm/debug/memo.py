"""Remembering what is slow to work out about a module, until the module changes or dies."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from relayvm.errors import InputError
from relayvm.ir.expr import Expr
from relayvm.ir.module import IRModule

_Found = TypeVar("_Found")

_known: WeakKeyDictionary[IRModule, tuple[object, dict[Hashable, Any]]] = WeakKeyDictionary()


def as_module(mod: IRModule | Expr) -> IRModule:
    if not isinstance(mod, IRModule | Expr):
        raise InputError(f"expected an IRModule, not {type(mod).__name__}; see import_model")
    return mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)


def remembered(mod: IRModule | Expr, key: Hashable, work: Callable[[IRModule], _Found]) -> _Found:
    module = as_module(mod)
    contents = dict(module.definitions), dict(module.data_types)
    if module not in _known or _known[module][0] != contents:
        _known[module] = contents, {}
    _, results = _known[module]
    if key not in results:
        # A copy, since a result that held the module itself would keep it alive for ever.
        results[key] = work(module.with_functions(module.definitions))
    return cast(_Found, results[key])
