"""`create_executor`: TVM's short way from a program to a Python function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from relayvm.compat.builders import TupleWrapper
from relayvm.compiling import compile
from relayvm.errors import UnsupportedError
from relayvm.ir.expr import Constant, Expr, Function, GlobalVar, Let, Var
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import IRModule, with_params, without_unused
from relayvm.ir.values import Converter
from relayvm.target import Device, cpu
from relayvm.vm import ADT, NDArray, VirtualMachine

_EVALUATED = "(evaluated)"


class Executor:
    """What `create_executor` gives."""

    def __init__(self, mod: IRModule, start: Callable[[IRModule], Any]) -> None:
        self.mod, self._start = mod, start

    def evaluate(self, expr: Expr | None = None, binds: Mapping[Var, Any] | None = None) -> Any:
        """A Python function for `main`, a global or a `Function`. Anything else runs at once."""
        expr = GlobalVar("main") if expr is None else expr
        expr = expr.astuple() if isinstance(expr, TupleWrapper) else expr
        for variable, value in reversed(list((binds or {}).items())):
            expr = Let(
                variable, value if isinstance(value, Expr) else Constant(np.array(value)), expr
            )
        if isinstance(expr, GlobalVar):
            return self._entry(self.mod, expr.name_hint)
        function = expr if isinstance(expr, Function) else Function([], expr)
        name = _EVALUATED if "main" in self.mod else "main"
        entry = self._entry(self.mod.with_functions({**self.mod.definitions, name: function}), name)
        return entry if function is expr else entry()

    def _entry(self, module: IRModule, name: str) -> Callable[..., Any]:
        return partial(self._start(without_unused(module, [name])).invoke, name)


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: Device | None = None,
    target: str = "llvm",
    params: Mapping[str, Any] | None = None,
) -> Executor:
    """The kind "debug" interprets with NumPy. "vm", "graph" and "aot" all compile for the VM."""
    module = with_params(IRModule() if mod is None else mod, params)
    require_kind(kind)
    if kind != "debug":
        return Executor(module, lambda each: VirtualMachine(compile(each, target), device))
    if device not in (None, cpu()):
        raise UnsupportedError(f"the debug executor runs on {cpu()}, not on {device!r}")
    return Executor(module, partial(Interpreter, converter=LikeTheMachine))


def require_kind(kind: str) -> None:
    if kind not in ("vm", "graph", "aot", "debug"):
        raise UnsupportedError(f'the executors are "vm", "graph", "aot" and "debug", not "{kind}"')


class LikeTheMachine(Converter):
    def tensor(self, array: np.ndarray[Any, Any]) -> NDArray:
        return NDArray(array)

    def data(self, constructor: str, tag: int, fields: Sequence[Any]) -> Any:
        return ADT(constructor, fields, tag=tag)
