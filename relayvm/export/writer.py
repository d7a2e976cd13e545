"""A finished graph as protobuf messages, with its weights inside or in a data file beside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, serialization

from relayvm._files import replace_files
from relayvm.errors import InputError
from relayvm.export.graph import Array, Graph, Node, Value, element_type_of

MAX_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_OVERHEAD = 128  # More than an initializer's name and shape take.
_MAX_INLINE_BYTES = 1024  # Shape inference reads the small constants, so they stay inside.
_PAGE = 4096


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


def store(model: onnx.ModelProto, weights: Mapping[str, Array], path: Path | None) -> None:
    """Add the weights to `model`, and write it if there is a path."""
    fits = model.ByteSize() + sum(w.nbytes + _OVERHEAD for w in weights.values()) < MAX_BYTES
    if fits:
        model.graph.initializer.extend(numpy_helper.from_array(w, n) for n, w in weights.items())
    if path is None:
        if not fits:
            raise InputError("a model of over 2 GB needs a data file beside it; pass path=")
        return

    data = path.with_name(f"{path.name}.data")
    beside = {} if fits else {data: _data_pieces(_add_external(model, weights, data.name))}
    form = serialization.registry.get_format_from_file_extension(path.suffix) or "protobuf"
    replace_files({**beside, path: serialization.registry.get(form).serialize_proto(model)})


def _add_external(
    model: onnx.ModelProto, weights: Mapping[str, Array], location: str
) -> list[Array]:
    """Returns the weights that go in the data file, where each starts a page."""
    outside, offset = [], 0
    for name, weight in weights.items():
        if weight.nbytes <= _MAX_INLINE_BYTES:
            model.graph.initializer.append(numpy_helper.from_array(weight, name))
            continue
        element_type = element_type_of(weight.dtype.name)
        tensor = model.graph.initializer.add(name=name, dims=weight.shape, data_type=element_type)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": weight.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        outside.append(weight)
        offset += weight.nbytes + -weight.nbytes % _PAGE
    return outside


def _data_pieces(weights: list[Array]) -> Iterator[bytes | memoryview]:
    for weight in weights:
        yield np.ascontiguousarray(weight).view(np.uint8).data
        yield bytes(-weight.nbytes % _PAGE)
