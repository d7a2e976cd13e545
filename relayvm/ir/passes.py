"""Passes: pure functions from module to module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from relayvm.ir.module import IRModule


@dataclass(frozen=True)
class PassInfo:
    name: str
    opt_level: int
    required: tuple[str, ...] = ()


class Pass:
    info: PassInfo

    def __call__(self, module: IRModule) -> IRModule:
        raise NotImplementedError


class _ModulePass(Pass):
    def __init__(self, info: PassInfo, change: Callable[[IRModule], IRModule]) -> None:
        self.info, self._change = info, change

    def __call__(self, module: IRModule) -> IRModule:
        return self._change(module)


def compiler_pass(name: str, *, opt_level: int) -> Callable[[Callable[[IRModule], IRModule]], Pass]:
    """Makes a function a pass, which pipelines run at `opt_level` and above."""
    return lambda change: _ModulePass(PassInfo(name, opt_level), change)


def run_passes(module: IRModule, passes: Sequence[Pass], opt_level: int) -> IRModule:
    for step in passes:
        if step.info.opt_level <= opt_level:
            module = step(module)
    return module
