"""The place that an export has reached: its graph, its variables, and the calls that led there."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from relayvm.export.graph import Graph, Value
from relayvm.export.items import Closure, Item
from relayvm.export.scope import Scope
from relayvm.ir.expr import Expr, Var
from relayvm.ir.types import TensorType, TupleType, Type


class Activation(NamedTuple):
    """A call in progress. With other functions for arguments, a function counts as another."""

    closure: Closure
    functions: tuple[Item, ...]


class OpenLoop(NamedTuple):
    """A loop whose body gives `(again, state, result)`, so that any arm can repeat or end it."""

    activation: Activation
    state: Item


@dataclass(frozen=True)
class Frame:
    scope: Scope
    items: ChainMap[Expr, Item]
    calls: tuple[Activation, ...] = ()
    loops: tuple[OpenLoop, ...] = ()  # Those in whose tail position this is, outermost first.

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    def nested(self) -> Frame:
        """A frame for a new subgraph."""
        scope = Scope(Graph(self.graph), self.scope.known)
        return replace(self, scope=scope, items=self.items.new_child())

    def not_in_tail(self) -> Frame:
        return replace(self, loops=())

    def enter(self, activation: Activation, args: Sequence[Item]) -> Frame:
        """A frame for a function's body, which is inlined here."""
        closure = activation.closure
        scope, items = Scope(self.graph, closure.sizes), closure.items.new_child()
        frame = Frame(scope, items, (*self.calls, activation), self.loops)
        frame.bind(zip(closure.function.params, args, strict=True))
        return frame

    def bind(self, variables: Iterable[tuple[Var, Item]]) -> None:
        for variable, item in variables:
            self.items[variable] = item
            self._bind_sizes(variable.checked_type, item)

    def _bind_sizes(self, type_: Type, item: Item) -> None:
        if isinstance(type_, TensorType) and isinstance(item, Value):
            self.scope.bind(type_, item)
        elif isinstance(type_, TupleType) and isinstance(item, tuple):
            for part, field in zip(type_.fields, item, strict=True):
                self._bind_sizes(part, field)

    def give(self, result: Item, *, ending: int = 0) -> Item:
        """The outcome that ends the open loops from number `ending` inward, with this result."""
        for loop in self.loops[ending:]:
            result = (self.graph.constant(False, "bool"), loop.state, result)
        return result

    def repeat(self, number: int, state: Item) -> Item:
        """The outcome that starts another iteration of one of the open loops."""
        return self.give((self.graph.constant(True, "bool"), state, None), ending=number + 1)
