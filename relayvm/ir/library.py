"""The standard library, which is Relay text."""

from __future__ import annotations

from functools import cache
from importlib import resources

from relayvm.errors import InputError
from relayvm.ir.equality import structural_equal
from relayvm.ir.expr import GlobalVar
from relayvm.ir.module import IRModule
from relayvm.ir.text.parser import parse

_BUILDS_ON = {"prelude.rly": None, "nat.rly": "prelude.rly"}


class Prelude:
    """Adds lists, options, trees and their functions to `mod`. Each function is an attribute."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        add_library(self.mod, "prelude.rly")

    def __getattr__(self, name: str) -> GlobalVar:
        if name not in _load("prelude.rly"):
            raise AttributeError(f"the prelude has no function named {name}")
        return self.mod.get_global_var(name)

    def __dir__(self) -> list[str]:
        return ["mod", *_load("prelude.rly").definitions]


def add_library(module: IRModule, file: str) -> None:
    if file not in _BUILDS_ON:
        raise InputError(f"the standard library has {' and '.join(_BUILDS_ON)}, but not {file}")
    library = _load(file)
    shared = IRModule(
        {name: module.definitions.get(name, f) for name, f in library.definitions.items()},
        {name: module.data_types.get(name, data) for name, data in library.data_types.items()},
    )
    ours = [*library.definitions.items(), *library.data_types.items()]
    theirs = [*shared.definitions.values(), *shared.data_types.values()]
    for (name, definition), existing in zip(ours, theirs, strict=True):
        if existing is not definition and not structural_equal(existing, definition):
            raise InputError(f"{file} defines {name}, which the module has too; rename yours")
    module.update(shared)


@cache
def _load(file: str) -> IRModule:
    base = IRModule()
    if earlier := _BUILDS_ON[file]:
        add_library(base, earlier)
    return parse(resources.files(__package__).joinpath(file).read_text(), file, base)
