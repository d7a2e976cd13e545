"""A module or an exported program in PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch.export import graph_signature
from torch.utils import _pytree as pytree

from relayvm.debug.originals.base import Exposed, Feed, NodeValue, running
from relayvm.debug.running import Inputs
from relayvm.frontend.inputs import Shapes
from relayvm.frontend.torch.exporting import Arm, as_arguments, export, export_arms, own_inputs
from relayvm.frontend.torch.model import convert_arms, is_input, lowered, open_program
from relayvm.frontend.torch.registry import name_of
from relayvm.frontend.torch.values import as_constant
from relayvm.frontend.torch.walk import source_name
from relayvm.ir.module import IRModule
from relayvm.vm import NDArray


@dataclass
class TorchModel:
    """With the module itself, as `eager`, faults of exporting show too."""

    module: IRModule
    program: Any
    shapes: Shapes | None
    eager: Any = None
    framework: str = "PyTorch"

    def run(self, inputs: Feed) -> list[Any]:
        model = self.program.module() if self.eager is None else self.eager
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        with running(), torch.no_grad():
            result = torch.func.functional_call(model, buffers, *self._arguments(inputs))
        return [_as_array(leaf) for leaf in pytree.tree_leaves(result) if leaf is not None]

    def expose(self, inputs: Feed) -> Exposed:
        args, kwargs = self._arguments(inputs)
        # A module may be another program at these sizes than at its example's.
        program = self.program if self.eager is None else export(self.eager, args or kwargs, None)
        program = _returning_all(lowered(program))
        with running(), torch.no_grad():
            results = program.graph_module(*program._graph_module_flat_inputs(args, kwargs))
        values = []
        for node, result in zip(program.graph.output_node().args[0], results, strict=True):
            maker = node.args[0] if node.target is getitem else node
            values.append(NodeValue(source_name(maker), name_of(maker.target), _as_array(result)))
        shapes = self.shapes if self.eager is None else None
        return Exposed(convert_arms([Arm(program)], shapes), inputs, values)

    def _arguments(self, inputs: Feed) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = [
            _like(example, inputs[node.name]) if is_input(example := node.meta["val"]) else example
            for node in own_inputs(self.program)
        ]
        args, kwargs = pytree.tree_unflatten(leaves, self.program.call_spec.in_spec)
        return args, kwargs


def open_torch(source: Any, shapes: Shapes | None) -> TorchModel:
    return from_arms(None, [Arm(open_program(source))], shapes)


def from_arms(eager: Any, arms: Sequence[Arm], shapes: Shapes | None) -> TorchModel:
    return TorchModel(convert_arms(arms, shapes), arms[0].program, shapes, eager)


def from_example(eager: Any, example: Inputs, shapes: Shapes | None) -> tuple[TorchModel, Feed]:
    """A module that is exported on its inputs, and those under the names that they then have."""
    example = pytree.tree_map_only(np.ndarray, _as_tensor, example)
    model = from_arms(eager, export_arms(eager, example, None), shapes)
    pairs = zip(own_inputs(model.program), pytree.tree_leaves(as_arguments(example)), strict=True)
    return model, {node.name: _as_array(x) for node, x in pairs if is_input(node.meta["val"])}


def _returning_all(program: Any) -> Any:
    """The program with each tensor and each size that it computes as an output."""
    kinds = {torch.Tensor: graph_signature.TensorArgument}
    kinds |= {torch.SymInt: graph_signature.SymIntArgument}
    graph, nodes, specs = copy.deepcopy(program.graph), [], []
    for node in graph.nodes:
        for kind, argument in kinds.items():
            if node.op == "call_function" and node.users and isinstance(node.meta.get("val"), kind):
                nodes.append(node)
                output = graph_signature.OutputKind.USER_OUTPUT
                specs.append(graph_signature.OutputSpec(output, argument(node.name), None))
    graph.output_node().args = (tuple(nodes),)
    root = program.module_call_graph[0]
    flat = pytree.tree_structure(tuple(nodes))
    return torch.export.ExportedProgram(
        program.graph_module,
        graph,
        replace(program.graph_signature, output_specs=specs),
        program.state_dict,
        program.range_constraints,
        [replace(root, signature=replace(root.signature, out_spec=flat))],
        program.example_inputs,
        program.constants,
    )


def _as_tensor(array: Any) -> Any:
    """A copy, by way of DLPack, which also carries bfloat16."""
    return torch.from_dlpack(NDArray(array))


def _like(example: Any, array: Any) -> Any:
    if not torch.is_tensor(example):
        return array.item()
    return torch.view_as_complex(_as_tensor(array)) if example.is_complex() else _as_tensor(array)


def _as_array(value: Any) -> Any:
    return as_constant(value).data if torch.is_tensor(value) else np.array(value)
