"""From ONNX's messages to `Graph`s. This is where an invalid graph is found out."""

from __future__ import annotations

import heapq
from collections import ChainMap, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx
from onnx import AttributeProto

from relayvm.errors import ParseError
from relayvm.frontend.onnx.files import DataFiles, as_text
from relayvm.frontend.onnx.graph import Graph, Node, Value, Weight

Scope: TypeAlias = ChainMap[str, Value | None]

# Before opset 7, these told how to reuse memory, or repeated what a node's outputs show.
_OLD_HINTS = {"consumed_inputs", "is_test", "output_sequence"}


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else as_text(domain)


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_name(opset.domain): opset.version for opset in imports}


@dataclass(frozen=True)
class Reader:
    """Reads a model's graphs, or with `caller`, the body of the function that it calls."""

    opsets: Mapping[str, int]
    files: DataFiles
    caller: Node | None = None
    defaults: Mapping[str, AttributeProto] = field(default_factory=dict)

    def graph(
        self,
        proto: onnx.GraphProto,
        outer: Scope | None = None,
        *,
        results: Sequence[onnx.ValueInfoProto] | None = None,
        fed: Container[str] = (),
    ) -> Graph:
        """`results` replace the graph's outputs. The inputs that are `fed` lose their defaults."""
        stored = [(t.name, t) for t in proto.initializer]
        sparse = [(t.values.name, t) for t in proto.sparse_initializer]
        weights = {
            name: Weight(as_text(name), tensor, self.files)
            for name, tensor in (*stored, *sparse)
            if name not in fed
        }
        scope: Scope = ChainMap() if outer is None else outer.new_child()
        scope.update(weights)
        # Older exporters list the weights among the inputs.
        declared = [info for info in proto.input if info.name not in weights]
        inputs = [_define(info.name, scope) for info in declared]
        outputs = proto.output if results is None else results
        graph = self._body(proto.node, [info.name for info in outputs], scope, inputs)
        for info in (*proto.value_info, *proto.output):
            if (value := scope.maps[0].get(info.name)) and info.type.tensor_type.HasField("shape"):
                value.declared_rank = len(info.type.tensor_type.shape.dim)
        graph.weights = list(weights.values())
        graph.input_types = [info.type for info in declared]
        graph.output_types = [info.type for info in outputs]
        return graph

    def function(self, proto: onnx.FunctionProto) -> Graph:
        """A function's body, which reads the caller's inputs as its own."""
        assert self.caller
        missing = len(proto.input) - len(self.caller.inputs)
        if missing < 0 or len(self.caller.outputs) > len(proto.output):
            raise ParseError(
                f"the function {proto.name} has only {len(proto.input)} inputs "
                f"and {len(proto.output)} outputs"
            )
        given = dict(zip(proto.input, [*self.caller.inputs, *[None] * missing], strict=True))
        wanted = [name for name, to in zip(proto.output, self.caller.outputs, strict=False) if to]
        return self._body(proto.node, wanted, ChainMap({}, given), [])

    def _body(
        self, protos: Sequence[onnx.NodeProto], names: list[str], scope: Scope, inputs: list[Value]
    ) -> Graph:
        made = [[_define(name, scope) if name else None for name in p.output] for p in protos]
        nodes = [self._node(p, outputs, scope) for p, outputs in zip(protos, made, strict=True)]
        outputs = [scope.get(name) or _undefined(name, "the graph's outputs") for name in names]
        own = set(scope.maps[0].values())

        # Walking backward finds each value's last reader, and the nodes that nothing needs.
        needed, kept = dict.fromkeys(outputs), []
        for node in reversed(_in_order(nodes)):
            if any(value in needed for value in node.outputs):
                node.outputs = [value if value in needed else None for value in node.outputs]
                node.last_uses = [v for v in node.reads if v in own and v not in needed]
                needed.update(dict.fromkeys(node.reads))
                kept.append(node)
        return Graph(inputs, [], kept[::-1], outputs, [v for v in needed if v not in own])

    def _node(self, proto: onnx.NodeProto, outputs: list[Value | None], scope: Scope) -> Node:
        name = as_text(proto.name or next(filter(None, proto.output), proto.op_type))
        if self.caller:
            # The inside of a standard operator is none of the user's concern.
            name = self.caller.name if self.caller.schema else f"{self.caller.name}/{name}"
        for input_ in filter(None, proto.input):
            if input_ not in scope:
                _undefined(input_, f'node "{name}"')
        domain = domain_name(proto.domain)
        op_type = as_text(proto.op_type) + (f":{proto.overload}" if proto.overload else "")
        opsets = self.opsets if domain in self.opsets else {**self.opsets, domain: 1}
        inputs = [scope.get(input_) for input_ in proto.input]
        named = sum(map(bool, outputs))
        node = Node(name, domain, op_type, opsets, inputs, outputs, {}, {}, self.files, named)
        is_old = domain == "" and node.opset < 7
        for attribute in proto.attribute:
            if not (is_old and attribute.name in _OLD_HINTS):
                self._add_attribute(node, attribute, scope)
        return node

    def _add_attribute(self, node: Node, attribute: AttributeProto, scope: Scope) -> None:
        name, source = as_text(attribute.name), attribute.ref_attr_name
        if source and self.caller and source in self.caller.attributes:
            node.attributes[name] = self.caller.attributes[source]
            if source in self.caller.graphs:
                node.graphs[name] = self.caller.graphs[source]
        elif not source or source in self.defaults:
            node.attributes[name] = attribute = self.defaults[source] if source else attribute
            if attribute.type == AttributeProto.GRAPH:
                node.graphs[name] = self.graph(attribute.g, scope)


def _define(name: str, scope: Scope) -> Value:
    if name in scope.maps[0]:
        raise ParseError(f'the graph is invalid: it defines "{name}" twice')
    scope[name] = value = Value(as_text(name))
    return value


def _undefined(name: str, reader: str) -> Value:
    raise ParseError(f'the graph is invalid: nothing defines "{name}", which is used by {reader}')


def _in_order(nodes: list[Node]) -> list[Node]:
    """Each node after those that it reads, and otherwise as listed. Edited graphs need this."""
    maker = {value: at for at, node in enumerate(nodes) for value in node.outputs if value}
    awaited = [{maker[value] for value in node.reads if value in maker} for node in nodes]
    readers = defaultdict(list)
    for at, makers in enumerate(awaited):
        for source in makers:
            readers[source].append(at)

    ready, order = [at for at, makers in enumerate(awaited) if not makers], []
    while ready:
        done = heapq.heappop(ready)
        order.append(nodes[done])
        for at in readers[done]:
            awaited[at].remove(done)
            if not awaited[at]:
                heapq.heappush(ready, at)
    if stuck := [node for node, makers in zip(nodes, awaited, strict=True) if makers]:
        raise ParseError(f'the graph is invalid: node "{stuck[0].name}" depends on a cycle')
    return order
