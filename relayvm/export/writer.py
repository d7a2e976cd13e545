"""A finished graph as protobuf messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx
from onnx import helper

from relayvm.export.graph import Array, Graph, Node, Value, element_type_of


class Port(NamedTuple):
    """An input or output of the model."""

    name: str
    value: Value
    dims: Sequence[int | str | None]


class Names:
    """Hands out each name once, and a numbered one after that."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._clashes: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._clashes[wanted] += 1
            name = f"{wanted}_{self._clashes[wanted]}"
        self._taken.add(name)
        return name


def write_graph(
    proto: onnx.GraphProto, graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]
) -> dict[str, Array]:
    """Fill in all of `proto` but the initializers, and return those."""
    writer = _Writer()
    writer.write(proto, graph, inputs, outputs)
    return writer.weights


class _Writer:
    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self._names: dict[Value, str] = {}
        self._value_names, self._node_names = Names(), Names()

    def write(
        self, proto: onnx.GraphProto, graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]
    ) -> None:
        nodes, _ = graph.live_nodes(port.value for port in outputs)
        for port in inputs:
            self._names[port.value] = self._value_names.take(port.name)
            proto.input.append(_declaration(self._names[port.value], port))

        # An output names the node that makes it, unless it comes from outside or has a name.
        unnamed = {value for node in nodes for value in node.outputs}
        for port in outputs:
            value = port.value
            if not any(port[:2] == given[:2] for given in inputs):
                if value not in unnamed:
                    value = Value(value.dtype)
                    nodes.append(Node("Identity", [port.value], [value], {}, ""))
                unnamed.discard(value)
                self._names[value] = self._value_names.take(port.name)
            proto.output.append(_declaration(self._names[value], port))
        for node in nodes:
            self._write_node(proto.node.add(), node)

    def _write_node(self, proto: onnx.NodeProto, node: Node) -> None:
        proto.op_type = node.op_type
        proto.name = self._node_names.take(node.source or node.op_type)
        proto.input.extend(self._name(value, "constant") if value else "" for value in node.inputs)
        proto.output.extend(self._name(value, node.op_type.lower()) for value in node.outputs)
        for name, value in node.attrs.items():
            if isinstance(value, Graph):
                inner = proto.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
                inner.name = name
                self.write(
                    inner, value, _ports("taken", value.inputs), _ports("given", value.outputs)
                )
            else:
                proto.attribute.append(helper.make_attribute(name, value))

    def _name(self, value: Value, hint: str) -> str:
        if value not in self._names:
            self._names[value] = self._value_names.take(hint)
            if value.data is not None:
                self.weights[self._names[value]] = value.data
        return self._names[value]


def _ports(name: str, values: Iterable[Value]) -> list[Port]:
    """A subgraph states only ranks, since sizes may change between iterations."""
    return [Port(name, value, [None] * value.rank) for value in values]


def _declaration(name: str, port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type_of(port.value.dtype), port.dims)
