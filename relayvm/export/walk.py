"""The walk over a program. It runs on a trampoline, and inlines every call that is not a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.export import loops
from relayvm.export.definitions import from_definition
from relayvm.export.frame import Activation, Frame
from relayvm.export.graph import Value, require_dtype
from relayvm.export.items import Closure, Failure, Item, branch, construct, fit, leaves
from relayvm.export.nests import from_nest
from relayvm.export.program import Program, split_tail
from relayvm.export.rules import RULES
from relayvm.export.rules.shape import RESHAPES
from relayvm.export.scope import Scope
from relayvm.ir.adt import Clause, Constructor, Match
from relayvm.ir.blocks import Binding, flatten
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    If,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.op import Op
from relayvm.ir.trampoline import Steps
from relayvm.ir.types import TensorType, TupleType, Type
from relayvm.kernel.nest import Filled
from relayvm.ops.core.operator import Composite, Primitive
from relayvm.ops.core.shapes import Elementwise
from relayvm.ops.vm.checks import asker_of, requirements_of


class Walk:
    """Each generator here gives an `Item`, or a `Failure`."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def block(self, frame: Frame, block: Expr) -> Steps:
        bindings, last = split_tail(block)
        failure = yield self.steps(frame, bindings)
        return failure or (yield self._control(frame, last))

    def steps(self, frame: Frame, bindings: Sequence[Binding]) -> Steps:
        frame = frame.not_in_tail()
        for variable, value in bindings:
            frame.graph.source = str(value.span.source_name if value.span else "")
            if isinstance(value, Call) and isinstance(value.op, Op):
                item = self._operator(frame, value, variable)
            elif isinstance(value, Function):
                item = self._closure(frame, value, f"%{variable.name_hint}")
            else:
                item = yield self._control(frame, value)
            if isinstance(item, Failure):
                return item
            frame.bind([(variable, item)])
        return None

    def item(self, frame: Frame, expr: Expr) -> Item:
        """The value of what needs no node."""
        match expr:
            case Var() | GlobalVar():
                return self.program.resolve(expr, frame.items)
            case Constant():
                return frame.graph.constant(expr.data, expr.dtype)
            case Constructor():
                return expr
            case Function():
                return self._closure(frame, expr, "a function")
            case Tuple():
                return tuple(self.item(frame, field) for field in expr.fields)
            case TupleGetItem():
                whole = self.item(frame, expr.tuple_value)
                assert isinstance(whole, tuple)
                return whole[expr.index]
        raise _located("ONNX has no references; pass the value along instead", expr)

    def tensor(self, frame: Frame, expr: Expr) -> Value:
        value = self.item(frame, expr)
        assert isinstance(value, Value)
        return value

    def _closure(self, frame: Frame, function: Function, name: str) -> Item:
        return Closure(name, function, frame.items, dict(frame.scope.known))

    def _operator(self, frame: Frame, call: Call, variable: Var) -> Item:
        assert isinstance(call.op, Op)
        operands = [self.tensor(frame, atom) for atom in flatten(call.args)]
        try:
            results = export_call(frame.scope, call, operands, variable.checked_type)
        except UnsupportedError as error:
            raise _located(f"cannot export {call.op.name}: {error}", call) from None
        return tuple(results) if isinstance(variable.checked_type, TupleType) else results[0]

    def _control(self, frame: Frame, expr: Expr) -> Steps:
        match expr:
            case Fatal():
                return Failure(expr.message)
            case If():
                then, otherwise = frame.nested(), frame.nested()
                a = yield self.block(then, expr.true_branch)
                b = yield self.block(otherwise, expr.false_branch)
                condition = self.tensor(frame, expr.cond)
                return branch(frame.graph, condition, (then.graph, a), (otherwise.graph, b))
            case Match():
                return (yield self._match(frame, self.item(frame, expr.data), expr.clauses))
            case Call():
                args = tuple(self.item(frame, arg) for arg in expr.args)
                return (yield self.call(frame, self.item(frame, expr.op), args, expr))
        return frame.give(self.item(frame, expr))

    def _match(self, frame: Frame, item: Item, clauses: Sequence[Clause]) -> Steps:
        if not clauses:
            return Failure("no clause of this match fits the value")
        if (found := fit(frame.graph, clauses[0].lhs, item)) is None:
            return (yield self._match(frame, item, clauses[1:]))
        then = frame.nested() if found.conditions else frame
        then.bind(found.variables)
        a = yield self.block(then, clauses[0].rhs)
        if not found.conditions:
            return a
        otherwise = frame.nested()
        b = yield self._match(otherwise, item, clauses[1:])
        condition = reduce(partial(frame.graph.op, "And"), found.conditions)
        return branch(frame.graph, condition, (then.graph, a), (otherwise.graph, b))

    def call(self, frame: Frame, callee: Item, args: tuple[Item, ...], site: Expr) -> Steps:
        if isinstance(callee, Constructor):
            types = self.program.module.data_types
            return frame.give(construct(frame.graph, types, callee, args))
        assert isinstance(callee, Closure)
        functions = tuple(x for x in leaves(args) if isinstance(x, Closure | Constructor))
        activation = Activation(callee, functions)
        for number, loop in enumerate(frame.loops):
            if loop.activation.closure is callee:
                return frame.repeat(number, args)
        if activation in frame.calls:
            raise _located(
                f"{callee.name} calls itself and then does more, but ONNX has only loops; "
                "carry the partial result in a parameter, so that the call comes last",
                site,
            )
        active = [call.closure for call in frame.calls]
        if self.program.can_call(callee.function, callee, callee, avoiding=active):
            return (yield loops.export_loop(self, frame, activation, args))
        return (yield self.block(frame.enter(activation, args), callee.function.body))


