"""An ONNX graph with its names resolved and its nodes in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx
from onnx import AttributeProto

from relayvm.errors import ParseError
from relayvm.frontend.onnx.files import DataFiles
from relayvm.frontend.onnx.tensors import supported, to_array
from relayvm.ir.expr import Constant


@dataclass(eq=False)
class Value:
    """An input or a node's output. The object is the value, since subgraphs may reuse a name."""

    name: str
    declared_rank: int | None = field(default=None, kw_only=True)


@dataclass(eq=False)
class Weight(Value):
    """An initializer, which is read when it is first used."""

    tensor: onnx.TensorProto | onnx.SparseTensorProto
    files: DataFiles

    @cached_property
    def constant(self) -> Constant:
        data = to_array(self.tensor, self.files)
        supported(data.dtype.name)
        return Constant(data)


@dataclass(eq=False)
class Node:
    name: str
    domain: str
    op_type: str
    opsets: Mapping[str, int]
    inputs: list[Value | None]  # None is an optional one that is left out.
    outputs: list[Value | None]
    attributes: dict[str, AttributeProto]
    graphs: dict[str, Graph]  # The attributes that are graphs.
    files: DataFiles
    named_outputs: int  # Those that nothing reads are None above, but may still select a mode.
    last_uses: list[Value] = field(default_factory=list)  # What no later node of its graph reads.

    @property
    def opset(self) -> int:
        return self.opsets[self.domain]

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def declared_rank(self) -> int | None:
        """That of the first output."""
        return self.outputs[0].declared_rank if self.outputs[0] else None

    @property
    def reads(self) -> list[Value]:
        captured = [value for graph in self.graphs.values() for value in graph.captures]
        return [*filter(None, self.inputs), *captured]

    @cached_property
    def schema(self) -> Any:
        """The `OpSchema` of a standard operator, or None. Its type stubs are incomplete."""
        try:
            return onnx.defs.get_schema(self.op_type, self.opset, self.domain)
        except onnx.defs.SchemaError:
            return None

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The attributes that are not graphs, as Python values."""
        names = self.attributes.keys() - self.graphs.keys()
        return {name: self.decode(self.attributes[name]) for name in sorted(names)}

    def decode(self, attribute: AttributeProto) -> Any:
        def decode_one(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return to_array(value, self.files)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        if attribute.type == AttributeProto.UNDEFINED:
            raise ParseError(f"the attribute {attribute.name} has no type")
        if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS):
            return tuple(attribute.ints or attribute.floats)  # A forest has millions of these.
        value = onnx.helper.get_attribute_value(attribute)
        return tuple(map(decode_one, value)) if isinstance(value, list) else decode_one(value)


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    weights: list[Weight]
    nodes: Sequence[Node]
    outputs: list[Value]
    captures: list[Value]  # What it reads of the graphs around it.
    input_types: Sequence[onnx.TypeProto] = ()  # As declared, which in a subgraph is only a hint.
    output_types: Sequence[onnx.TypeProto] = ()
