"""What the patterns of a `match` mean for types: what they bind, and which cases they miss."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from relayvm.errors import TypeCheckError
from relayvm.ir.adt import (
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from relayvm.ir.expr import Var
from relayvm.ir.types import (
    FuncType,
    TupleType,
    Type,
    TypeCall,
    substitute_sizes,
    substitute_types,
    type_symbols,
)

_ANYTHING = PatternWildcard()


def signature_of(constructor: Constructor) -> FuncType:
    if not isinstance(constructor.known_type, FuncType):
        raise TypeCheckError(f"the constructor {constructor.name_hint} is in no TypeData")
    return constructor.known_type


def field_types(pattern: PatternConstructor | PatternTuple, type_: Type) -> Sequence[Type]:
    """The types of the parts into which `pattern` splits a value of `type_`."""
    if isinstance(pattern, PatternTuple):
        if isinstance(type_, TupleType) and len(type_.fields) == len(pattern.patterns):
            return type_.fields
    elif isinstance(type_, TypeCall) and type_.func == pattern.constructor.belong_to:
        signature = signature_of(pattern.constructor)
        chosen = dict(zip(signature.type_params, type_.args, strict=False))
        own_sizes = dict.fromkeys(type_symbols(signature))  # Each value has its own.
        fields = [substitute_sizes(field, own_sizes) for field in signature.arg_types]
        return [substitute_types(field, chosen) for field in fields]
    raise TypeCheckError(f"the pattern {describe(pattern)} cannot match a value of type {type_}")


def variable_types(pattern: Pattern, type_: Type) -> Iterator[tuple[Var, Type]]:
    """Each variable of `pattern`, with the type of what it matches in a value of `type_`."""
    if isinstance(pattern, PatternVar):
        yield pattern.var, type_
    elif isinstance(pattern, PatternConstructor | PatternTuple):
        for part, field in zip(pattern.patterns, field_types(pattern, type_), strict=True):
            yield from variable_types(part, field)


def missing_cases(match: Match, data_types: Mapping[str, TypeData]) -> Iterator[Pattern]:
    """Patterns that together cover just the values that no clause fits."""
    rows = [[clause.lhs] for clause in match.clauses]
    return (case for (case,) in _missing_rows(rows, 1, data_types))


def _missing_rows(
    rows: list[list[Pattern]], width: int, data_types: Mapping[str, TypeData]
) -> Iterator[list[Pattern]]:
    """Splits on the first column, as in Maranget's "Warnings for pattern matching"."""
    if not rows:
        yield [_ANYTHING] * width
        return
    if any(not any(map(_is_test, row)) for row in rows):
        return
    first_test = next((row[0] for row in rows if _is_test(row[0])), _ANYTHING)
    for form in _alternatives(first_test, data_types):
        count = len(_parts(form))
        opened = [
            [*_parts(head if _is_test(head) else form), *rest]
            for head, *rest in rows
            if not _is_test(head) or _tag(head) == _tag(form)
        ]
        for case in _missing_rows(opened, width - 1 + count, data_types):
            yield [_with_parts(form, case[:count]), *case[count:]]


def _alternatives(test: Pattern, data_types: Mapping[str, TypeData]) -> list[Pattern]:
    """Every form that a value tested by `test` can have, with wildcards for its parts."""
    if not isinstance(test, PatternConstructor):
        return [_with_parts(test, [_ANYTHING] * len(_parts(test)))]
    name = test.constructor.belong_to.name_hint
    if name not in data_types:
        raise TypeCheckError(f"the module does not define the type {name}")
    constructors = data_types[name].constructors
    return [PatternConstructor(c, [_ANYTHING] * len(c.inputs)) for c in constructors]


def _is_test(pattern: Pattern) -> bool:
    return isinstance(pattern, PatternConstructor | PatternTuple)


def _tag(pattern: Pattern) -> int:
    return pattern.constructor.tag if isinstance(pattern, PatternConstructor) else 0


def _parts(pattern: Pattern) -> Sequence[Pattern]:
    return pattern.patterns if isinstance(pattern, PatternConstructor | PatternTuple) else ()


def _with_parts(form: Pattern, parts: Sequence[Pattern]) -> Pattern:
    if isinstance(form, PatternConstructor):
        return PatternConstructor(form.constructor, parts)
    return PatternTuple(parts) if isinstance(form, PatternTuple) else form


def describe(pattern: Pattern) -> str:
    """The form of a pattern, for messages."""
    parts = ", ".join(map(describe, _parts(pattern)))
    if isinstance(pattern, PatternConstructor):
        return pattern.constructor.name_hint + (f"({parts})" if parts else "")
    return f"({parts})" if isinstance(pattern, PatternTuple) else "_"
