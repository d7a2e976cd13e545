"""Makes TVM's modules from the tables of `_names.py`. A name is imported on its first use."""

from __future__ import annotations

import difflib
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from relayvm._lazy import ModuleHooks
from relayvm.compat.tvm._names import LEFT_OUT, NAMES, SAME
from relayvm.errors import UnsupportedError

_PREFIX = "relayvm.compat."

MODULES: dict[str, ModuleType] = {}  # By their names in TVM.


# These are also the errors that `hasattr` and a guarded import expect.
class UnsupportedName(UnsupportedError, AttributeError):
    pass


class UnsupportedImport(UnsupportedError, ImportError):
    pass


def make_tree() -> ModuleHooks:
    """Registers every module under `relayvm.compat.tvm`, and gives the hooks of that one."""
    MODULES["tvm"] = sys.modules[f"{_PREFIX}tvm"]
    for name in NAMES.keys() - {"tvm"}:
        MODULES[name] = module_from_spec(ModuleSpec(_PREFIX + name, None, is_package=True))
        find, listed = _hooks(name)
        vars(MODULES[name]).update(__getattr__=find, __dir__=listed)
    MODULES.update({name: MODULES[original] for name, original in SAME.items()})
    for name, module in MODULES.items():
        sys.modules[_PREFIX + name] = module
        parent, _, short = name.rpartition(".")
        if parent:
            setattr(MODULES[parent], short, module)
    sys.meta_path.insert(0, _Refuser())
    return _hooks("tvm")


def _hooks(module: str) -> ModuleHooks:
    # For each name, its home and its name there. A home with "*" offers all that it has.
    sources = {
        name: (home, own or name)
        for home, names in NAMES[module].items()
        for name, _, own in (entry.partition("=") for entry in names.split())
    }
    whole, _ = sources.pop("*", (None, None))

    def borrowed() -> list[str]:
        return _public(dir(_load(whole))) if whole else []

    def listed() -> list[str]:
        return sorted({*sources, *borrowed(), *_public(vars(MODULES[module]))})

    def find(name: str) -> Any:
        if name == "__all__":
            return listed()
        if name.startswith("__"):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        if name not in sources and name not in borrowed():
            raise UnsupportedName(refusal(f"{module}.{name}"))
        home, own = sources.get(name) or (str(whole), name)
        setattr(MODULES[module], name, found := getattr(_load(home), own))
        return found

    return find, listed


def _load(home: str) -> ModuleType:
    return import_module(home, __package__)


def _public(names: Any) -> list[str]:
    return [name for name in names if not name.startswith("_")]


def refusal(name: str) -> str:
    """The advice for the last part of `name` that has any, or else a likely spelling."""
    module, _, short = name.rpartition(".")
    for part in reversed(name.split(".")):
        for names, advice in LEFT_OUT.items():
            if part in names.split():
                return f"relayvm has no {name}. {advice}"
    close = difflib.get_close_matches(short, dir(MODULES.get(module)), n=1, cutoff=0.8)
    advice = f"Did you mean {close[0]}?" if close else "docs/porting.md says what it has of TVM."
    return f"relayvm has no {name}. {advice}"


class _Refuser:
    """Answers the import of a module that the tree lacks."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> None:
        name = fullname.removeprefix(_PREFIX)
        parent, _, short = name.rpartition(".")
        is_ours = parent in MODULES and sys.modules[fullname.rpartition(".")[0]] is MODULES[parent]
        if is_ours and not short.startswith("_"):
            raise UnsupportedImport(refusal(name))
