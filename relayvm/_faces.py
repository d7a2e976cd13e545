"""The public modules hand names on lazily, so that running a saved file loads no compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def hand_on(
    face: str,
    homes: Mapping[str, str] | None = None,
    *,
    modules: Iterable[str] = (),
    operators: str | None = None,
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the module named `face`.

    It offers the names that `homes` lists for each of relayvm's modules, the `modules` themselves,
    and the operators whose names start with the prefix `operators`.
    """
    home_of = {name: home for home, names in (homes or {}).items() for name in names.split()}
    modules = tuple(modules)

    def builders() -> dict[str, Any]:
        return {} if operators is None else _module("ops.builders").builders_under(operators)

    def find(name: str) -> Any:
        # Before the operators, as `from relayvm import dtypes` asks here first.
        if name in modules or _has_submodule(face, name):
            return _module(name)
        if name in home_of:
            found = getattr(_module(home_of[name]), name)
        elif name == "__all__":
            return names()
        elif name.startswith("_") or (found := builders().get(name)) is None:
            raise AttributeError(f"module {face!r} has no attribute {name!r}")
        setattr(sys.modules[face], name, found)
        return found

    def names() -> list[str]:
        return sorted({*home_of, *modules, *builders()})

    return find, names


def _module(name: str) -> Any:
    return import_module(f"relayvm.{name}")


def _has_submodule(face: str, name: str) -> bool:
    return face == "relayvm" and name.isidentifier() and find_spec(f"{face}.{name}") is not None
