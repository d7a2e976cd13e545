"""Loops, built as tail-recursive functions."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder, Deferred, as_condition, can_join
from relayvm.ir.blocks import with_symbols
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Tuple, Var
from relayvm.ir.relations import join
from relayvm.ir.types import FuncType, TensorType, TupleType, Type, scalar_type, without_values
from relayvm.ops.creation import from_sizes, zeros
from relayvm.ops.elementwise import logical_and
from relayvm.ops.shape import expand_dims, reshape
from relayvm.ops.vm.sequences import append
from relayvm.sizes import Size, Symbol

TRUE = Constant(np.array(True))


class Iteration(NamedTuple):
    """What one iteration through a loop's body gives."""

    state: Sequence[Expr]
    rows: Sequence[Expr] = ()  # Each is stacked on those of earlier iterations.
    proceed: Expr = TRUE


Body: TypeAlias = Callable[[Size, Sequence[Expr]], Iteration]
Results: TypeAlias = tuple[list[Expr], list[Expr]]


@dataclass
class _Site:
    """What earlier attempts at an outer loop's body found out about one loop, and those in it.

    Without this, each level of nesting would double the attempts.
    """

    carried: Sequence[Type] = ()
    inner: defaultdict[int, _Site] = field(default_factory=lambda: defaultdict(_Site))


class _Open(NamedTuple):
    counter: Size
    sites: Iterator[_Site]  # For the loops that this attempt at its body will meet.


_OPEN: ContextVar[tuple[_Open, ...]] = ContextVar("open loops", default=())


def open_counters() -> tuple[Size, ...]:
    """The counters of the loops whose bodies are being built, outermost first."""
    return tuple(each.counter for each in _OPEN.get())


def _counting(body: Body, site: _Site) -> Body:
    def counted(count: Size, state: Sequence[Expr]) -> Iteration:
        sites = (site.inner[number] for number in itertools.count())
        outer = _OPEN.set((*_OPEN.get(), _Open(count, sites)))
        try:
            return body(count, state)
        finally:
            _OPEN.reset(outer)

    return counted


def loop(
    block: Builder, trip_count: Size | None, state: Sequence[Expr], body: Body, proceed: Expr = TRUE
) -> Results:
    """Run `body(counter, state)` while `proceed` holds, at most `trip_count` times.

    Returns the last state and the stacked rows. `body` adds its steps to `block`. It is called
    again, with wider types, whenever the state that it gives does not fit the state that it got.
    """
    site = next(_OPEN.get()[-1].sites) if _OPEN.get() else _Site()
    proceed, body = block.emit(proceed), _counting(body, site)
    if trip_count == 1 and _is_true(proceed):
        only = body(0, [block.hold(value) for value in state])
        return [block.hold(value) for value in only.state], _as_stacks(block, only.rows)

    start = Iteration(_settled(block, state, body), (), proceed)
    if results := _repeat(block, 0, trip_count, start, body, site):
        return results

    # Exporters start some values from a placeholder of another rank, so peel the first iteration.
    message = (
        "the loop must run at least once, since its first iteration changes the rank of its state"
    )
    runs = logical_and(as_condition(1 if trip_count is None else trip_count > 0), proceed)
    first = body(0, [block.checked(value, runs, message) for value in start.state])
    if results := _repeat(block, 1, trip_count, first, body, site):
        return results
    raise UnsupportedError("a loop's state must keep its rank and dtype between iterations")


def _settled(block: Builder, state: Sequence[Expr], body: Body) -> list[Expr]:
    """The first state as atoms. An empty container takes its type from what the body puts in."""
    if any(isinstance(value, Deferred) and value.is_open for value in state):
        with block.nested():
            after = body(Symbol("i"), [block.hold(value) for value in state]).state
        state = [block.fitted(old, new.checked_type) for old, new in zip(state, after, strict=True)]
    return [block.emit(value) for value in state]


