"""Running on the reference interpreter, and keeping the value of every node."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from relayvm._text import counted, one_line, some
from relayvm.debug.finding import operation_text
from relayvm.debug.graph import Block, Graph, Step, graph_of
from relayvm.debug.running import Inputs, call
from relayvm.debug.summaries import Extent, summary, tensors_in, type_text
from relayvm.debug.text import Listing, Report, Table
from relayvm.errors import ExecutionError, InputError
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Var
from relayvm.ir.halves import rounded
from relayvm.ir.interpreter import Activation, Interpreter, Place
from relayvm.ir.module import IRModule
from relayvm.ir.values import Converter

_RECORD_BYTES = 500  # About what a record and its array cost, besides the elements.
_MAX_LOOPS_SHOWN = 3


class Record(Report):
    """The value that a node had on one `visit`. Visits and iterations count from 0."""

    def __init__(self, trace: Trace, step: Step, visit: int, value: Any, call: Activation) -> None:
        self._trace, self._step, self._value, self._call = trace, step, value, call
        self._operands: Sequence[tuple[str, Any]] = ()
        self.name, self.visit = step.name, visit

    @property
    def value(self) -> Any:
        return self._trace._converter.to_python(self._value, self._step.var.checked_type)

    @property
    def trips(self) -> tuple[int, ...]:
        """The iteration of each loop that was running, from the outermost in."""
        return tuple(call.iteration for call in self._loops())[::-1]

    @property
    def trip(self) -> int | None:
        """The iteration of the innermost loop, if there is one."""
        return next((call.iteration for call in self._loops()), None)

    def _loops(self) -> Iterator[Activation]:
        call: Activation | None = self._call
        while call:
            if call.iteration or self._trace._is_loop(call.function):
                yield call
            call = call.caller

    def _when(self) -> str:
        bodies, loops = self._trace._graph.bodies, self._loops()
        shown = zip(range(_MAX_LOOPS_SHOWN), loops, strict=False)
        parts = [f"trip {c.iteration:,} of {one_line(bodies[c.function].label)}" for _, c in shown]
        return " in ".join(parts) + (" in ..." if next(loops, None) else "")

    def _table(self) -> Table:
        when = self._when()
        visit = f", visit {self.visit:,}" if self.visit != (self.trip or 0) else ""
        heading = f'"{one_line(self.name)}" ({one_line(operation_text(self._step))}){visit}'
        rows = [("  value", summary(self._value))]
        rows += [(f"  from {name}", summary(value)) for name, value in self._operands]
        return Table(rows, heading=f"{heading}{when and ', in '}{when}")


@dataclass
class _Tally:
    visits: int = 0
    extent: Extent = field(default_factory=Extent)
    kept: list[Record] = field(default_factory=list)
    last: Record | None = None


class _Stop(Exception):
    pass


class Trace(Report):
    """What `trace` saw. `trace[name]` is the last value of a node.

    A run ends in one of three ways: with a `result`, `stopped` at a record, or with an `error`.
    """

    def __init__(self, graph: Graph, converter: Converter) -> None:
        self.result: Any = None
        self.stopped: Record | None = None
        self.error: ExecutionError | None = None
        self._graph, self._converter = graph, converter
        self._tallies: dict[Step, _Tally] = {}
        self._is_full = False
        self._is_loop = cache(lambda function: _calls_itself_last(graph.bodies[function]))

    def __getitem__(self, name: str) -> Any:
        last = self._tally(name).last
        assert last is not None
        return last.value

    def __iter__(self) -> Iterator[str]:
        return (step.name for step in self._tallies)

    def __len__(self) -> int:
        return len(self._tallies)

    def records(self, name: str) -> Listing[Record]:
        """A record for each time that the node ran."""
        tally = self._tally(name)
        if self._is_full and len(tally.kept) < tally.visits:
            raise InputError(
                f'only {len(tally.kept):,} of the {tally.visits:,} values of "{one_line(name)}" '
                "fit the memory_limit; trace again with fewer nodes (only=) or visits (visits=)"
            )
        return Listing(tally.kept, _records_table)

    def summary(self, pattern: str = "") -> Listing[str]:
        """The names that `find` would give, as a table of the values' ranges over all visits."""
        matching = set(self._graph.matching(pattern))
        steps = {step.name: step for step in self._tallies if step in matching}
        return Listing(steps, lambda names: self._ranges([steps[name] for name in names]))

    def __str__(self) -> str:
        if self.stopped:
            return f"Stopped at {self.stopped}"
        visits = sum(tally.visits for tally in self._tallies.values())
        lines = [f"Traced {counted(visits, 'value')} of {counted(len(self), 'node')}."]
        if unusual := [s for s, t in self._tallies.items() if t.extent.nans + t.extent.infinities]:
            lines.append(f"NaN or infinity in {some([step.name for step in unusual], 3)}.")
        if self._is_full:
            lines.append("The memory_limit was reached; after that, only last values were kept.")
        ending = f"Failed: {self.error}" if self.error else f"Result: {summary(self.result)}"
        return "\n".join([*lines, *map(one_line, ending.split("\n"))])

    def _tally(self, name: str) -> _Tally:
        step = self._graph.named(name)
        for twin in self._graph.twins(step):
            if twin in self._tallies:
                return self._tallies[twin]
        raise InputError(f'"{one_line(step.name)}" did not run, or was not among those traced')

    def _ranges(self, steps: Sequence[Step]) -> Table:
        rows = [("node", "visits", "last shape", "range")]
        for step in steps:
            tally = self._tallies[step]
            assert tally.last is not None
            shapes = ", ".join(map(type_text, tensors_in(tally.last._value)))
            rows.append((step.name, f"{tally.visits:,}", shapes, str(tally.extent)))
        return Table(rows, right=[1])


