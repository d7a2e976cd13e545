"""Finding the few steps that are enough to make a pass go wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relayvm.debug.cases import Case, Finding, search
from relayvm.debug.cutting import cut_steps, dependencies
from relayvm.debug.differences import Judge
from relayvm.debug.graph import Graph, Step, graph_of
from relayvm.debug.running import Failure, Inputs, outcome
from relayvm.debug.tracing import trace
from relayvm.errors import InputError, TypeCheckError
from relayvm.ir.graph_form import to_graph_form
from relayvm.ir.interpreter import Interpreter, Place
from relayvm.ir.module import IRModule
from relayvm.ir.passes import CompilerPass, Pass
from relayvm.ir.types import TensorType

# How many steps back from a node a cut reaches: where a value changed, and anywhere else.
_FAR, _NEAR = (1, 2, 3, 4, 8, 16), (1, 2, 3, 4)
_MAX_CHANGED = 8  # The rest only inherit the fault.


def interpreted(module: IRModule, function: str, inputs: Inputs) -> Any:
    """The outcome for a module that a pass gave, and may have broken."""
    try:
        return outcome(Interpreter(module).invoke, function, inputs)
    except (TypeCheckError, InputError) as error:
        return Failure(str(error))


def wrong_rewrite(
    before: IRModule, after: IRModule, rewrite: Pass, function: str, inputs: Inputs, judge: Judge
) -> Finding | None:
    """Names lead straight to the place. Where the pass has lost them, every node is tried."""
    graph, later = graph_of(before), _values_by_name(after, function, inputs)
    visits: Counter[Step] = Counter()
    changed: set[Step] = set()
    tried: set[Step] = set()

    def shortest(end: Step, place: Place, reaches: Sequence[int]) -> Finding | None:
        return _shortest(graph, end, place, rewrite, judge, reaches)

    def if_changed(step: Step, value: Any, place: Place) -> Finding | None:
        visits[step] += 1
        same_visit = later.get(step.name, ())[visits[step] - 1 : visits[step]]
        if step in changed or len(changed) == _MAX_CHANGED:
            return None
        if not (same_visit and judge.difference(same_visit[0], value)):
            return None
        changed.add(step)
        # If the pass removed the node that it got wrong, the change shows only after that.
        earliest, ends = None, [step]
        while found := next(filter(None, (shortest(end, place, _FAR) for end in ends)), None):
            earliest = found
            ends = [each for each in dependencies(graph, found.step) if each.value]
        return earliest

    def if_new(step: Step, value: Any, place: Place) -> Finding | None:
        if step in tried:
            return None
        tried.add(step)
        return shortest(step, place, _NEAR)

    return search(graph, function, inputs, if_changed) or search(graph, function, inputs, if_new)


def _values_by_name(module: IRModule, function: str, inputs: Inputs) -> Mapping[str, list[Any]]:
    try:
        tallies = trace(module, inputs, function=function)._tallies
    except (TypeCheckError, InputError):
        return {}
    return {step.name: [record._value for record in t.kept] for step, t in tallies.items()}


def _shortest(
    graph: Graph, end: Step, place: Place, rewrite: Pass, judge: Judge, reaches: Sequence[int]
) -> Finding | None:
    def attempt(reach: int) -> Finding | None:
        for case in _cuts(graph, end, place, reach, not isinstance(rewrite, CompilerPass)):
            want = interpreted(case.module, "main", case.arguments)
            got = interpreted(rewrite(case.module), "main", case.arguments)
            if not isinstance(want, Failure) and (difference := judge.difference(got, want)):
                return Finding(end, difference, case)
        return None

    # The longest goes first, since most nodes are sound.
    longest = attempt(reaches[-1])
    return longest and next(filter(None, map(attempt, reaches[:-1])), longest)


def _cuts(graph: Graph, end: Step, place: Place, reach: int, as_graph: bool) -> Iterator[Case]:
    """The cut in A-normal form, for the compiler's passes, and perhaps as a graph, for patterns."""
    inside, inputs, edge, distance = {end}, [], dependencies(graph, end), 1
    while edge := [step for step in dict.fromkeys(edge) if step not in inside]:
        inside.update(edge)
        further = []
        for step in edge:
            used = dependencies(graph, step)
            is_wanted = distance < reach or not (used and _is_tensor(step))
            if step.value and is_wanted and all(each.var in place.values for each in used):
                further += used
            else:
                inputs.append(step)
        edge, distance = further, distance + 1
    try:
        piece = cut_steps(graph, [end], inputs)
    except InputError:
        return
    if all(source.var in place.values for source in piece.sources if isinstance(source, Step)):
        case = Case.at(piece, place)
        yield case
        if as_graph:
            module = case.module.map_functions(lambda f: to_graph_form(f, has_effects=True))
            yield case._replace(module=module)


def _is_tensor(step: Step) -> bool:
    return isinstance(step.var.checked_type, TensorType)
