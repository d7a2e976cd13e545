"""What a Relay value is while exporting: tensors of the graph, in a structure that is known now.

A data type's value is a tuple of its tag and of each constructor's fields. None stands for a part
that does not exist on this path, such as the fields of another constructor.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from relayvm.errors import UnsupportedError
from relayvm.export.graph import Graph, Value
from relayvm.ir.adt import (
    Constructor,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    TypeData,
)
from relayvm.ir.expr import Expr, Function, Var
from relayvm.ir.types import TensorType, TupleType, Type, TypeCall, walk_type
from relayvm.sizes import Atom


@dataclass(frozen=True, eq=False)
class Closure:
    name: str
    function: Function
    items: ChainMap[Expr, Item]
    sizes: Mapping[Atom, Value]


@dataclass(frozen=True)
class Failure:
    """The outcome of a path on which the run fails. A check takes the place of the path."""

    message: str


Item: TypeAlias = "Value | Closure | Constructor | tuple[Item, ...] | None"


def leaves(item: Item) -> Iterator[Item]:
    if isinstance(item, tuple):
        for part in item:
            yield from leaves(part)
    else:
        yield item


def tensors(item: Item) -> list[Value]:
    return [leaf for leaf in leaves(item) if isinstance(leaf, Value)]


def typed_tensors(item: Item, stated: Type, *others: Type) -> Iterator[tuple[Value, list[Type]]]:
    """Each tensor whose sizes `stated` gives, with the part of each type that stands for it."""
    if isinstance(stated, TensorType) and isinstance(item, Value):
        yield item, [stated, *others]
    elif isinstance(stated, TupleType) and isinstance(item, tuple):
        for position, part in enumerate(item):
            # A type parameter stands for every part of a tuple.
            types = (t.fields[position] if isinstance(t, TupleType) else t for t in others)
            yield from typed_tensors(part, stated.fields[position], *types)


def renewed(item: Item) -> Item:
    """The same structure, with new tensors for a node or a subgraph to define."""
    if isinstance(item, tuple):
        return tuple(map(renewed, item))
    return Value(item.dtype, item.shape) if isinstance(item, Value) else item


def union(a: Item, b: Item) -> Item:
    """A structure that has every part of both."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return tuple(map(union, a, b))
    return b if a is None else a


def spread(graph: Graph, item: Item, structure: Item) -> list[Value]:
    """A tensor of `item` for each one of `structure`, or a blank where it has none."""
    if isinstance(structure, tuple):
        parts = item if isinstance(item, tuple) else [None] * len(structure)
        return [x for pair in zip(parts, structure, strict=True) for x in spread(graph, *pair)]
    if isinstance(item, Value):
        return [item]
    if isinstance(structure, Value):
        return [graph.constant(np.zeros([0] * structure.rank), structure.dtype)]
    if item is not structure:
        raise UnsupportedError("ONNX has no function values, so a run cannot choose a function")
    return []


def branch(
    graph: Graph,
    condition: Value,
    then: tuple[Graph, Item | Failure],
    otherwise: tuple[Graph, Item | Failure],
) -> Item | Failure:
    """An If between two subgraphs, each with what it gives."""
    (then_graph, a), (else_graph, b) = then, otherwise
    if isinstance(a, Failure) or isinstance(b, Failure):
        taken, outcome = otherwise if isinstance(a, Failure) else then
        if not isinstance(outcome, Failure):
            failure = a if isinstance(a, Failure) else b
            assert isinstance(failure, Failure)
            graph.require(
                graph.op("Not", condition) if failure is a else condition, failure.message
            )
        graph.nodes += taken.nodes
        return outcome
    result = renewed(union(a, b))
    for arm, item in ((then_graph, a), (else_graph, b)):
        arm.outputs = spread(graph, item, result) or [graph.constant(0)]
    # An If whose arms only check must still give something.
    outputs = tensors(result) or [Value("int64")]
    graph.add("If", [condition], outputs, then_branch=then_graph, else_branch=else_graph)
    return result


def construct(
    graph: Graph, types: Mapping[str, TypeData], constructor: Constructor, fields: Sequence[Item]
) -> Item:
    name = constructor.belong_to.name_hint
    if _is_recursive(name, types):
        raise UnsupportedError(
            f"ONNX cannot hold a value of the recursive data type {name}; "
            "keep its items in a tensor instead"
        )
    tags = range(len(types[name].constructors))
    each = (tuple(fields) if tag == constructor.tag else None for tag in tags)
    return graph.constant(constructor.tag), *each


def _is_recursive(name: str, types: Mapping[str, TypeData]) -> bool:
    reached: set[str] = set()
    pending = [name]
    while pending:
        fields = [field for c in types[pending.pop()].constructors for field in c.inputs]
        held = {t.func.name_hint for f in fields for t in walk_type(f) if isinstance(t, TypeCall)}
        pending += held - reached
        reached |= held
    return name in reached


class Fit(NamedTuple):
    """What must hold for a pattern to fit, and what its variables then stand for."""

    conditions: list[Value]
    variables: list[tuple[Var, Item]]


def fit(graph: Graph, pattern: Pattern, item: Item) -> Fit | None:
    """How a pattern fits, or None if it needs a constructor that no path to here has used."""
    found = Fit([], [(pattern.var, item)] if isinstance(pattern, PatternVar) else [])
    if not isinstance(pattern, PatternConstructor | PatternTuple):
        return found
    assert isinstance(item, tuple)
    if isinstance(pattern, PatternConstructor):
        tag, *each = item
        item = each[pattern.constructor.tag]
        if not isinstance(item, tuple):
            return None
        if sum(fields is not None for fields in each) > 1:
            assert isinstance(tag, Value)
            wanted = graph.constant(pattern.constructor.tag)
            found.conditions.append(graph.op("Equal", tag, wanted, dtype="bool"))
    for part, field in zip(pattern.patterns, item, strict=True):
        if (inner := fit(graph, part, field)) is None:
            return None
        found.conditions.extend(inner.conditions)
        found.variables.extend(inner.variables)
    return found
