"""A TensorFlow graph as linked nodes. Nothing here knows of the wire format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from relayvm.errors import ParseError


@dataclass(eq=False)
class Node:
    name: str
    op: str
    inputs: list[Output] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)  # Its control inputs.
    attrs: dict[str, Any] = field(default_factory=dict)  # A function is a `Graph` here.

    @property
    def graphs(self) -> list[Graph]:
        values = (x for v in self.attrs.values() for x in (v if isinstance(v, tuple) else [v]))
        return [value for value in values if isinstance(value, Graph)]

    def sources(self) -> list[Node]:
        return [*(output.node for output in self.inputs), *self.after]

    def become_identity(self, source: Output) -> None:
        self.op, self.inputs, self.attrs = "Identity", [source], {}

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"


class Output(NamedTuple):
    node: Node
    port: int = 0


@dataclass(eq=False)
class Graph:
    """The body of a model, a function, a loop or a branch. It may read the graphs around it."""

    inputs: Sequence[Output]
    outputs: Sequence[Output]
    effects: Sequence[Node] = ()  # These run although no output needs them, as assertions do.

    @property
    def ends(self) -> list[Node]:
        return [*self.effects, *(output.node for output in self.outputs)]


def in_order(ends: Iterable[Node], sources: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Each node that `ends` need, after its `sources`."""
    is_done: dict[Node, bool] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(ends))]
    while stack:
        node, pending = stack[-1]
        for source in pending:
            if source not in is_done:
                is_done[source] = False
                stack.append((source, iter(sources(source))))
                break
            if not is_done[source]:
                raise ParseError(f'the graph is invalid: node "{source.name}" depends on itself')
        else:
            stack.pop()
            if node is not None:
                is_done[node] = True
                yield node


def reachable(graph: Graph, *, in_functions: bool = True) -> list[Node]:
    """Every node that running the graph may run. Cycles are allowed."""
    found: dict[Node, None] = {}
    pending, given = graph.ends, set(graph.inputs)
    while pending:
        if (node := pending.pop()) not in found and Output(node) not in given:
            found[node] = None
            pending += [output.node for output in node.inputs if output not in given]
            pending += node.after
            pending += [end for inner in node.graphs if in_functions for end in inner.ends]
    return list(found)


def origin(output: Output) -> Output:
    """The earliest output that is certain to have the same value."""
    seen = set()  # A cycle is reported when the graph is put in order.
    while output not in seen and (earlier := _passed_on(output)) is not None:
        seen.add(output)
        output = earlier
    return output


def unchanged_input(graph: Graph, port: int) -> int | None:
    """Which of its inputs a graph gives back as that output."""
    source = origin(graph.outputs[port])
    return graph.inputs.index(source) if source in graph.inputs else None


def _passed_on(output: Output) -> Output | None:
    node, port = output
    match node.op:
        case "Identity" | "IdentityN" if port < len(node.inputs):
            return node.inputs[port]
        case "While" | "StatelessWhile" if node.attrs["body"]:
            return node.inputs[port] if unchanged_input(node.attrs["body"], port) == port else None
        case "PartitionedCall" | "StatefulPartitionedCall" if node.attrs["f"]:
            position = unchanged_input(node.attrs["f"], port)
            return None if position is None else node.inputs[position]
    return None
