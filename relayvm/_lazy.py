"""Lazy re-exports. A module's stub lists them once, for type checkers and for Python alike."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

ModuleHooks: TypeAlias = tuple[Callable[[str], Any], Callable[[], list[str]]]


def from_stub(module_name: str) -> ModuleHooks:
    """A `__getattr__` and `__dir__` that import each name of the module's stub on first use."""
    module = sys.modules[module_name]
    stub = ast.parse(Path(f"{module.__file__}i").read_bytes())
    imports = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    homes = {alias.name: str(line.module) for line in imports for alias in line.names}
    star_home = homes.pop("*", None)

    def names() -> list[str]:
        return sorted({*homes, *(dir(import_module(star_home)) if star_home else ())})

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        # Modules come before operators, because `from relayvm import dtypes` asks here first.
        if module_name == "relayvm" and _is_public_module(name):
            return import_module(f"relayvm.{name}")
        home = homes.get(name, star_home)
        if home is None or name.startswith("_") or (name not in homes and name not in names()):
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        setattr(module, name, getattr(import_module(home), name))
        return getattr(module, name)

    return find, names


def _is_public_module(name: str) -> bool:
    return name.isidentifier() and name[0] != "_" and find_spec(f"relayvm.{name}") is not None
