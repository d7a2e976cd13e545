"""A small program with inputs that show a fault, and the search of a run for one."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from relayvm._files import replace_files
from relayvm.debug.archives import npz_bytes
from relayvm.debug.cutting import Piece
from relayvm.debug.graph import Graph, Step
from relayvm.debug.running import Inputs, outcome
from relayvm.errors import InputError, UnsupportedError
from relayvm.ir.expr import Call, Constant, Function, Let, Tuple, Var
from relayvm.ir.halves import rounded
from relayvm.ir.interpreter import Interpreter, Place
from relayvm.ir.module import IRModule
from relayvm.ir.trampoline import Steps, drive, gather
from relayvm.ir.types import TupleType, Type, TypeCall, substitute_types
from relayvm.ir.values import Data


class Case(NamedTuple):
    """`arguments` are the interpreter's own values for the parameters of `main`."""

    module: IRModule
    arguments: Sequence[Any]

    @staticmethod
    def at(piece: Piece, place: Place) -> Case:
        """A piece, with the inputs that it had at some place in a run."""
        return Case(
            piece.module,
            [
                rounded(place.values[s.var], s.var.checked_type)
                if isinstance(s, Step)
                else np.array(place.sizes[s], np.int64)
                for s in piece.sources
            ],
        )

    def on_tensors(self) -> Case:
        """This case with its other inputs in the program, since a .npz file holds only tensors."""
        main = self.module["main"]
        body, params, tensors = main.body, [], []
        for param, value in zip(main.params, self.arguments, strict=True):
            if isinstance(value, np.ndarray):
                params.append(param)
                tensors.append(value)
            else:
                body = Let(param, drive(self._literal(value, param.checked_type)), body)
        main = Function(params, body, main.ret_type, main.type_params, main.attrs, main.span)
        return Case(self.module.with_functions({**self.module.definitions, "main": main}), tensors)

    def save(self, path: str | os.PathLike[str]) -> tuple[Path, Path]:
        program = Path(path)
        if program.suffix != ".rly":
            raise InputError(f"the program is Relay text, so {program} must end in .rly")
        module, tensors = self.on_tensors()
        names = [param.name_hint for param in module["main"].params]
        inputs, arrays = program.with_suffix(".npz"), npz_bytes(zip(names, tensors, strict=True))
        replace_files({program: module.astext().encode(), inputs: arrays})
        return program, inputs

    def _literal(self, value: Any, type_: Type) -> Steps:
        if isinstance(value, np.ndarray):
            return Constant(value)
        if isinstance(value, tuple) and isinstance(type_, TupleType):
            return Tuple((yield gather(list(map(self._literal, value, type_.fields)))))
        if not (isinstance(value, Data) and isinstance(type_, TypeCall)):
            raise UnsupportedError(f"an input of type {type_} cannot be written to a file")
        data = self.module[type_.func]
        constructor = data.constructors[value.tag]
        chosen = dict(zip(data.type_vars, type_.args, strict=True))
        types = [substitute_types(field, chosen) for field in constructor.inputs]
        fields = yield gather(list(map(self._literal, value, types)))
        return Call(constructor, fields, type_args=type_.args)


class Finding(NamedTuple):
    step: Step
    difference: str
    case: Case


class _Found(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def search(
    graph: Graph,
    function: str,
    inputs: Inputs,
    examine: Callable[[Step, Any, Place], Finding | None],
) -> Finding | None:
    """Interpret `function`, and stop at the first value in which `examine` finds a fault."""

    def watch(var: Var, value: Any, place: Place) -> None:
        step = graph.of.get(var)
        if step and step.value and (finding := examine(step, value, place)):
            raise _Found(finding)

    try:
        outcome(Interpreter(graph.module, watch=watch, keep_values=True).invoke, function, inputs)
    except _Found as found:
        return found.finding
    return None
