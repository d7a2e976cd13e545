"""Algebraic data types: their definitions, constructors, patterns and `match`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from relayvm.errors import TypeCheckError
from relayvm.ir import relations
from relayvm.ir.expr import Expr, Span, Var
from relayvm.ir.types import FuncType, GlobalTypeVar, Type, TypeVar


class Constructor(Expr):
    """A function that makes a value of a data type. It gets its tag and type from `TypeData`."""

    def __init__(self, name_hint: str, inputs: Sequence[Type], belong_to: GlobalTypeVar) -> None:
        self.name_hint, self.inputs, self.belong_to = name_hint, tuple(inputs), belong_to
        self.tag = -1


class TypeData:
    """The definition of a data type. A constructor's tag is its position here."""

    def __init__(
        self,
        header: GlobalTypeVar,
        type_vars: Sequence[TypeVar],
        constructors: Sequence[Constructor],
    ) -> None:
        self.header, self.type_vars, self.constructors = (
            header,
            tuple(type_vars),
            tuple(constructors),
        )
        for tag, constructor in enumerate(self.constructors):
            constructor.tag = tag
            constructor.known_type = FuncType(constructor.inputs, header(*type_vars), type_vars)


class Pattern:
    """The base of the patterns that `match` tests a value against."""

    def variables(self) -> Iterator[Var]:
        yield from ()

    def map_variables(self, change: Callable[[Var], Var]) -> Pattern:
        return self


@dataclass(frozen=True)
class PatternWildcard(Pattern):
    """Fits any value."""


@dataclass(frozen=True)
class PatternVar(Pattern):
    """Fits any value, and binds it to `var`."""

    var: Var

    def variables(self) -> Iterator[Var]:
        yield self.var

    def map_variables(self, change: Callable[[Var], Var]) -> Pattern:
        return PatternVar(change(self.var))


class PatternTuple(Pattern):
    """Fits a tuple whose fields fit `patterns`."""

    def __init__(self, patterns: Sequence[Pattern] | None = None) -> None:
        self.patterns = tuple(patterns or ())

    def variables(self) -> Iterator[Var]:
        for pattern in self.patterns:
            yield from pattern.variables()

    def map_variables(self, change: Callable[[Var], Var]) -> Pattern:
        return PatternTuple([pattern.map_variables(change) for pattern in self.patterns])


class PatternConstructor(Pattern):
    """Fits a value of this constructor whose fields fit `patterns`."""

    def __init__(self, constructor: Constructor, patterns: Sequence[Pattern] | None = None) -> None:
        self.constructor, self.patterns = constructor, tuple(patterns or ())
        if len(self.patterns) != len(constructor.inputs):
            raise TypeCheckError(
                f"{constructor.name_hint} has {len(constructor.inputs)} fields, "
                f"but its pattern has {len(self.patterns)}"
            )

    def variables(self) -> Iterator[Var]:
        for pattern in self.patterns:
            yield from pattern.variables()

    def map_variables(self, change: Callable[[Var], Var]) -> Pattern:
        return PatternConstructor(
            self.constructor, [p.map_variables(change) for p in self.patterns]
        )


@dataclass(frozen=True)
class Clause:
    """One case of a `Match`: if the pattern `lhs` fits, the result is `rhs`."""

    lhs: Pattern
    rhs: Expr


class Match(Expr):
    """Runs the first clause that fits. Unless `complete`, having none is a run-time error."""

    def __init__(
        self, data: Expr, clauses: Sequence[Clause], complete: bool = True, span: Span | None = None
    ) -> None:
        self.data, self.clauses, self.complete = data, tuple(clauses), complete
        self._finish(span)

    def children(self) -> tuple[Expr, ...]:
        return (self.data, *(clause.rhs for clause in self.clauses))

    def with_children(self, children: Sequence[Expr]) -> Expr:
        clauses = [Clause(c.lhs, rhs) for c, rhs in zip(self.clauses, children[1:], strict=True)]
        return Match(children[0], clauses, self.complete, self.span)

    def _infer(self, *children: Type) -> Type | None:
        if not self.clauses:
            raise TypeCheckError("a match needs at least one clause")
        data, *arms = children
        for position, clause in enumerate(self.clauses):
            for variable in clause.lhs.variables():
                if variable.known_type is None:
                    return None
                arms[position] = relations.leave_scope(arms[position], variable.known_type, data)
        return reduce(relations.join, arms)
