"""What the importers' converters have in common: what they are given, and what they give."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeAlias, TypeVar

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.ir.expr import Expr

Outputs: TypeAlias = Expr | Sequence[Expr | None]
_Graph = TypeVar("_Graph")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Runnable(Generic[_Graph]):
    """A graph-valued attribute. `run(inputs)` adds its steps to the block and gives its outputs."""

    graph: _Graph
    run: Callable[[Sequence[Expr]], list[Expr]]


class AttributeGroup:
    """The base of a dataclass whose fields are attributes that several operators share.

    A keyword-only parameter of such a type stands for all of them, and gets them as one value.
    """


class BaseConverter(Generic[_Result]):
    """A function that asks for its context before the `/`, and for attributes after the `*`."""

    def __init__(self, function: Callable[..., _Result]) -> None:
        self.function, self.signature = function, inspect.signature(function)
        found = self.signature.parameters.values()
        self._context = [p.name for p in found if p.kind is p.POSITIONAL_ONLY]
        self._groups: dict[str, type] = {}
        self.attributes: dict[str, inspect.Parameter] = {}
        for parameter in (p for p in found if p.kind is p.KEYWORD_ONLY):
            kind = function.__globals__.get(parameter.annotation)
            if isinstance(kind, type) and issubclass(kind, AttributeGroup):
                self._groups[parameter.name] = kind
                self.attributes |= inspect.signature(kind).parameters
            else:
                self.attributes[parameter.name] = parameter

    def context(self, block: Builder, node: object) -> list[object]:
        return [{"block": block, "node": node}[name] for name in self._context]

    def keywords(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, from a node's attributes."""
        for name, parameter in self.attributes.items():
            if name not in given and parameter.default is parameter.empty:
                raise ParseError(f"the attribute {name} is missing")
        found = {name: given[name] for name in self.attributes if name in given}
        for name, group in self._groups.items():
            members = {field.name for field in fields(group)} & found.keys()
            found[name] = group(**{member: found.pop(member) for member in members})
        return found
