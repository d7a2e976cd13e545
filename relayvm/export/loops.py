"""Tail-recursive functions as Loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from relayvm.export.frame import Activation, Frame, OpenLoop
from relayvm.export.graph import Graph, Value
from relayvm.export.items import (
    Closure,
    Failure,
    Item,
    branch,
    leaves,
    renewed,
    spread,
    tensors,
    union,
)
from relayvm.export.program import Program, split_tail
from relayvm.export.rules.shape import extended
from relayvm.ir.blocks import Binding, flatten
from relayvm.ir.expr import Call, Expr, Function, If, Var
from relayvm.ir.trampoline import Steps
from relayvm.ir.traversal import free_vars
from relayvm.ops.shape import concatenate
from relayvm.ops.vm.sequences import append

if TYPE_CHECKING:
    from relayvm.export.walk import Walk


def export_loop(walk: Walk, frame: Frame, activation: Activation, args: tuple[Item, ...]) -> Steps:
    form = _as_while(walk.program, frame, activation.closure)
    if form is None or None in leaves(args):
        return _any_loop(walk, frame, activation, args)
    return _WhileLoop(walk, activation, form).export(frame, args)


def _any_loop(walk: Walk, frame: Frame, activation: Activation, args: tuple[Item, ...]) -> Steps:
    """A Loop with one call in each iteration. It carries the result, blank until the last."""
    structure: Item = args
    while True:
        state, body = renewed(structure), frame.nested()
        assert isinstance(state, tuple)
        body = replace(body, loops=(*frame.loops, OpenLoop(activation, state)))
        outcome = yield walk.block(body.enter(activation, state), activation.closure.function.body)
        if isinstance(outcome, Failure):
            return outcome
        again, updated, result = outcome
        # The body may use a constructor that the arguments did not, whose fields are then carried.
        structure = union(state, updated)
        if structure == state:
            break
    if result is None:
        return Failure(f"{activation.closure.name} never returns")

    graph, carried = frame.graph, (state, renewed(result))
    body.graph.inputs = [Value("int64"), Value("bool"), *tensors(carried)]
    body.graph.outputs = [again, *spread(graph, (updated, result), carried)]
    inputs = [None, graph.constant(True, "bool"), *spread(graph, (args, None), carried)]
    final = renewed(result)
    graph.add("Loop", inputs, tensors((renewed(state), final)), body=body.graph)
    return final


@dataclass(frozen=True)
class _While:
    """A function that tests a condition, and then either calls itself or leaves for good."""

    condition: Expr
    repeats_if: bool
    iteration: Sequence[Binding]
    call: Call
    leave: Expr


def _as_while(program: Program, frame: Frame, closure: Closure) -> _While | None:
    test, last = split_tail(closure.function.body)
    if not isinstance(last, If) or any(isinstance(step.value, Function) for step in test):
        return None
    arms, active = (
        {True: last.true_branch, False: last.false_branch},
        [c.closure for c in frame.calls],
    )
    for repeats_if, arm in arms.items():
        iteration, call = split_tail(arm)
        if (
            isinstance(call, Call)
            and program.resolve(call.op, closure.items) is closure
            and not program.can_call(arms[not repeats_if], closure, closure, active)
            # The test runs as the iteration before ends, so what it shares would be done twice.
            and {step.var for step in test}.isdisjoint(free_vars(arm))
        ):
            return _While(last.cond, repeats_if, iteration, call, arms[not repeats_if])
    return None


class _WhileLoop:
    """The Loop that people expect: it carries the parameters alone, and has scan outputs."""

    def __init__(self, walk: Walk, activation: Activation, form: _While) -> None:
        self._walk, self._activation, self._form = walk, activation, form

    def export(self, frame: Frame, args: tuple[Item, ...]) -> Steps:
        last = yield from self._repeat(frame, args)
        end = yield from self._tested(frame, last)
        return end if isinstance(end, Failure) else (yield self._walk.block(end, self._form.leave))

    def _tested(self, frame: Frame, args: Sequence[Item]) -> Steps:
        """A frame in which the function has got as far as its branch."""
        body = self._activation.closure.function.body
        return self._walk.until_tail(frame.enter(self._activation, args), body)

    def _proceeds(self, tested: Frame) -> Value:
        condition = self._walk.tensor(tested, self._form.condition)
        return condition if self._form.repeats_if else tested.graph.op("Not", condition)

    def _repeat(self, frame: Frame, args: tuple[Item, ...]) -> Steps:
        """The arguments of the last call."""
        body, state = frame.nested(), [renewed(arg) for arg in args]
        start, iteration = (
            (yield from self._tested(frame, args)),
            (yield from self._tested(body, state)),
        )
        if isinstance(start, Failure):
            return args
        after = yield self._walk.steps(iteration, self._form.iteration)
        if after is None:
            updated, _ = self._walk.arguments(iteration, self._form.call)
            after = yield from self._tested(body, updated)
        if isinstance(after, Failure):
            frame.graph.require(frame.graph.op("Not", self._proceeds(start)), after.message)
            return args

        runs, again = self._proceeds(start), self._proceeds(after)
        rows = self._scanned(iteration, state, updated, again)
        kept = [position for position in range(len(args)) if position not in rows]

        def carried(items: Sequence[Item]) -> list[Value]:
            return [x for at in kept for x in spread(frame.graph, items[at], state[at])]

        last = [renewed(arg) for arg in args]
        body.graph.inputs = [Value("int64"), Value("bool"), *carried(state)]
        body.graph.outputs = [again, *carried(updated), *rows.values()]
        outputs = [*carried(last), *tensors(tuple(last[at] for at in rows))]
        frame.graph.add("Loop", [None, runs, *carried(args)], outputs, body=body.graph)
        return [
            _stacked(frame, runs, *tensors((args[at], item))) if at in rows else item
            for at, item in enumerate(last)
        ]

    def _scanned(
        self, iteration: Frame, state: Sequence[Item], updated: Sequence[Item], again: Value
    ) -> dict[int, Value]:
        """The row that an iteration adds, for each parameter that is a stack and is never read."""
        definitions, rows = dict[Expr, Expr](self._form.iteration), {}
        params = self._activation.closure.function.params
        for position, (param, arg) in enumerate(zip(params, self._form.call.args, strict=True)):
            if row := self._row(iteration, param, definitions.get(arg)):
                rows[position] = row
        others = tuple(item for position, item in enumerate(updated) if position not in rows)
        _, read = iteration.graph.live_nodes([again, *tensors(others), *rows.values()])
        return {position: row for position, row in rows.items() if state[position] not in read}

    def _row(self, iteration: Frame, stack: Var, grown: Expr | None) -> Value | None:
        if not isinstance(grown, Call) or grown.op not in (append, concatenate):
            return None
        first, *added = flatten(grown.args)
        if first is not stack or len(added) != 1:
            return None
        row = self._walk.tensor(iteration, added[0])
        if grown.op is append:
            return row
        if grown.attrs["axis"] % stack.rank != 0 or added[0].shape[0] != 1:
            return None
        return replace(
            iteration.graph.op("Squeeze", row, iteration.graph.constant([0])), shape=row.shape[1:]
        )


def _stacked(frame: Frame, runs: Value, first: Value, rows: Value) -> Item | Failure:
    """After no iterations, a scan output has no sizes to go by, but the first stack has."""
    then = frame.nested()
    whole = replace(extended(then.scope, first, rows), shape=rows.shape)
    return branch(frame.graph, runs, (then.graph, whole), (Graph(frame.graph), first))
