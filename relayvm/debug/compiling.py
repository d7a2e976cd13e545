"""The executable of a module, compiled once for all the tools."""

from __future__ import annotations

from relayvm.compiling import compile as compile_module
from relayvm.debug.memo import remembered
from relayvm.debug.stages import settings
from relayvm.ir.expr import Expr
from relayvm.ir.module import IRModule
from relayvm.vm import Executable


def compiled(mod: IRModule | Expr, target: str, opt_level: int) -> Executable:
    key = compiled, *settings(target, opt_level)
    return remembered(mod, key, lambda module: compile_module(module, target, opt_level=opt_level))
