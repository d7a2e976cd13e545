"""The public modules hand names on lazily, so that running a saved file loads no compiler."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def hand_on(
    face: str,
    homes: Mapping[str, str] | None = None,
    *,
    modules: str = "",
    operators: str | None = None,
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of the module named `face`.

    It offers the names that `homes` lists for each of relayvm's modules, the `modules` themselves,
    and the operators whose names start with the prefix `operators`. A list is words with spaces
    between them, in which `new=old` offers `old` under another name.
    """
    sources = {
        name: (home, original)
        for home, listed in (homes or {}).items()
        for name, original in _names(listed).items()
    }
    submodules = _names(modules)

    def builders() -> dict[str, Any]:
        return {} if operators is None else _module("ops.builders").builders_under(operators)

    def find(name: str) -> Any:
        # Packages come before operators, because `from relayvm import dtypes` asks here first.
        if name in submodules or (face == "relayvm" and _is_module(name)):
            return _module(submodules.get(name, name))
        if name in sources:
            home, original = sources[name]
            found = getattr(_module(home), original)
        elif name == "__all__":
            return names()
        elif name.startswith("_") or (found := builders().get(name)) is None:
            raise AttributeError(f"module {face!r} has no attribute {name!r}")
        setattr(sys.modules[face], name, found)
        return found

    def names() -> list[str]:
        return sorted({*sources, *submodules, *builders()})

    return find, names


def _names(listed: str) -> dict[str, str]:
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in listed.split()}


def _module(name: str) -> Any:
    return import_module(f"relayvm.{name}")


def _is_module(name: str) -> bool:
    return name.isidentifier() and name[0] != "_" and find_spec(f"relayvm.{name}") is not None
