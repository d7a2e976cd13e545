"""Converting a graph node by node, on demand from its outputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from relayvm.errors import InputError, ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import blaming, refuse_operators
from relayvm.frontend.operands import as_outputs
from relayvm.frontend.tensorflow.graph import Graph, Node, Output, in_order
from relayvm.frontend.tensorflow.registry import Subgraph, all_converters, converter_name
from relayvm.frontend.tensorflow.values import state_refusal
from relayvm.ir.expr import Expr, Span

_UPDATES = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Update")
CHANGES_STATE = {
    *(f"Assign{how}{kind}" for how in ("", "Add", "Sub") for kind in ("", "VariableOp")),
    *(f"{r}Scatter{nd}{how}" for r in ("", "Resource") for nd in ("", "Nd") for how in _UPDATES),
    *("StridedSliceAssign", "ResourceStridedSliceAssign", "RngReadAndSkip", "CountUpTo"),
}
_UNFROZEN = ("Variable", "VariableV2", "VarHandleOp")
_TABLES = ("HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")
# These stand for inputs, or are rewritten before the walk.
_STRUCTURAL = ("_Arg", "Switch", "_SwitchN", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")


@dataclass(frozen=True)
class Walk:
    block: Builder
    values: ChainMap[Output, Expr]
    done: MutableMapping[Node, None]

    @classmethod
    def start(cls, block: Builder) -> Walk:
        return cls(block, ChainMap(), {})

    def run(self, graph: Graph, inputs: Sequence[Expr]) -> list[Expr]:
        """Add a whole graph's steps to the block, and return its outputs."""
        if len(inputs) != len(graph.inputs):
            raise ParseError(f"the function takes {len(graph.inputs)} inputs, not {len(inputs)}")
        given = dict(zip(graph.inputs, map(self.block.hold, inputs), strict=True))
        walk = Walk(self.block, self.values.new_child(given), ChainMap({}, self.done))
        span = self.block.span
        nodes = list(in_order(walk._needed(graph.outputs, graph.effects), walk._sources))
        used = {*graph.outputs, *(output for node in nodes for output in node.inputs)}
        for node in nodes:
            walk._convert(node, used)
        self.block.span = span
        return [walk._read(output) for output in graph.outputs]

    def _needed(self, outputs: Sequence[Output], nodes: Sequence[Node]) -> list[Node]:
        missing = [output.node for output in outputs if output not in self.values]
        return [n for n in nodes if n not in self.done and Output(n) not in self.values] + missing

    def _sources(self, node: Node) -> list[Node]:
        return self._needed(node.inputs, node.after)

    def _read(self, output: Output) -> Expr:
        if output not in self.values:
            node, port = output
            raise UnsupportedError(f'output {port} of "{node.name}" ({node.op}) is not supported')
        return self.values[output]

    def _convert(self, node: Node, used: set[Output]) -> None:
        self.block.begin(Span(node.name))
        with blaming(node.name, node.op):
            inputs = list(map(self._read, node.inputs))
            attrs = {name: self._attribute(value) for name, value in node.attrs.items()}
            converter = all_converters()[converter_name(node)]
            results = as_outputs(converter(self.block, node, inputs, attrs))
            for port, result in enumerate(results):
                output = Output(node, port)
                # The node of a loop or a branch runs once, for all who may ask later.
                is_wanted = output in used or node.graphs
                if result is not None and is_wanted and output not in self.values:
                    name = f"{node.name}:{port}" if port else node.name
                    self.values[output] = self.block.hold(result, name)
        self.done[node] = None

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Graph):
            return Subgraph(value, lambda inputs: self.run(value, inputs))
        return tuple(map(self._attribute, value)) if isinstance(value, tuple) else value


def require_supported(nodes: Iterable[Node]) -> None:
    """Report all the unsupported operators at once, before any is converted."""
    found: dict[str, list[str]] = {}
    for node in sorted(nodes, key=lambda node: node.name):
        if node.op in CHANGES_STATE or node.op.startswith(("Apply", "ResourceApply")):
            raise state_refusal(f'"{node.name}" ({node.op})')
        if converter_name(node) not in all_converters() and node.op not in _STRUCTURAL:
            name = node.op + " on complex numbers" * (node.op in all_converters())
            found.setdefault(name, []).append(node.name)
    variables = [name for op in _UNFROZEN for name in found.pop(op, ())]
    placeholders = found.pop("Placeholder", [])
    refuse_operators(found, dict.fromkeys(_TABLES, "its entries are not in the model as constants"))
    if variables:
        raise InputError(
            f'the graph does not hold the value of its variable "{variables[0]}"; '
            "freeze it, or import the SavedModel"
        )
    if placeholders:
        raise UnsupportedError(
            f'the graph needs "{placeholders[0]}", which is neither an input nor a variable'
        )
