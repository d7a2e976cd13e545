"""Converters: functions whose signature is the schema of the ONNX operator that they stand for.

    @converts("Split", since=2)
    def split(block: Builder, node: Node, /, data: Expr, split: Expr | None = None, *, axis: int)

Before the `/` a converter may ask for the `block` that is being built and for its `node`. Inputs
follow: typed atoms, or None for an optional one that is left out. An attribute that later versions
of the operator made an input arrives as a constant in the input of that name.

Keyword-only parameters are the attributes: numbers, strings, arrays, tuples of those, or a
`Subgraph`. One that is not given takes the schema's default, or failing that the signature's. One
that the signature lacks is refused, unless `only` lists it with the value that it has. An
`AttributeGroup` stands for several.

The result is an expression, or a sequence of them for several outputs, of which only those that
the graph uses are emitted. To use a size that depends on data, `block.emit` the expression first.
A converter whose result's rank depends on a size raises `Undecided`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from onnx import AttributeProto

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import BaseConverter, Outputs, Runnable, import_all
from relayvm.frontend.onnx.graph import Graph, Node
from relayvm.ir.expr import Constant, Expr
from relayvm.sizes import Size

Subgraph: TypeAlias = Runnable[Graph]
_Function = TypeVar("_Function", bound=Callable[..., Outputs])


class Undecided(Exception):
    """Has the node converted again in each arm of a branch, where `block.answer` knows the arm."""

    def __init__(self, condition: Size) -> None:
        self.condition = condition


class Converter(BaseConverter[Outputs]):
    def __init__(
        self, function: Callable[..., Outputs], since: int, only: Mapping[str, Any]
    ) -> None:
        super().__init__(function)
        self.since, self.only, found = since, only, self.signature.parameters.values()
        self._inputs = [p for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._is_variadic = any(p.kind is p.VAR_POSITIONAL for p in found)

    def __call__(
        self,
        block: Builder,
        node: Node,
        inputs: Sequence[Expr | None],
        subgraphs: Mapping[str, Subgraph],
    ) -> Outputs:
        _check_against_schema(node)
        given = {**node.settings, **subgraphs}
        args = self._arguments(node, inputs, given)
        for name in (name for name in given if name not in self.attributes):
            if name not in self.only:
                raise UnsupportedError(f"the attribute {name} is not supported")
            if given[name] != self.only[name]:
                raise UnsupportedError(
                    f"the attribute {name} is supported only as {self.only[name]!r}, "
                    f"but is {given[name]!r}"
                )
        for name in self.attributes:
            if name not in given and (default := _schema_default(node, name)) is not None:
                given[name] = default
        return self.function(*self.context(block, node), *args, **self.keywords(given))

    def _arguments(
        self, node: Node, inputs: Sequence[Expr | None], given: dict[str, Any]
    ) -> list[Expr | None]:
        """The inputs, with those that come as attributes moved out of `given`."""
        args = [*inputs, *[None] * (len(self._inputs) - len(inputs))]
        if not self._is_variadic:
            if any(arg is not None for arg in args[len(self._inputs) :]):
                raise UnsupportedError(f"only the first {len(self._inputs)} inputs are supported")
            del args[len(self._inputs) :]
        for position, parameter in enumerate(self._inputs):
            if args[position] is None and parameter.name in given:
                value = given.pop(parameter.name)
                is_float = node.attributes[parameter.name].type in _FLOAT_ATTRIBUTES
                args[position] = Constant(np.array(value, np.float32 if is_float else np.int64))
            if args[position] is None and "None" not in str(parameter.annotation):
                raise ParseError(f"the input {parameter.name} is missing")
        if None in args[len(self._inputs) :]:
            raise ParseError("one of its inputs is missing")
        return args


_FLOAT_ATTRIBUTES = (AttributeProto.FLOAT, AttributeProto.FLOATS)


def _check_against_schema(node: Node) -> None:
    if node.schema is None:
        return
    if not node.schema.min_input <= len(node.inputs) <= node.schema.max_input:
        raise ParseError(
            f"{len(node.inputs)} is not a valid number of inputs at opset {node.opset}"
        )
    declared = node.schema.attributes
    for name, attribute in node.attributes.items():
        if name not in declared:
            raise ParseError(f"there is no attribute {name} at opset {node.opset}")
        if attribute.type != int(declared[name].type):
            raise ParseError(f"the attribute {name} must be of type {declared[name].type.name}")


def _schema_default(node: Node, name: str) -> Any:
    declared = node.schema.attributes.get(name) if node.schema else None
    return node.decode(declared.default_value) if declared and declared.default_value.type else None


_CONVERTERS: dict[tuple[str, str], list[Converter]] = {}


def converts(
    *op_types: str, since: int = 1, domain: str = "", only: Mapping[str, Any] = {}
) -> Callable[[_Function], _Function]:
    """Registers a converter from opset `since` on, until one with a later `since` takes over."""

    def register(function: _Function) -> _Function:
        for op_type in op_types:
            versions = _CONVERTERS.setdefault((domain, op_type), [])
            if any(converter.since == since for converter in versions):
                raise ValueError(f"{op_type} already has a converter since opset {since}")
            versions.append(Converter(function, since, only))
            versions.sort(key=lambda converter: converter.since)
        return function

    return register


@cache
def all_converters() -> Mapping[tuple[str, str], Sequence[Converter]]:
    """The converters of each domain and operator, oldest first."""
    import_all("relayvm.frontend.onnx.converters")
    return _CONVERTERS


def find_converter(node: Node) -> Converter | None:
    versions = all_converters().get((node.domain, node.op_type), ())
    return next((c for c in reversed(versions) if c.since <= node.opset), None)
