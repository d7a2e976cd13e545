"""Solving for unknown types.

Forms (constructors, ranks and dtypes) are unified. Sizes are not: an unknown takes the join of all
that flows into it, so it only ever widens, and repeating the same flows reaches a fixed point.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir import relations
from relayvm.ir.types import (
    Dim,
    FuncType,
    IncompleteType,
    RefType,
    TensorType,
    Type,
    substitute_sizes,
    walk_type,
)
from relayvm.sizes import Symbol


class _MismatchError(Exception):
    """Two types differ in form. The text, if any, says how."""


def unknowns_in(type_: Type) -> list[IncompleteType]:
    return [part for part in walk_type(type_) if isinstance(part, IncompleteType)]


class Unifier:
    """Solves unknown types. Each tensor in a solution has its own unknown, and so can widen."""

    def __init__(self) -> None:
        self.changes = 0
        self._solutions: dict[Type, Type] = {}

    def head(self, type_: Type) -> Type:
        """`type_` with its outermost layer solved, as far as that is known."""
        root = self._root(type_)
        return self._solutions.get(root, root) if isinstance(root, IncompleteType) else root

    def resolve(self, type_: Type) -> Type:
        type_ = self.head(type_)
        parts = type_.parts()
        return type_.with_parts([self.resolve(part) for part in parts]) if parts else type_

    def assume(self, type_: Type, form: Type) -> Type:
        """The head of `type_`, which becomes `form` if nothing is known of it."""
        if isinstance(unknown := self.head(type_), IncompleteType):
            self._solve(unknown, form)
        return self.head(type_)

    def flow(self, actual: Type, expected: Type, what: str) -> None:
        """Record that a value of type `actual` is used as one of type `expected`."""
        try:
            self._flow(actual, expected)
        except _MismatchError as error:
            misfit = f"must be {self.resolve(expected)}, but is {self.resolve(actual)}"
            raise TypeCheckError(f"{what} {str(error) or misfit}") from None

    def sizes_given(self, callee: FuncType, args: Sequence[Type]) -> dict[Symbol, Dim]:
        """What a call on `args` makes of the symbols that `callee`'s parameters bind."""
        values = relations.choose_sizes(callee, list(map(self.resolve, args)))
        return {s: None for arg in callee.arg_types for s in relations.binds(arg)} | values

    def confine(self, type_: Type, is_visible: Callable[[Symbol], bool]) -> None:
        """Widen the solved sizes within `type_` that name a symbol which is not visible."""
        root, head = self._root(type_), self.head(type_)
        if isinstance(root, IncompleteType) and isinstance(head, TensorType):
            used = sizes.symbols(*(dim for dim in head.shape if dim is not None))
            hidden = dict.fromkeys(symbol for symbol in used if not is_visible(symbol))
            self._solve(root, substitute_sizes(head, hidden))
        for part in head.parts():
            self.confine(part, is_visible)

    def _root(self, type_: Type) -> Type:
        """The last of a chain of unknowns that stand for each other."""
        chain = []
        while isinstance(type_, IncompleteType) and isinstance(
            alias := self._solutions.get(type_), IncompleteType
        ):
            chain.append(type_)
            type_ = alias
        self._solutions.update(dict.fromkeys(chain, type_))
        return type_

    def _solve(self, unknown: Type, solution: Type) -> None:
        if unknown is not solution and self._solutions.get(unknown) != solution:
            self._solutions[unknown] = solution
            self.changes += 1

    def _flow(self, actual: Type, expected: Type) -> None:
        source, target = self.head(actual), self.head(expected)
        if source is target:
            return
        if isinstance(target, IncompleteType):
            self._take_form(target, source)
        elif isinstance(source, IncompleteType):
            self._take_form(source, target)
        source, target = self.head(source), self.head(target)

        if not relations.same_form(source, target):
            raise _MismatchError
        if isinstance(target, TensorType) and isinstance(self._root(expected), IncompleteType):
            self._solve(self._root(expected), relations.join(target, source))
        elif isinstance(source, FuncType) and isinstance(target, FuncType):
            self._flow_function(source, target)
        else:
            for part, expected_part in zip(source.parts(), target.parts(), strict=True):
                self._flow(part, expected_part)
                if isinstance(target, RefType):  # It is written as well as read.
                    self._flow(expected_part, part)

    def _flow_function(self, source: FuncType, target: FuncType) -> None:
        """Record the flows of a call of `source` by whoever expects `target`."""
        if source.type_params and target.type_params:
            *params, result = relations.parts_like(self.resolve(source), target)
            source = FuncType(params, result)
        callers_own = {s: None for arg in target.arg_types for s in relations.binds(arg)}
        args = [substitute_sizes(arg, callers_own) for arg in target.arg_types]
        given = self.sizes_given(source, args)
        for arg, declared in zip(args, source.arg_types, strict=True):
            self._flow(arg, substitute_sizes(declared, given))
        result = self.resolve(source.ret_type) if given else source.ret_type
        self._flow(substitute_sizes(result, given), target.ret_type)

    def _take_form(self, unknown: IncompleteType, model: Type) -> None:
        if isinstance(model, TensorType):
            self._solve(unknown, TensorType(model.shape, model.dtype))
        elif not model.parts():
            self._solve(unknown, model)
        elif unknown in unknowns_in(self.resolve(model)):
            raise _MismatchError("would have a type that contains itself")
        else:
            self._solve(unknown, model.with_parts([IncompleteType() for _ in model.parts()]))