def _located(message: str, expr: Expr) -> UnsupportedError:
    return UnsupportedError(f"{message}\n  at {expr.span}" if expr.span else message)


def export_call(scope: Scope, call: Call, operands: Sequence[Value], result: Type) -> list[Value]:
    """An operator's call as nodes: by a rule if ONNX has the operator, or else by its definition.

    `operands` has the call's tuples opened, and so has the answer.
    """
    if not isinstance(call.op, Primitive | Composite):
        raise UnsupportedError("only relayvm's VM can compute it; make its result an input")
    atoms = flatten(call.args)
    typed = {atom: replace(x, shape=atom.shape) for atom, x in zip(atoms, operands, strict=True)}
    types = [part for part in result.parts() or [result] if isinstance(part, TensorType)]
    for dtype in [*(x.dtype for x in operands), *(type_.dtype for type_ in types)]:
        require_dtype(dtype)
    # Runtimes and the checker refuse many nodes that are sure to give nothing.
    is_empty = all(0 in t.shape and sizes.symbols(*t.sizes) <= scope.known.keys() for t in types)
    if is_empty or call.op.name in RESHAPES:
        _check_sizes(scope, call)
    if is_empty:
        empty = [scope.expand(scope.constant(0, t.dtype), t.sizes) for t in types]
        return [replace(value, shape=t.sizes) for value, t in zip(empty, types, strict=True)]

    found = None
    if rule := RULES.get(call.op.name):
        args = [
            [typed[x] for x in a.fields] if isinstance(a, Tuple) else typed[a] for a in call.args
        ]
        found = rule(scope, result, *args, **call.attrs)
    if found is None:
        found = _from_kernel(scope, call, [typed[atom] for atom in atoms])

    values = [found] if isinstance(found, Value) else found
    return [
        replace(scope.cast(value, type_.dtype), shape=type_.sizes)
        for value, type_ in zip(values, types, strict=True)
    ]


def _check_sizes(scope: Scope, call: Call) -> None:
    for needed in requirements_of(call):
        if sizes.symbols(needed.condition) <= scope.known.keys():
            holds = scope.cast(scope.size(needed.condition), "bool")
            scope.graph.require(holds, f"{asker_of(call)} {needed.message.replace('{}', '?')}")


def _from_kernel(scope: Scope, call: Call, operands: Sequence[Value]) -> list[Value]:
    assert isinstance(call.op, Primitive)
    trace = call.op.trace([arg.checked_type for arg in call.args], call.attrs)
    inputs = dict(zip(trace.inputs, operands, strict=True))
    # ONNX's own operators check that sizes broadcast, but an index that we compute is clamped.
    if not isinstance(trace.results[0], Elementwise):
        _check_sizes(scope, call)
    failure = f"{call.op.name} was given a bad index or value"
    filled = [result for result in trace.results if isinstance(result, Filled)]
    if filled:
        return from_nest(scope, filled, inputs, failure)
    return [from_definition(scope, result, inputs, failure) for result in trace.results]
