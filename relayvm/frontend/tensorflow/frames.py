"""TensorFlow 1's control flow, rewritten as the `While`, `If` and `Case` of TensorFlow 2.

There a loop is a cycle through `Merge`, `Switch` and `NextIteration`, and a branch is whatever lies
between a `Switch` and a `Merge`. The new nodes' graphs are made of the old nodes, which stay linked
to what lies outside. So each new node comes after all that enters it, lest that be computed inside.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from relayvm.errors import ParseError
from relayvm.frontend.tensorflow.graph import Graph, Node, Output, in_order

_SWITCHES = ("Switch", "_SwitchN")


class _Guard(NamedTuple):
    """A node runs only if this selector has this value."""

    selector: Output
    value: int


_Guards: TypeAlias = frozenset[_Guard]


def make_structured(nodes: Sequence[Node]) -> None:
    if any(node.op in (*_SWITCHES, "Merge", "Enter") for node in nodes):
        _make_branches([*nodes, *_make_loops(nodes)])


def _invalid(node: Node) -> ParseError:
    return ParseError(f'node "{node.name}" ({node.op}) is not part of a whole loop or branch')


def _make_loops(nodes: Sequence[Node]) -> list[Node]:
    variables: dict[str, list[Node]] = defaultdict(list)
    invariants: dict[str, list[Node]] = defaultdict(list)
    switches: dict[Node, Node] = {}
    for node in nodes:
        kinds = {output.node.op: output.node for output in node.inputs}
        if node.op == "Merge" and "NextIteration" in kinds:
            if "Enter" not in kinds or len(node.inputs) != 2:
                raise _invalid(node)
            variables[kinds["Enter"].attrs["frame_name"]].append(node)
        elif node.op == "Enter" and node.attrs["is_constant"]:
            invariants[node.attrs["frame_name"]].append(node)
        elif node.op == "Switch" and "LoopCond" in kinds:
            switches[node] = node.inputs[0].node

    results: dict[Node, Output] = {}
    loops = []
    for frame, merges in variables.items():
        tests = {switch.inputs[1].node for switch, merge in switches.items() if merge in merges}
        if len(tests) != 1:
            raise _invalid(merges[0])
        loops.append(_make_loop(frame, merges, tests.pop(), invariants[frame]))
        results |= {merge: Output(loops[-1], port) for port, merge in enumerate(merges)}

    for node in nodes:
        if node.op == "Exit":
            if (merge := switches.get(node.inputs[0].node)) not in results:
                raise _invalid(node)
            node.become_identity(results[merge])
    _bypass(nodes, loops, list(switches))
    for node in nodes:
        if node.op == "Enter":
            # Unlike an identity, this keeps the selectors of different loops apart.
            node.op, node.attrs = "Snapshot", {}
    return loops


def _make_loop(frame: str, merges: Sequence[Node], test: Node, invariants: list[Node]) -> Node:
    first, following = [], []
    for merge in merges:
        enter, again = sorted((x.node for x in merge.inputs), key=lambda node: node.op)
        first.append(Output(enter))
        following.append(Output(again))
        again.become_identity(again.inputs[0])
        merge.op, merge.inputs, merge.after = "_Arg", [], []
    arguments = [Output(merge) for merge in merges]
    attrs = {"cond": Graph(arguments, test.inputs), "body": Graph(arguments, following)}
    return Node(frame, "While", first, invariants, attrs)


def _bypass(nodes: Sequence[Node], made: Sequence[Node], switches: Sequence[Node]) -> None:
    """Make each of the switches an identity, which those who read any of its outputs then read."""
    for switch in switches:
        switch.become_identity(switch.inputs[0])
    gone = set(switches)

    def redirected(outputs: Sequence[Output]) -> list[Output]:
        return [Output(x.node) if x.node in gone else x for x in outputs]

    for node in (*nodes, *made):
        node.inputs = redirected(node.inputs)
    for graph in (graph for node in made for graph in node.graphs):
        graph.outputs = redirected(graph.outputs)


def _make_branches(nodes: Sequence[Node]) -> None:
    guards: dict[Node, _Guards] = {}
    depths: dict[Node, int] = {}  # The most merges on any path to a node.
    groups: dict[tuple[Output, _Guards, int], dict[Node, dict[int, Output]]] = defaultdict(dict)

    def guards_of(output: Output) -> _Guards:
        node, port = output
        own = [_Guard(_selector(node), port)] if node.op in _SWITCHES else []
        return guards[node].union(own)

    for node in in_order(nodes, _dependencies):
        others = [*node.after, *_inside(node)]
        guards[node] = frozenset().union(*map(guards_of, node.inputs), *(guards[n] for n in others))
        depths[node] = max((depths[n] for n in _dependencies(node)), default=0)
        if node.op == "Merge" and len(node.inputs) > 1:
            selector, arms = _arms(node, list(map(guards_of, node.inputs)))
            guards[node] = frozenset(g for g in guards[node] if g.selector != selector)
            depths[node] += 1
            # Merges at one depth cannot depend on each other, so they can share a branch.
            groups[selector, guards[node], depths[node]][node] = arms
        elif node.op == "Merge":
            node.become_identity(node.inputs[0])

    made = [_make_branch(key[0], merges, guards) for key, merges in groups.items()]
    for branch, merges in zip(made, groups.values(), strict=True):
        for port, merge in enumerate(merges):
            merge.become_identity(Output(branch, port))
    loops = [node for node in nodes if node.op == "While"]
    _bypass(nodes, [*made, *loops], [node for node in nodes if node.op in _SWITCHES])


def _inside(node: Node) -> list[Node]:
    return [end for graph in node.graphs for end in graph.ends] if node.op == "While" else []


def _dependencies(node: Node) -> list[Node]:
    return [*node.sources(), *_inside(node)]


def _selector(switch: Node) -> Output:
    selector = switch.inputs[1]
    while selector.node.op == "Identity":
        selector = selector.node.inputs[0]
    return selector


def _arms(merge: Node, guards: Sequence[_Guards]) -> tuple[Output, dict[int, Output]]:
    """The selector that decides between a merge's inputs, and the input for each of its values."""
    for selector, _ in guards[0]:
        values = [next((g.value for g in each if g.selector == selector), -1) for each in guards]
        if sorted(values) == list(range(len(values))):
            return selector, dict(zip(values, merge.inputs, strict=True))
    raise _invalid(merge)


def _make_branch(
    selector: Output, merges: dict[Node, dict[int, Output]], guards: dict[Node, _Guards]
) -> Node:
    def is_within(node: Node) -> bool:
        return any(guard.selector == selector for guard in guards[node])

    ends = [output.node for arms in merges.values() for output in arms.values()]
    found = in_order(ends, lambda node: _dependencies(node) if is_within(node) else ())
    entering = [node for node in found if not is_within(node)]
    switches = [node for node in entering if node.op in _SWITCHES and _selector(node) == selector]
    first = next(iter(merges))
    graphs = [Graph((), [arms[n] for arms in merges.values()]) for n in range(len(first.inputs))]
    if any(switch.op == "_SwitchN" for switch in switches):
        return Node(first.name, "Case", [selector], switches, {"branches": tuple(graphs)})
    attrs = {"else_branch": graphs[0], "then_branch": graphs[1]}
    return Node(first.name, "If", [selector], switches, attrs)
