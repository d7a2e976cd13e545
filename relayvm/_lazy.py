"""Imports that wait until they are needed, and what to say if their package is missing.

A module's stub lists its lazy re-exports once, for type checkers and for Python alike.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from relayvm.errors import UnsupportedError

ModuleHooks: TypeAlias = tuple[Callable[[str], Any], Callable[[], list[str]]]

# What an install for serving leaves out.
COMPILER_PACKAGES = ("llvmlite", "onnx", "prompt_toolkit", "rich")


def load(name: str) -> ModuleType:
    """Imports one of our modules, which may need more than running a file does."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {absence(error)}", name=error.name) from error


def absence(error: ModuleNotFoundError) -> str:
    """The package that is missing, and what to do if it is the compiler's."""
    package = str(error.name).partition(".")[0]
    if package not in COMPILER_PACKAGES:
        return f"{error.name}, which is not installed"
    return (
        f"{package}, which is not installed, so this relayvm can only run compiled files; "
        "to get the compiler, install relayvm again without --no-deps"
    )


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """A context for optional imports, which names the extra to install if one is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name in COMPILER_PACKAGES:
            raise UnsupportedError(f"this model needs {absence(error)}") from error
        raise UnsupportedError(
            f'this model needs {error.name}: install relayvm with its extra "{extra}"'
        ) from error


def from_stub(module_name: str) -> ModuleHooks:
    """A `__getattr__` and `__dir__` that import each name of the module's stub on first use."""
    module = sys.modules[module_name]
    stub = ast.parse(Path(f"{module.__file__}i").read_bytes())
    imports = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    homes = {alias.name: str(line.module) for line in imports for alias in line.names}
    star_home = homes.pop("*", None)

    def names() -> list[str]:
        return sorted({*homes, *(dir(load(star_home)) if star_home else ())})

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        # Modules come before operators, because `from relayvm import dtypes` asks here first.
        if module_name == "relayvm" and _is_public_module(name):
            return load(f"relayvm.{name}")
        home = homes.get(name, star_home)
        if home is None or name.startswith("_") or (name not in homes and name not in names()):
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        setattr(module, name, getattr(load(home), name))
        return getattr(module, name)

    return find, names


def _is_public_module(name: str) -> bool:
    return name.isidentifier() and name[0] != "_" and find_spec(f"relayvm.{name}") is not None
