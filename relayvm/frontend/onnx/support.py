"""Finding all of a model's unsupported operators at once, before any is converted."""

from __future__ import annotations

from collections.abc import Iterator

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.onnx.functions import Functions, has_typed_body
from relayvm.frontend.onnx.graph import Graph, Node
from relayvm.frontend.onnx.registry import all_converters, find_converter


def require_supported(graph: Graph, functions: Functions) -> None:
    found: dict[str, list[Node]] = {}
    for node in _unsupported(graph, functions, ()):
        found.setdefault(node.operator, []).append(node)
    if found:
        lines = [_describe(nodes) for _, nodes in sorted(found.items())]
        count = "an operator that is" if len(found) == 1 else f"{len(found)} operators that are"
        raise UnsupportedError("\n  ".join([f"the model uses {count} not supported:", *lines]))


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


def _describe(nodes: list[Node]) -> str:
    first = nodes[0]
    others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
    text = f'{first.operator}, at node "{first.name}"{others}'
    if versions := all_converters().get((first.domain, first.op_type)):
        return f"{text} (supported from opset {versions[0].since}; the model has {first.opset})"
    return text
