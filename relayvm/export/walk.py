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
from relayvm.export.promises import check_call, check_stated
from relayvm.export.rules import RULES
from relayvm.export.rules.shape import UNCHECKED
from relayvm.export.scope import Scope
from relayvm.ir.adt import Clause, Constructor, Match
from relayvm.ir.blocks import Binding, flatten, split_block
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
from relayvm.ir.matching import variable_types
from relayvm.ir.op import Op
from relayvm.ir.trampoline import Steps
from relayvm.ir.types import TensorType, TupleType, Type, without_sizes
from relayvm.kernel.nest import Filled
from relayvm.ops.core.operator import Composite, Primitive
from relayvm.ops.core.shapes import Elementwise
from relayvm.ops.vm.checks import asker_of, requirements_of


class Walk:
    """Each generator here gives an `Item`, or a `Failure`."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def block(self, frame: Frame, block: Expr) -> Steps:
        at_tail = yield from self.until_tail(frame, block)
        if isinstance(at_tail, Failure):
            return at_tail
        return (yield self._control(at_tail, split_tail(block)[1]))

    def until_tail(self, frame: Frame, block: Expr) -> Steps:
        """The frame after a block's steps, which has the promises of the `let`s in its tail."""
        bindings, _ = split_tail(block)
        failure = yield self.steps(frame, bindings)
        for variable, value in split_block(block)[0][len(bindings) :]:
            frame = frame.promising(_name(variable), variable.checked_type, value.checked_type)
        return failure or frame

    def steps(self, frame: Frame, bindings: Sequence[Binding]) -> Steps:
        frame = frame.not_in_tail()
        for variable, value in bindings:
            frame.graph.source = str(value.span.source_name if value.span else "")
            if isinstance(value, Call) and isinstance(value.op, Op):
                item = self._operator(frame, value, variable)
            elif isinstance(value, Function):
                item = self._closure(frame, value, _name(variable))
            else:
                item = yield self._control(frame, value)
            if isinstance(item, Failure):
                return item
            frame.bind([(variable, item)])
            check_stated(
                frame.scope, _name(variable), variable.checked_type, value.checked_type, item
            )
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

    def arguments(self, frame: Frame, call: Call) -> tuple[tuple[Item, ...], Type]:
        """A call's arguments, checked, and the type that its callee states for the result."""
        args = tuple(self.item(frame, arg) for arg in call.args)
        types = [arg.checked_type for arg in call.args]
        return args, check_call(frame.scope, self.item(frame, call.op), args, types)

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
                return (yield self._match(frame, expr.data, expr.clauses))
            case Call():
                args, result = self.arguments(frame, expr)
                frame = frame.promising("the result of a call", expr.checked_type, result)
                return (yield self.call(frame, self.item(frame, expr.op), args, expr))
        return frame.give(self.item(frame, expr))

    def _match(self, frame: Frame, data: Expr, clauses: Sequence[Clause]) -> Steps:
        if not clauses:
            return Failure("no clause of this match fits the value")
        if (found := fit(frame.graph, clauses[0].lhs, self.item(frame, data))) is None:
            return (yield self._match(frame, data, clauses[1:]))
        then = frame.nested() if found.conditions else frame
        then.bind(found.variables)
        for var, type_ in variable_types(clauses[0].lhs, data.checked_type):
            check_stated(then.scope, _name(var), var.checked_type, type_, then.items[var])
        a = yield self.block(then, clauses[0].rhs)
        if not found.conditions:
            return a
        otherwise = frame.nested()
        b = yield self._match(otherwise, data, clauses[1:])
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
        entered = frame.enter(activation, args)
        if not self.program.can_call(callee.function, callee, callee, avoiding=active):
            return (yield self.block(entered, callee.function.body))
        # An iteration's promises end with it, so the first one's is checked in full at the exit.
        first = entered.promises[-1]
        promises = (*frame.promises, first._replace(proven=without_sizes(first.stated)))
        return (yield loops.export_loop(self, replace(frame, promises=promises), activation, args))


def _name(variable: Var) -> str:
    return f"%{variable.name_hint}"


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
    if is_empty or call.op.name in UNCHECKED:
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
