"""The place that an export has reached: its graph, its variables, and the calls that led there."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from relayvm.export.graph import Graph
from relayvm.export.items import Closure, Item
from relayvm.export.promises import Promise
from relayvm.export.scope import Scope
from relayvm.ir.expr import Expr, Var
from relayvm.ir.types import Type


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
    promises: tuple[Promise, ...] = ()  # Those that are checked where this gives its result.

    @property
    def graph(self) -> Graph:
        return self.scope.graph

    def nested(self) -> Frame:
        """A frame for a new subgraph."""
        scope = Scope(Graph(self.graph), self.scope.known)
        return replace(self, scope=scope, items=self.items.new_child())

    def not_in_tail(self) -> Frame:
        return replace(self, loops=(), promises=())

    def enter(self, activation: Activation, args: Sequence[Item]) -> Frame:
        """A frame for a function's body, which is inlined here."""
        closure = activation.closure
        scope, items = Scope(self.graph, closure.sizes), closure.items.new_child()
        frame = Frame(scope, items, (*self.calls, activation), self.loops, self.promises)
        frame.bind(zip(closure.function.params, args, strict=True))
        stated = closure.function.checked_type.parts()[-1]
        return frame.promising(
            f"the result of {closure.name}", stated, closure.function.body.checked_type
        )

    def bind(self, variables: Iterable[tuple[Var, Item]]) -> None:
        for variable, item in variables:
            self.items[variable] = item
            self.scope.bind(variable.checked_type, item)

    def promising(self, name: str, stated: Type, proven: Type) -> Frame:
        """A frame that checks its result against one more type."""
        promise = Promise(name, stated, proven, self.scope.known)
        return replace(self, promises=(*self.promises, promise))

    def give(self, result: Item) -> Item:
        """The outcome that ends all the open loops, with this result."""
        for promise in self.promises:
            promise.check(self.graph, result)
        return self._ending(0, result)

    def _ending(self, first: int, result: Item) -> Item:
        for loop in self.loops[first:]:
            result = (self.graph.constant(False, "bool"), loop.state, result)
        return result

    def repeat(self, number: int, state: Item) -> Item:
        """The outcome that starts another iteration of one of the open loops."""
        return self._ending(number + 1, (self.graph.constant(True, "bool"), state, None))