def _repeat(
    block: Builder, done: int, trip_count: Size | None, start: Iteration, body: Body, site: _Site
) -> Results | None:
    """The iterations after the `done` that gave `start`, unless the state changes rank or dtype."""
    state = [block.emit(value) for value in start.state]
    proceed = block.emit(start.proceed)
    carried = [without_values(value.checked_type) for value in state]
    if len(site.carried) == len(carried) and all(map(can_join, carried, site.carried)):
        carried = list(map(_as_open_as, carried, site.carried))
    while True:
        function = _Function(block, carried)
        with block.nested([function.counter, *function.state]):
            iteration = body(function.count, function.state)
            updated = list(map(block.fitted, iteration.state, carried))
            given = [without_values(value.checked_type) for value in updated]
            if not all(map(can_join, carried, given)):
                return None
            widened = list(map(join, carried, given))
            if widened == carried:
                function.end_iteration(
                    iteration._replace(state=updated), can_stop=not _is_true(proceed)
                )
                break
        carried = site.carried = widened

    function.define(trip_count)
    stacks = _as_stacks(block, start.rows) if done else function.empty_stacks()
    results = block.fields(function.call(done, proceed, state, stacks))
    last, stacks = results[: len(state)], results[len(state) :]
    if trip_count is not None and not function.flags:
        length = sizes.maximum(trip_count, done)
        stacks = [block.emit(reshape(s, (length, *s.shape[1:]), allowzero=True)) for s in stacks]
    return last, stacks


def _as_open_as(type_: Type, model: Type) -> Type:
    if isinstance(type_, TensorType) and isinstance(model, TensorType):
        pairs = zip(type_.shape, model.shape, strict=True)
        return TensorType([None if known is None else size for size, known in pairs], type_.dtype)
    parts = list(map(_as_open_as, type_.parts(), model.parts()))
    return type_.with_parts(parts) if parts else type_


class _Function:
    """`fn (counter, proceed, state..., stacks...)`, where `proceed` is left out if always true."""

    def __init__(self, block: Builder, carried: Sequence[Type]) -> None:
        self._block, self._span, self._outside = block, block.span, set(block.symbols)
        self._carried = carried
        self.count = Symbol("i")
        self.counter = Var("i", TensorType((), "int64", [self.count]))
        self.state = [Var("state", with_symbols(type_)) for type_ in carried]

    def end_iteration(self, iteration: Iteration, *, can_stop: bool) -> None:
        """End the body's block with the call that starts the next iteration."""
        block, block.span = self._block, self._span
        rows, again = [block.emit(row) for row in iteration.rows], block.emit(iteration.proceed)
        self.flags = [Var("proceed", scalar_type("bool"))] * (can_stop or not _is_true(again))
        self._stacked = [self._stack_type(row) for row in rows]
        self._stacks = [
            Var("stack", with_symbols(TensorType((self.count, *type_.shape[1:]), type_.dtype)))
            for type_ in self._stacked
        ]
        self._params = [self.counter, *self.flags, *self.state, *self._stacks]
        self._result = TupleType([*self._carried, *self._stacked])
        self._self = Var("loop", FuncType([p.checked_type for p in self._params], self._result))
        block.declare(self._stacks)
        grown = [append(stack, row) for stack, row in zip(self._stacks, rows, strict=True)]
        self._iteration = block.finish(self.call(self.count + 1, again, iteration.state, grown))

    def _stack_type(self, row: Expr) -> TensorType:
        """Sizes known before the loop are kept. If it never runs, they may be negative."""
        known = [
            sizes.maximum(d, 0) if sizes.symbols(d) <= self._outside else None for d in row.shape
        ]
        return TensorType((None, *known), row.dtype)

    def define(self, trip_count: Size | None) -> None:
        block = self._block
        with block.nested(self._params):
            has_more = as_condition(1 if trip_count is None else self.count < trip_count)
            tests = self.flags if trip_count is None and self.flags else [has_more, *self.flags]
            test = block.emit(logical_and(*tests) if len(tests) > 1 else tests[0])
            with block.nested():
                leave = block.finish(Tuple([*self.state, *self._stacks]))
            body = block.finish(If(test, self._iteration, leave, self._span))
        block.bind(self._self, Function(self._params, body, self._result, span=self._span))

    def empty_stacks(self) -> list[Expr]:
        return [zeros([0 if d is None else d for d in t.shape], t.dtype) for t in self._stacked]

    def call(
        self, count: Size, proceed: Expr, state: Sequence[Expr], stacks: Sequence[Expr]
    ) -> Expr:
        args = [from_sizes([count]), *[proceed] * len(self.flags), *state, *stacks]
        return Call(self._self, args, span=self._span)


def _is_true(condition: Expr) -> bool:
    return isinstance(condition, Constant) and bool(condition.data)


def _as_stacks(block: Builder, rows: Sequence[Expr]) -> list[Expr]:
    return [block.emit(expand_dims(row, 0)) for row in rows]
