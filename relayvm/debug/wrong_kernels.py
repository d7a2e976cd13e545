"""Finding the kernel that disagrees with the interpreter on the interpreter's own inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from relayvm.compiler.plan.data import Launch
from relayvm.compiling import compile as compile_module
from relayvm.debug.cases import Case, Finding, search
from relayvm.debug.differences import Judge
from relayvm.debug.graph import Step, graph_of
from relayvm.debug.lowering import launches
from relayvm.debug.running import Inputs, outcome
from relayvm.ir.blocks import Binding, join_block
from relayvm.ir.equality import structural_equal, structural_hash
from relayvm.ir.expr import Call, Constant, Expr, Function, Var
from relayvm.ir.interpreter import Place
from relayvm.ir.module import IRModule
from relayvm.ir.relations import binds
from relayvm.ir.traversal import mentioned_symbols
from relayvm.ir.types import TensorType, type_symbols
from relayvm.sizes import Symbol
from relayvm.vm import VirtualMachine


class _Alone(NamedTuple):
    """A module that runs one kernel, on the operands and then the sizes."""

    module: IRModule
    operands: Sequence[Expr]
    sizes: Sequence[Symbol]


def wrong_kernel(
    last_stage: IRModule, function: str, inputs: Inputs, target: str, judge: Judge
) -> Finding | None:
    graph = graph_of(last_stage)
    planned = launches(graph, target)
    prepared: dict[Step, tuple[_Alone, VirtualMachine]] = {}
    compiled: dict[int, list[tuple[IRModule, VirtualMachine]]] = {}

    def machine_for(module: IRModule) -> VirtualMachine:
        """A model's layers repeat a few kernels, and each is compiled once."""
        similar = compiled.setdefault(structural_hash(module), [])
        for other, machine in similar:
            if structural_equal(module, other):
                return machine
        similar.append((module, VirtualMachine(compile_module(module, target, opt_level=0))))
        return similar[-1][1]

    def examine(step: Step, value: Any, place: Place) -> Finding | None:
        if step not in planned:
            return None
        if step not in prepared:
            alone = _alone(planned[step], place.sizes.keys())
            prepared[step] = alone, machine_for(alone.module)
        (module, operands, sizes), machine = prepared[step]
        arguments = [x.data if isinstance(x, Constant) else place.values[x] for x in operands]
        arguments += [np.array(place.sizes[symbol], np.int64) for symbol in sizes]
        difference = judge.difference(outcome(machine.invoke, "main", arguments), value)
        return Finding(step, difference, Case(module, arguments)) if difference else None

    return search(graph, function, inputs, examine)


def _alone(launch: Launch, in_scope: Collection[Symbol]) -> _Alone:
    params = [Var(param.name_hint, param.checked_type) for param in launch.group.params]
    call = Call(launch.group, params, span=launch.value.span)
    result = Var("result", launch.var.checked_type)
    own = type_symbols(result.checked_type) - type_symbols(call.checked_type)
    bound = own.union(*(binds(param.checked_type) for param in params))
    sizes = sorted((mentioned_symbols(call) & {*in_scope}) - bound, key=lambda s: s.order)
    params += [Var(f"size{n}", TensorType((), "int64", [s])) for n, s in enumerate(sizes)]
    main = Function(params, join_block([Binding(result, call)], result))
    return _Alone(IRModule({"main": main}), launch.value.args, sizes)
