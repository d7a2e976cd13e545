"""Any operator that is written as a nest, statement by statement. This is exact, but slow.

Variables and flattened buffers are the state that each Loop carries and each If gives.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from relayvm.export.definitions import Grid, recording
from relayvm.export.graph import Graph, Value
from relayvm.export.scope import Scope
from relayvm.kernel.nest import Assign, Block, Define, Filled, For, If, Statement, Store, While
from relayvm.kernel.scalar import Buffer, Scalar, Variable, extent_of, lane_of
from relayvm.sizes import Atom, Size

_Place: TypeAlias = Buffer | Variable


def from_nest(
    scope: Scope, results: Sequence[Filled], inputs: Mapping[Buffer, Value], failure: str
) -> list[Value]:
    nest = results[0].builder.finish()
    run = _Run(scope.graph, dict(scope.known), dict(inputs.items()))
    for buffer in (*nest.outputs, *nest.scratch):
        run.state[buffer] = scope.expand(scope.constant(0, buffer.dtype), [buffer.size])
    for result in results:
        if result.base is not None:
            run.state[result.buffer] = scope.op(
                "Reshape", inputs[result.base], scope.constant([-1])
            )
    passed = Variable("passed", "bool", is_mutable=True)
    run.state[passed] = scope.constant(True, "bool")
    run.block((For(nest.task, 0, extent_of(nest.task), recording(nest.body, passed)),))

    def read(result: Filled) -> Value:
        whole = scope.op(
            "Reshape", run.state[result.buffer], scope.vector(result.shape), allowzero=1
        )
        if result.rows is None:
            return whole
        return scope.op("Slice", whole, scope.constant([0]), run.state[result.rows])

    values = [read(result) for result in results]
    for value in values:
        scope.graph.require(run.state[passed], failure, value)
    return values


@dataclass
class _Run:
    graph: Graph
    known: dict[Atom, Value]
    state: dict[_Place, Value]
    mask: Value | None = None  # The lanes that act, inside an `If` that selects some.

    def _grid(self) -> Grid:
        """An evaluator for the state as it is now."""
        buffers = {place: x for place, x in self.state.items() if isinstance(place, Buffer)}
        grid = Grid(self.graph, self.known, buffers)
        grid.values |= {place: x for place, x in self.state.items() if isinstance(place, Scalar)}
        return grid

    def _nested(self) -> _Run:
        return _Run(Graph(self.graph), dict(self.known), dict(self.state), self.mask)

    def block(self, block: Block) -> None:
        for statement in block:
            grid = self._grid()
            match statement:
                case Assign(variable=variable, value=value):
                    self._assign(grid, variable, grid.value(value))
                case Define(index=index, value=size):
                    self.known[index] = grid.size(size)
                case Store():
                    self._store(grid, statement)
                case If() if lane_of(statement.condition) is not None:
                    self._mask(grid, statement)
                case If():
                    self._branch(grid, statement)
                case For() | While():
                    self._loop(grid, statement)

    def _assign(self, grid: Grid, variable: Variable, value: Value) -> None:
        if self.mask and variable.lane is not None and variable in self.state:
            value = grid.select(self.mask, value, self.state[variable])
        self.state[variable] = grid.expand(value, _shape_of(variable))

    def _store(self, grid: Grid, store: Store) -> None:
        lane = lane_of(store.offset)
        update = [grid.size(store.offset), grid.value(store.value)]
        update = [grid.expand(x, [1 if lane is None else lane.width]) for x in update]
        if self.mask and lane is not None:
            update = [grid.op("Compress", x, self.mask, axis=0) for x in update]
        self.state[store.buffer] = grid.op("ScatterElements", self.state[store.buffer], *update)

    def _mask(self, grid: Grid, statement: If) -> None:
        outer, chosen = self.mask, grid.value(statement.condition)
        for lanes, arm in [(chosen, statement.then), (grid.op("Not", chosen), statement.otherwise)]:
            self.mask = grid.op("And", outer, lanes) if outer else lanes
            self.block(arm)
        self.mask = outer

    def _changed_by(self, statement: Statement) -> list[_Place]:
        return [place for place in dict.fromkeys(_written(statement)) if place in self.state]

    def _declared(self, places: Sequence[_Place]) -> list[Value]:
        """The state at `places`, with the ranks that a subgraph states."""
        return [replace(self.state[place], shape=_shape_of(place)) for place in places]

    def _branch(self, grid: Grid, statement: If) -> None:
        places, arms = self._changed_by(statement), {}
        for name, block in [("then_branch", statement.then), ("else_branch", statement.otherwise)]:
            arm = self._nested()
            arm.block(block)
            arm.graph.outputs, arms[name] = arm._declared(places), arm.graph
        self.graph.add("If", [grid.value(statement.condition)], self._renew(places), **arms)

    def _loop(self, grid: Grid, statement: For | While) -> None:
        places, body = self._changed_by(statement), self._nested()
        counter, proceed = Value("int64"), Value("bool")
        body._renew(places)
        body.graph.inputs = [counter, proceed, *body._declared(places)]
        inputs: list[Value | None]
        if isinstance(statement, For):
            inputs = [grid.size(statement.stop - statement.start), grid.constant(True, "bool")]
            body.known[statement.index] = body.graph.op("Add", counter, grid.size(statement.start))
            body.block(statement.body)
        else:
            inputs = [None, grid.value(statement.condition)]
            body.block(statement.body)
            proceed = body._grid().value(statement.condition)
        body.graph.outputs = [proceed, *body._declared(places)]
        inputs += [self.state[place] for place in places]
        self.graph.add("Loop", inputs, self._renew(places), body=body.graph)

    def _renew(self, places: Sequence[_Place]) -> list[Value]:
        self.state |= {place: Value(place.dtype) for place in places}
        return [self.state[place] for place in places]


def _shape_of(place: _Place) -> tuple[Size, ...]:
    if isinstance(place, Buffer):
        return (place.size,)
    return () if place.lane is None else (place.lane.width,)


def _written(statement: Statement) -> Iterator[_Place]:
    match statement:
        case Assign(variable=place) | Store(buffer=place):
            yield place
        case For(body=block) | While(body=block):
            yield from (place for inner in block for place in _written(inner))
        case If(then=then, otherwise=otherwise):
            yield from (place for inner in (*then, *otherwise) for place in _written(inner))
