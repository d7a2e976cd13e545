"""TVM's ways to write passes of one's own, and to run several in a row."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from relayvm.compat import passes
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.expr import Function
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.passes import Pass, PassContext, PassInfo, pass_names

_users_passes: WeakValueDictionary[str, Pass] = WeakValueDictionary()


class ModulePass(Pass):
    """What `module_pass` makes."""

    transform_module: Callable[[IRModule, PassContext], IRModule]

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        # Scripts often assign into the module that they are given.
        return self.transform_module(module.with_functions(module.definitions), context)


class FunctionPass(Pass):
    """What `function_pass` makes. Its result is typed."""

    transform_function: Callable[[Function, IRModule, PassContext], Function]

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        def change(function: Function) -> Function:
            if function.attrs.get("SkipOptimization"):
                return function
            return self.transform_function(function, module, context)

        return infer_types(module.map_functions(change))


class Sequential(Pass):
    """Runs those of `passes` that the context allows, each after its prerequisites."""

    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
    ) -> None:
        self.passes, self.info = (
            tuple(passes or ()),
            PassInfo(name, opt_level, pass_names(required)),
        )
        for step in self.passes:
            if not isinstance(step, Pass):
                raise InputError(f"{step!r} is not a pass; write FoldConstant(), not FoldConstant")

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if context.allows(step.info, module, context.opt_level):
                for name in step.info.required:
                    module = _pass_named(name)(module)
                module = step(module)
        return module


def module_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Any:
    """Makes a pass of `f(mod, ctx)`, or a class of passes of one with `transform_module`."""
    make = partial(_users_pass, ModulePass, "transform_module", opt_level, name, required)
    return make if pass_func is None else make(pass_func)


def function_pass(
    pass_func: Any = None,
    opt_level: int | None = None,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Any:
    """Like `module_pass`, for `f(func, mod, ctx)` or a class with `transform_function`."""
    make = partial(_users_pass, FunctionPass, "transform_function", opt_level, name, required)
    return make if pass_func is None else make(pass_func)


def _users_pass(
    kind: type[Pass],
    method: str,
    opt_level: int | None,
    name: str | None,
    required: Iterable[str] | None,
    source: Any,
) -> Any:
    if opt_level is None:
        raise InputError("a pass needs an opt_level, the lowest at which a Sequential runs it")
    info = PassInfo(name or source.__name__, opt_level, pass_names(required))
    if isinstance(source, type):
        if not hasattr(source, method):
            raise InputError(f"{source.__name__} needs a method named {method}")
        return type(source.__name__, (source, kind), {"info": info, "__doc__": source.__doc__})
    made = _users_passes[info.name] = kind()
    vars(made).update({"info": info, method: source})
    return made


def _pass_named(name: str) -> Pass:
    if found := _users_passes.get(name):
        return found
    make = vars(passes).get(name) if name[:1].isupper() else None
    if not (inspect.isfunction(make) and isinstance(found := make(), Pass)):
        raise UnsupportedError(f"a pass requires {name}, but there is no pass of that name")
    return found
