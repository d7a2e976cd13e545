"""TVM's ways to compile a module, which all lead to the one compiler."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from relayvm import compiling, dtypes
from relayvm.compat import executors
from relayvm.compat.tvm._arrays import wrapped
from relayvm.compat.tvm._libraries import Executable
from relayvm.compat.tvm._machines import GraphModule, VirtualMachine
from relayvm.compat.tvm._targets import device as device_for
from relayvm.compat.tvm._targets import one_target
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.target import parse_target
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir import traversal
from relayvm.ir.adt import Constructor, TypeData
from relayvm.ir.expr import Expr, Function
from relayvm.ir.infer import infer_types
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import IRModule, without_unused
from relayvm.ir.passes import run_passes
from relayvm.ir.types import TensorType, Type
from relayvm.target import Device

_Params = Mapping[str, Any] | None


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """Names that no parameter has are ignored: scripts often pass the same weights twice."""
    types = {param.name_hint: param.known_type for param in func.params}
    values = {name: _fitted(value, types[name]) for name, value in params.items() if name in types}
    return traversal.bind_params_by_name(func, values)


def _fitted(value: Any, declared: Type | None) -> Any:
    """TVM checks no dtype here, so an array takes the declared one if that changes no element."""
    array = np.asarray(value)
    if not isinstance(declared, TensorType) or array.dtype.name == declared.dtype:
        return value
    converted = array.astype(dtypes.to_numpy(declared.dtype))
    return converted if np.array_equal(converted, array, equal_nan=True) else value


def _bound(mod: IRModule | Expr, params: _Params) -> IRModule:
    module = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    if not params:
        return module
    main = bind_params_by_name(module["main"], params)
    return module.with_functions({**module.definitions, "main": main})


def compile(
    mod: IRModule | Expr, target: Any = None, target_host: Any = None, params: _Params = None
) -> Executable:
    return Executable(compiling.compile(_bound(mod, params), one_target(target, target_host)))


def Executor(name: str, options: Mapping[str, Any] | None = None) -> str:
    """Weights are always linked into the library, so "link-params" has nothing to decide."""
    if name != "graph" or set(options or ()) - {"link-params"}:
        raise UnsupportedError('a library is for the "graph" executor; leave out executor=')
    return name


def Runtime(name: str, options: Mapping[str, Any] | None = None) -> str:
    if name != "cpp" or options:
        raise UnsupportedError("there is one runtime, which C can call too; leave out runtime=")
    return name


def build(
    ir_mod: IRModule | Expr,
    target: Any = None,
    target_host: Any = None,
    executor: str = "graph",
    runtime: str = "cpp",
    *,
    params: _Params = None,
    mod_name: str = "default",
) -> Executable:
    """`main` and what it calls, for a `GraphModule`. Its shapes need not be fixed."""
    Executor(executor)
    Runtime(runtime)
    return compile(without_unused(_bound(ir_mod, params), ["main"]), target, target_host)


def optimize(
    mod: IRModule | Expr, target: Any = None, params: _Params = None
) -> tuple[IRModule, dict[str, Any]]:
    """The module after the compiler's passes. Its weights are constants, so none is left over."""
    passes = pipeline(parse_target(one_target(target)))
    return run_passes(infer_types(_bound(mod, params)), passes, opt_level=3), {}


class VMCompiler:
    def __init__(self) -> None:
        self._params: dict[str, Any] = {}
        self._executable: Executable | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._params |= params

    def get_params(self) -> dict[str, Any]:
        return dict(self._params)

    def optimize(
        self, mod: IRModule, target: Any = None, target_host: Any = None, params: _Params = None
    ) -> tuple[IRModule, dict[str, Any]]:
        self.set_params(params or {})
        return optimize(mod, one_target(target, target_host), self._params)[0], self.get_params()

    def lower(self, mod: IRModule, target: Any = None, target_host: Any = None) -> None:
        self._executable = compile(mod, target, target_host, self._params)

    def codegen(self) -> None:
        """`lower` has made the machine code too."""
        self.get_exec()

    def get_exec(self) -> Executable:
        if self._executable is None:
            raise InputError("nothing is compiled yet; call lower() first")
        return self._executable


# Executors


@dataclass
class ConstructorValue:
    """A value of a data type, as the "debug" executor takes and gives it."""

    tag: int
    fields: Sequence[Any]
    constructor: Constructor


class _AsTvm(executors.LikeTheMachine):
    def __init__(self, data_types: Mapping[str, TypeData], enter: Callable[..., Any]) -> None:
        super().__init__(data_types, enter)
        self._built_in.clear()
        self._constructors = {c.name_hint: c for d in data_types.values() for c in d.constructors}

    def tensor(self, array: np.ndarray[Any, Any]) -> Any:
        return wrapped(super().tensor(array))

    def data(self, constructor: str, tag: int, fields: Sequence[Any]) -> Any:
        return ConstructorValue(tag, fields, self._constructors[constructor])


class _Casting(VirtualMachine):
    """As the graph executor does, it casts each array to its input's dtype."""

    def set_input(self, func_name: str, /, *args: Any, **kwargs: Any) -> None:
        graph = GraphModule(self)
        for position, value in self._by_position(func_name, args, kwargs).items():
            graph.set_input(position, value)


def create_executor(
    kind: str = "debug",
    mod: IRModule | None = None,
    device: Device | None = None,
    target: Any = "llvm",
    params: _Params = None,
) -> executors.Executor:
    module, target = _bound(mod or IRModule(), params), one_target(target)
    executors.require_kind(kind)
    if kind == "debug":
        return executors.Executor(module, partial(Interpreter, converter=_AsTvm))

    def start(entered: IRModule) -> VirtualMachine:
        machine = VirtualMachine if kind == "vm" else _Casting
        return machine(compile(entered, target), device or device_for(target))

    return executors.Executor(module, start)
