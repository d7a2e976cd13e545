"""From a `GraphDef` and its library of functions to linked nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from relayvm.errors import ParseError
from relayvm.frontend.tensorflow.graph import Graph, Node, Output


@cache
def definition_of(op: str) -> Any:
    """TensorFlow's `OpDef` for an operator, or None."""
    return op_def_registry.get(op)


def shape_of(proto: Any) -> tuple[int | None, ...] | None:
    """The sizes in a `TensorShapeProto`, or None for an unknown rank."""
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def dtype_of(code: int) -> str:
    return str(tf.as_dtype(code).base_dtype.name)


class Reader:
    def __init__(self, graph_def: Any) -> None:
        self._library = {f.signature.name: f for f in graph_def.library.function}
        self._functions: dict[str, Graph | None] = {}  # None while it is being read.
        self.nodes = self._nodes(graph_def.node, {})
        self._link(graph_def.node, self.nodes, self.output)

    def output(self, name: str) -> Output:
        """What `node` or `node:1` stands for in the outermost graph."""
        node, _, port = name.partition(":")
        if port and not port.isdecimal():
            raise ParseError(f'"{name}" is not the name of a tensor')
        return Output(_find(self.nodes, node), int(port or 0))

    def _nodes(self, protos: Iterable[Any], arguments: Mapping[str, Node]) -> dict[str, Node]:
        nodes = dict(arguments)
        for proto in protos:
            if proto.name in nodes:
                raise ParseError(f'the graph is invalid: two nodes are called "{proto.name}"')
            try:
                nodes[proto.name] = self._node(proto)
            except (TypeError, ValueError) as error:
                raise ParseError(f'cannot read the node "{proto.name}": {error}') from error
        return nodes

    def _node(self, proto: Any) -> Node:
        if proto.op in self._library:
            return Node(proto.name, "PartitionedCall", attrs={"f": self._function(proto.op)})
        # Names with an underscore are notes for TensorFlow's own optimiser.
        given = {name: self._value(value) for name, value in proto.attr.items() if name[:1] != "_"}
        return Node(proto.name, proto.op, attrs={**defaults_of(proto.op), **given})

    def _link(
        self, protos: Iterable[Any], nodes: Mapping[str, Node], find: Callable[[str], Output]
    ) -> None:
        for proto in protos:
            node = nodes[proto.name]
            node.inputs = [find(name) for name in proto.input if name[:1] != "^"]
            node.after = [_find(nodes, name[1:]) for name in proto.input if name[:1] == "^"]

    def _function(self, name: str) -> Graph | None:
        """A function's graph, or None if it calls itself or is missing, which fails only a call."""
        if name in self._functions or name not in self._library:
            return self._functions.get(name)
        self._functions[name], proto = None, self._library[name]
        arguments = {arg.name: Node(arg.name, "_Arg") for arg in proto.signature.input_arg}
        nodes = self._nodes(proto.node_def, arguments)

        def find(reference: str) -> Output:
            node, *place = reference.split(":")
            return Output(found := _find(nodes, node), _port(found, *place))

        self._link(proto.node_def, nodes, find)
        graph = self._functions[name] = Graph(
            [Output(node) for node in arguments.values()],
            [find(proto.ret[arg.name]) for arg in proto.signature.output_arg],
            [_find(nodes, node) for _, node in sorted(proto.control_ret.items())],
        )
        return graph

    def _value(self, attribute: Any) -> Any:
        return _decoded(attribute, self._function)


def _find(nodes: Mapping[str, Node], name: str) -> Node:
    if name not in nodes:
        raise ParseError(f'the graph has no node "{name}"')
    return nodes[name]


def _port(node: Node, name: str = "", index: str = "0") -> int:
    """Inside a function, an output goes by its name and its position under that name."""
    start = 0
    for arg in definition.output_arg if (definition := definition_of(node.op)) else ():
        if arg.name == name:
            return start + int(index)
        start += 1 if (count := list_length(arg, node.attrs)) is None else count
    return int(index)


def list_length(arg: Any, attrs: Mapping[str, Any]) -> int | None:
    """How many tensors an operator's input or output stands for, if it is a list."""
    if arg.number_attr:
        return int(attrs.get(arg.number_attr, 0))
    return len(attrs.get(arg.type_list_attr, ())) if arg.type_list_attr else None


@cache
def defaults_of(op: str) -> Mapping[str, Any]:
    declared = definition.attr if (definition := definition_of(op)) else ()
    return {a.name: _decoded(a.default_value, str) for a in declared if a.HasField("default_value")}


def _decoded(attribute: Any, function: Callable[[str], Any]) -> Any:
    decoders: dict[str, Callable[[Any], Any]] = {
        "s": lambda text: text.decode(errors="replace"),
        "i": int,
        "f": float,
        "b": bool,
        "type": lambda code: dtype_of(code) if code else None,
        "shape": shape_of,
        "tensor": _array,
        "func": lambda named: function(named.name),
    }
    kind = attribute.WhichOneof("value")
    if kind != "list":
        return decoders[kind](getattr(attribute, kind)) if kind in decoders else None
    return tuple(decode(x) for k, decode in decoders.items() for x in getattr(attribute.list, k))


def _array(proto: Any) -> np.ndarray[Any, Any] | None:
    is_opaque = dtype_of(proto.dtype) in ("variant", "resource")
    return None if is_opaque else np.asarray(tf.make_ndarray(proto))
