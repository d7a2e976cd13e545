"""Converting an FX graph node by node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import blaming, refuse_operators
from relayvm.frontend.operands import as_outputs
from relayvm.frontend.torch.registry import all_converters, converter_name, name_of
from relayvm.frontend.torch.values import as_constant, as_tensor, dtype_of
from relayvm.ir.expr import Expr, Span

# A graph-valued argument. Calling it adds its steps to the block, and gives its outputs.
Subgraph: TypeAlias = Callable[[Sequence[Any]], list[Any]]


def run(block: Builder, module: Any, inputs: Sequence[Any]) -> list[Any]:
    """Add a `GraphModule`'s steps to the block, and return its outputs."""
    graph, span = module.graph, block.span
    values = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in graph.nodes:
        if node.op == "get_attr":
            values[node] = attribute(block, module, node)
        elif node.op == "call_function" and (node.users or node.target is not operator.getitem):
            values[node] = call(block, node, values)
    block.span = span
    results = torch.fx.map_arg(graph.output_node().args[0], values.__getitem__)
    return list(results) if isinstance(results, Sequence) else [results]


def attribute(block: Builder, module: Any, node: Any) -> Subgraph | Expr:
    held = operator.attrgetter(node.target)(module)
    return (
        partial(run, block, held) if isinstance(held, torch.fx.GraphModule) else as_constant(held)
    )


def call(block: Builder, node: Any, values: Mapping[Any, Any]) -> Any:
    block.begin(Span(source_name(node)))
    with blaming(source_name(node), name_of(node.target)):
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        result = all_converters()[converter_name(node)](block, node, args, kwargs)
        return _settled(block, node, result)


def source_name(node: Any) -> str:
    """The node's name, after the path of the submodule that it came from."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return f"{paths[-1]}/{node.name}" if paths and paths[-1] else str(node.name)


def _settled(block: Builder, node: Any, result: Any) -> Any:
    """A result as an atom of the dtype that PyTorch states. Several wait for their `getitem`."""
    example = node.meta.get("val")
    if isinstance(example, Sequence):
        return as_outputs(result)
    if isinstance(example, torch.Tensor) and isinstance(result, list):
        result = result[0]
    if not isinstance(result, Expr):
        return result
    if isinstance(example, torch.Tensor):
        if result.rank != example.dim() + example.is_complex():
            raise TypeCheckError(f"PyTorch expects rank {example.dim()}, not {result.checked_type}")
        result = as_tensor(result, dtype_of(example.dtype))
    return block.emit(result, node.name)


def nodes(module: Any) -> Iterator[Any]:
    """The nodes of the module and of its subgraphs."""
    for each in module.modules():
        if isinstance(each, torch.fx.GraphModule):
            yield from each.graph.nodes


def calls(module: Any) -> Iterator[Any]:
    return (node for node in nodes(module) if node.op == "call_function")


def has_converter(node: Any) -> bool:
    return converter_name(node) in all_converters()


def require_supported(module: Any) -> None:
    found: dict[str, list[str]] = {}
    for node in calls(module):
        if not has_converter(node):
            found.setdefault(_as_written(node), []).append(source_name(node))
    refuse_operators(found)


def _as_written(node: Any) -> str:
    """The operator that the program called, before PyTorch decomposed it into this one."""
    sources = [x.target for x in node.meta.get("from_node", ()) if x.target.startswith("aten.")]
    written = sources[0].replace(".", "::", 1) if sources else name_of(node.target)
    has_real_form = name_of(node.target) in all_converters()
    return written.removesuffix(".default") + " on complex numbers" * has_real_form
