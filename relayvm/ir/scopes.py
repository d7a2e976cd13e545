"""Where each node of a graph belongs, and which variables, sizes and type parameters it can see."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias

from relayvm.ir.adt import Constructor, Match
from relayvm.ir.expr import Constant, Expr, Function, GlobalVar, Let, Var
from relayvm.ir.nesting import Nested
from relayvm.ir.relations import binds
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TypeVar
from relayvm.sizes import Symbol

Name: TypeAlias = Var | Symbol | TypeVar


class Scope(Nested):
    """The body of a function, a `let` or a clause."""

    def __init__(self, parent: Scope | None = None, function: Function | None = None) -> None:
        super().__init__(parent)
        self.function: Function | None = function or (parent.function if parent else None)


class Scopes:
    """A node that is used in several scopes belongs to the innermost one that encloses them all."""

    def __init__(self, root: Expr) -> None:
        self.nodes = list(post_order(root))
        self.of: dict[Expr, Scope] = {root: Scope()}
        self.of_children: dict[Expr, list[Scope]] = {}  # Where a node uses each of its children.
        self.binder: dict[Var, Expr] = {}
        self.rebound: list[Var] = []
        self._introduced_by: dict[Name, list[Scope]] = defaultdict(list)
        for node in reversed(self.nodes):
            self.of_children[node] = self._open_scopes(node)
            for child, scope in zip(node.children(), self.of_children[node], strict=True):
                self.of[child] = self.of.get(child, scope).common(scope)

    def sees(self, scope: Scope, name: Name) -> bool:
        return any(outer.encloses(scope) for outer in reversed(self._introduced_by[name]))

    @cached_property
    def uses(self) -> Counter[Expr]:
        return Counter(child for node in self.nodes for child in node.children())

    @cached_property
    def captures(self) -> dict[Function, dict[Expr, None]]:
        """The variables and shared nodes that each function takes from outside, in order."""
        found: dict[Function, dict[Expr, None]] = defaultdict(dict)
        for node in self.nodes:
            for child, scope in zip(node.children(), self.of_children[node], strict=True):
                if isinstance(child, Constant | GlobalVar | Constructor):
                    continue
                home = self._home(child)
                while scope.function is not None and scope.function is not home.function:
                    found[scope.function][child] = None
                    scope = self.of[scope.function]
        return found

    def _home(self, node: Expr) -> Scope:
        if not isinstance(node, Var):
            return self.of[node]
        return self._introduced_by[node][0] if node in self.binder else Scope()

    def is_reused(self, symbol: Symbol) -> bool:
        """Whether several scopes each bind `symbol` for themselves."""
        return len(self._introduced_by[symbol]) > 1

    def is_recursive(self, let: Let) -> bool:
        return isinstance(let.value, Function) and let.var in self.captures[let.value]

    def _open_scopes(self, node: Expr) -> list[Scope]:
        here = self.of[node]
        match node:
            case Function():
                body = self._bind(Scope(here, node), node, node.params)
                for parameter in node.type_params:
                    self._introduced_by[parameter].append(body)
                return [body]
            case Let():
                body = self._bind(Scope(here), node, [node.var])
                return [body if isinstance(node.value, Function) else here, body]
            case Match():
                arms = [self._bind(Scope(here), node, c.lhs.variables()) for c in node.clauses]
                return [here, *arms]
        return [here] * len(node.children())

    def _bind(self, scope: Scope, binder: Expr, variables: Iterable[Var]) -> Scope:
        for variable in variables:
            if variable in self.binder:
                self.rebound.append(variable)
            self.binder[variable] = binder
            self._introduced_by[variable].append(scope)
            for symbol in binds(variable.type_annotation) if variable.type_annotation else ():
                if not self.sees(scope, symbol):
                    self._introduced_by[symbol].append(scope)
        return scope