def trace(
    mod: IRModule | Expr,
    inputs: Inputs = (),
    *,
    function: str = "main",
    stop_at: Literal["nan", "nonfinite"] | None = None,
    only: str | Collection[str] | None = None,
    visits: Container[int] | None = None,
    memory_limit: int = 1 << 30,
) -> Trace:
    """Run `function` on the reference interpreter, and record each value of each node.

    `stop_at` ends the run at the first NaN, or at the first NaN or infinity. `only` names the
    nodes to record, and `visits` chooses among their visits. Once the records fill `memory_limit`
    bytes, only each node's range and last value are kept up to date.
    """
    if stop_at not in ("nan", "nonfinite", None):
        raise InputError(f'stop_at must be "nan", "nonfinite" or None, not {stop_at!r}')
    graph = graph_of(mod)
    names = [only] if isinstance(only, str) else only
    chosen = set(graph.steps)
    if names is not None:
        chosen = {twin for name in names for twin in graph.twins(graph.named(name))}
    room = memory_limit

    def watch(var: Var, value: Any, place: Place) -> None:
        nonlocal room
        step = graph.of.get(var)
        if step is None:  # A parameter of a fused group.
            return
        if step.block.result is step and step.block.function and not step.block.is_group:
            value = rounded(value, var.checked_type)  # A half-precision result may overflow here.
        tally = tallies.get(step) or tallies.setdefault(step, _Tally())
        record = Record(found, step, tally.visits, value, place.call)
        tally.visits += 1
        tensors = list(tensors_in(value))
        for tensor in tensors:
            tally.extent.add(tensor)
        if step in chosen:
            found._tallies[step], tally.last = tally, record
            if not found._is_full and (visits is None or record.visit in visits):
                room -= _RECORD_BYTES + sum(tensor.nbytes for tensor in tensors)
                found._is_full = room < 0
                tally.kept += [record] * (room >= 0)
        if stop_at and (tally.extent.nans or (stop_at == "nonfinite" and tally.extent.infinities)):
            record._operands = _operands(graph, step, place)
            found.stopped = record
            raise _Stop

    tallies: dict[Step, _Tally] = {}
    interpreter = Interpreter(graph.module, watch=watch)
    found = Trace(graph, interpreter.converter)
    try:
        found.result = call(interpreter.invoke, function, inputs)
    except _Stop:
        pass
    except ExecutionError as error:
        found.error = error.with_traceback(None)
    return found


def _operands(graph: Graph, step: Step, place: Place) -> list[tuple[str, Any]]:
    """Inside a fused group, an outer step's value is held by the parameter that stands for it."""
    held = {graph.outer(var): value for var, value in place.values.items()}
    found = [(operand.name, held[operand]) for operand in step.operands if operand in held]
    return found + [("a constant", constant.data) for constant in step.constants]


def _calls_itself_last(body: Block) -> bool:
    ends = [body]
    for block in ends:
        step = block.result
        if step is None or step.block is not block or isinstance(step.value, Function):
            continue
        ends += step.inner
        callee = step.value.op if isinstance(step.value, Call) else None
        if body.owner and callee is body.owner.var:
            return True
        if isinstance(callee, GlobalVar) and not body.owner and body.label[1:] == callee.name_hint:
            return True
    return False


def _records_table(records: Sequence[Record]) -> Table:
    rows = [("visit", "when", "value")]
    rows += [(f"{each.visit:,}", each._when(), summary(each._value)) for each in records]
    has_loops = any(when for _, when, _ in rows[1:])
    return Table((row if has_loops else row[::2] for row in rows), right=[0])
