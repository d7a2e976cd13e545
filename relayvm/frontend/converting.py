"""What the importers' converters have in common: what they are given, and what they give."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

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


class BaseConverter(Generic[_Result]):
    """A function that asks for its context before the `/`, and for attributes after the `*`."""

    def __init__(self, function: Callable[..., _Result]) -> None:
        self.function, self.signature = function, inspect.signature(function)
        found = self.signature.parameters.values()
        self._context = [p.name for p in found if p.kind is p.POSITIONAL_ONLY]
        self.attributes = {p.name: p for p in found if p.kind is p.KEYWORD_ONLY}

    def context(self, block: Builder, node: object) -> list[object]:
        return [{"block": block, "node": node}[name] for name in self._context]

    def require_attributes(self, given: Container[str]) -> None:
        for name, parameter in self.attributes.items():
            if name not in given and parameter.default is parameter.empty:
                raise ParseError(f"the attribute {name} is missing")
