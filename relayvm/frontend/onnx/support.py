"""Finding all of a model's unsupported operators at once, before any is converted."""

from __future__ import annotations

from collections.abc import Iterator

from relayvm.errors import ParseError
from relayvm.frontend.failures import refuse_operators
from relayvm.frontend.onnx.functions import Functions, has_typed_body
from relayvm.frontend.onnx.graph import Graph, Node
from relayvm.frontend.onnx.registry import all_converters, find_converter


def require_supported(graph: Graph, functions: Functions) -> None:
    found: dict[str, list[str]] = {}
    notes = {}
    for node in _unsupported(graph, functions, ()):
        found.setdefault(node.operator, []).append(node.name)
        if versions := all_converters().get((node.domain, node.op_type)):
            since = versions[0].since
            notes[node.operator] = f"supported from opset {since}; the model has {node.opset}"
    refuse_operators(found, notes)


def _unsupported(graph: Graph, functions: Functions, callers: tuple[str, ...]) -> Iterator[Node]:
    for node in graph.nodes:
        for subgraph in node.graphs.values():
            yield from _unsupported(subgraph, functions, callers)
        if functions.is_local(node):
            if node.operator in callers:
                raise ParseError(f"the model is invalid: the function {node.operator} calls itself")
        elif node.operator == "If" or find_converter(node) or has_typed_body(node):
            continue
        if (body := functions.body(node)) is None:
            yield node
            continue
        inside = list(_unsupported(body, functions, (*callers, node.operator)))
        yield from [node] if inside and node.schema else inside
