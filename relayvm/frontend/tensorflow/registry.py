"""Converters: functions whose signature is that of the TensorFlow operator that they stand for.

    @converts("ConcatV2")
    def concat(block: Builder, /, values: Sequence[Expr], axis: Expr) -> Expr: ...

Before the `/` a converter may ask for the `block` that is being built and for its `node`. Inputs
follow in TensorFlow's order: typed atoms, or a list of them where the operator takes a list.

Keyword-only parameters are the attributes: numbers, strings, dtype names, shapes, arrays, tuples of
those, or a `Subgraph`. One that the signature lacks is refused, unless it has its default value or
only restates the inputs' types, as `T` and `N` do. An `AttributeGroup` stands for several.

The result is an expression, or a sequence of them for several outputs, of which only those that
the graph uses are emitted. To use a size that depends on data, `block.emit` the expression first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import BaseConverter, Outputs, Runnable, import_all
from relayvm.frontend.tensorflow.graph import Graph, Node
from relayvm.frontend.tensorflow.reader import defaults_of, definition_of, list_length
from relayvm.ir.expr import Expr

Subgraph: TypeAlias = Runnable[Graph]
_Function = TypeVar("_Function", bound=Callable[..., Outputs])


class Converter(BaseConverter[Outputs]):
    def __call__(
        self, block: Builder, node: Node, inputs: Sequence[Expr], attrs: Mapping[str, Any]
    ) -> Outputs:
        implied, defaults = _implied(node.op), defaults_of(node.op)
        for name in attrs.keys() - self.attributes.keys() - implied:
            if name not in defaults or attrs[name] != defaults[name]:
                raise UnsupportedError(f"the attribute {name}={attrs[name]!r} is not supported")
        keywords = self.keywords(attrs)
        return self.function(*self.context(block, node), *_grouped(node, inputs), **keywords)


@cache
def _implied(op: str) -> set[str]:
    """The attributes that the inputs themselves state."""
    inputs = definition_of(op).input_arg
    return {name for arg in inputs for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)}


def _grouped(node: Node, inputs: Sequence[Expr]) -> list[Expr | list[Expr]]:
    declared = definition_of(node.op).input_arg
    lengths = [list_length(arg, node.attrs) for arg in declared]
    if lengths and lengths[-1] is not None and not any(lengths[:-1]):
        lengths[-1] = len(inputs) - lengths.count(None)  # Nodes that we make state no types.
    if sum(1 if length is None else length for length in lengths) != len(inputs):
        raise ParseError(f"{len(inputs)} is not a valid number of inputs")
    rest = iter(inputs)
    return [next(rest) if n is None else [next(rest) for _ in range(n)] for n in lengths]


_CONVERTERS: dict[str, Converter] = {}


def converts(*ops: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        if taken := _CONVERTERS.keys() & ops:
            raise ValueError(f"{min(taken)} already has a converter")
        _CONVERTERS.update(dict.fromkeys(ops, Converter(function)))
        return function

    return register


@cache
def all_converters() -> Mapping[str, Converter]:
    import_all("relayvm.frontend.tensorflow.converters")
    return _CONVERTERS
