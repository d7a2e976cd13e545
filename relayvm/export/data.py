"""Data types that are not recursive, as a tag and the fields of every constructor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relayvm.errors import UnsupportedError
from relayvm.export.graph import Graph, Value
from relayvm.export.items import Item
from relayvm.ir.adt import (
    Constructor,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    TypeData,
)
from relayvm.ir.expr import Var
from relayvm.ir.types import TypeCall, walk_type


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
