"""Whether two exports of one module are the same program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from relayvm.frontend.torch.branches import plain
from relayvm.frontend.torch.registry import name_of

# Each does nothing if it keeps its operand's shape.
_VIEWS = {f"aten::{name}" for name in ("alias", "expand", "reshape", "slice.Tensor", "view")}


def is_same(a: Any, b: Any, sizes: Mapping[Any, int]) -> bool:
    """Whether `b` takes the steps of `a` where symbols have these sizes, and assumes no more."""

    def subgraphs(program: Any) -> list[str]:
        return [getattr(each, "code", "") for each in program.graph_module.modules()][1:]

    def is_equal(x: Any, y: Any) -> bool:
        return x is y or (torch.is_tensor(x) and x.dtype == y.dtype and torch.equal(x, y))

    return (
        a.graph_signature.input_specs == b.graph_signature.input_specs
        and kinds_of_results(a) == kinds_of_results(b)
        and (_steps(a, sizes), subgraphs(a)) == (_steps(b, sizes), subgraphs(b))
        and set(b._guards_code) <= set(a._guards_code)
        and all(is_equal(x, b.constants[name]) for name, x in a.constants.items())
    )


def kinds_of_results(program: Any) -> list[Any]:
    """What all the arms of one function must have in common."""
    kinds = [program.call_spec.out_spec]
    for output in program.graph.output_node().args[0]:
        x = output.meta.get("val") if isinstance(output, torch.fx.Node) else output
        number = x.node.pytype if hasattr(x, "node") else type(x)
        kinds.append((x.dtype, x.dim()) if torch.is_tensor(x) else number)
    return kinds


def _steps(program: Any, sizes: Mapping[Any, int]) -> list[str]:
    """The nodes as text, without their names, arithmetic on sizes, or views that do nothing."""

    def formula(size: Any) -> Any:
        return size if isinstance(size, int) else plain(size.node.expr, sizes)

    def shape(node: Any) -> list[Any]:
        return list(map(formula, node.meta["val"].shape))

    steps: list[str] = []
    values: dict[Any, Any] = {}
    for node in program.graph.nodes:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt) and example.node.has_hint():
            values[node] = formula(example)
        elif name_of(node.target) in _VIEWS and shape(node) == shape(node.args[0]):
            values[node] = values[node.args[0]]
        else:
            values[node] = f"%{len(steps)}"
            operands = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            steps.append(f"{node.target} {operands}")
    return steps
