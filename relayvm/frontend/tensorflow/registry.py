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

A node that takes or gives a complex tensor needs a converter from `converts_complex`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from relayvm.errors import ParseError, UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.converting import BaseConverter, Outputs, Runnable, import_all
from relayvm.frontend.recipes.complex_numbers import Complex
from relayvm.frontend.tensorflow.graph import Graph, Node
from relayvm.frontend.tensorflow.reader import defaults_of, definition_of, list_length
from relayvm.frontend.tensorflow.values import PART_TYPES
from relayvm.ir.expr import Expr

Subgraph: TypeAlias = Runnable[Graph]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Converter(BaseConverter[Any]):
    prefix = ""  # Of the names that it is registered under.

    def __call__(
        self, block: Builder, node: Node, inputs: Sequence[Expr], attrs: Mapping[str, Any]
    ) -> Any:
        implied, defaults = _implied(node.op), defaults_of(node.op)
        for name in attrs.keys() - self.attributes.keys() - implied:
            if name not in defaults or attrs[name] != defaults[name]:
                raise UnsupportedError(f"the attribute {name}={attrs[name]!r} is not supported")
        keywords = self.keywords(attrs)
        return self.function(*self.context(block, node), *_grouped(node, inputs), **keywords)


class ComplexConverter(Converter):
    """Gets each complex tensor as a `Complex`, and may give such results."""

    prefix = "complex::"

    def __call__(
        self, block: Builder, node: Node, inputs: Sequence[Expr], attrs: Mapping[str, Any]
    ) -> Outputs:
        declared, operands = definition_of(node.op).input_arg, []
        for arg, given in zip(declared, _grouped(node, inputs), strict=True):
            is_pairs = attrs.get(arg.type_attr) in PART_TYPES
            group = given if isinstance(given, list) else [given]
            operands += [Complex.of_pairs(block, x) if is_pairs else x for x in group]
        result = self.convert(block, node, operands, attrs)
        results = result if isinstance(result, list) else [result]
        return [x.pairs(block) if isinstance(x, Complex) else x for x in results]

    convert: Callable[..., Any] = Converter.__call__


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


def converts(*ops: str, kind: type[Converter] = Converter) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        names = [kind.prefix + op for op in ops]
        if taken := _CONVERTERS.keys() & names:
            raise ValueError(f"{min(taken)} already has a converter")
        _CONVERTERS.update(dict.fromkeys(names, kind(function)))
        return function

    return register


converts_complex = partial(converts, kind=ComplexConverter)


def converter_name(node: Node) -> str:
    """Calls, branches and loops list their dtypes, and only pass complex tensors on."""
    has_complex = any(isinstance(x, str) and x in PART_TYPES for x in node.attrs.values())
    return ComplexConverter.prefix * has_complex + node.op


@cache
def all_converters() -> Mapping[str, Converter]:
    import_all("relayvm.frontend.tensorflow.converters")
    return _CONVERTERS
