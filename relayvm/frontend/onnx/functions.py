"""Operators that are defined by a graph: a model's own functions, and the standard's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx
from onnx import AttributeProto, helper

from relayvm.errors import UnsupportedError
from relayvm.frontend.onnx.graph import Graph, Node
from relayvm.frontend.onnx.reader import Reader, domain_name, read_opsets
from relayvm.frontend.onnx.tensors import element_type_of
from relayvm.ir.expr import Expr
from relayvm.ir.types import TensorType


class Functions:
    def __init__(self, protos: Iterable[onnx.FunctionProto]) -> None:
        self._local = {
            (domain_name(f.domain), f"{f.name}:{f.overload}" if f.overload else f.name): f
            for f in protos
        }

    def is_local(self, node: Node) -> bool:
        return (node.domain, node.op_type) in self._local

    def body(self, node: Node) -> Graph | None:
        """The graph that `node` stands for, unless that depends on the types of its inputs."""
        if proto := self._local.get((node.domain, node.op_type)):
            return _read(proto, node, {default.name: default for default in proto.attribute_proto})
        if node.schema and (versions := node.schema.function_opset_versions):
            content = node.schema.get_function_with_opset_version(_nearest(versions, node))
            return _read_standard(content, node)
        return None


def has_typed_body(node: Node) -> bool:
    return bool(node.schema and node.schema.context_dependent_function_opset_versions)


def typed_body(node: Node, inputs: Sequence[Expr | None]) -> Graph:
    """The graph that the standard builds for these attributes and input types."""
    assert node.schema
    proto = helper.make_node(
        node.op_type,
        [f"input{at}" if value else "" for at, value in enumerate(node.inputs)],
        [f"output{at}" for at in range(len(node.outputs))],
        domain=node.domain,
    )
    for name, attribute in node.attributes.items():
        proto.attribute.append(attribute)
        proto.attribute[-1].name = name
    content = node.schema.get_context_dependent_function_with_opset_version(
        _nearest(node.schema.context_dependent_function_opset_versions, node),
        proto.SerializeToString(),
        [_type_proto(value).SerializeToString() for value in inputs],
    )
    if not content:
        raise UnsupportedError("the standard defines no body for these attributes and types")
    return _read_standard(content, node)


def _nearest(versions: Sequence[int], node: Node) -> int:
    return max((version for version in versions if version <= node.opset), default=min(versions))


def _type_proto(value: Expr | None) -> onnx.TypeProto:
    if value is None or not isinstance(value.checked_type, TensorType):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(element_type_of(value.dtype), shape)


def _read_standard(content: bytes, node: Node) -> Graph:
    assert node.schema
    defaults = {name: declared.default_value for name, declared in node.schema.attributes.items()}
    present = {name: default for name, default in defaults.items() if default.type}
    return _read(onnx.FunctionProto.FromString(content), node, present)


def _read(proto: onnx.FunctionProto, node: Node, defaults: Mapping[str, AttributeProto]) -> Graph:
    opsets = {**node.opsets, **read_opsets(proto.opset_import)}
    return Reader(opsets, node.files, node, defaults).function(proto)
