"""The rules that a node cannot check as it is built, because they depend on what surrounds it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from itertools import islice

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.adt import Constructor, Match, TypeData
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Let, Var
from relayvm.ir.matching import describe, missing_cases, signature_of, variable_types
from relayvm.ir.op import Op
from relayvm.ir.relations import binds, require_fit
from relayvm.ir.scopes import Scope, Scopes
from relayvm.ir.types import FuncType, TensorType, Type, TypeCall, TypeVar, walk_type
from relayvm.sizes import Symbol

_MAX_CASES_LISTED = 10


def located(error: TypeCheckError, name: str, node: Expr) -> TypeCheckError:
    """`error`, saying in which function and at which node it arose."""
    is_new = node.span is not None and f"at {node.span}" not in str(error)
    return TypeCheckError(f"{error}\n  " + (f"at {node.span}, " if is_new else "") + f"in @{name}")


def check_names(
    name: str, scopes: Scopes, functions: Container[str], data_types: Mapping[str, TypeData]
) -> None:
    """Check that every variable is bound once, around its uses, and that every global exists."""
    node: Expr
    try:
        for node in scopes.rebound:
            raise TypeCheckError(f"%{node.name_hint} is bound twice; make a new variable")
        for node in scopes.nodes:
            match node:
                case Var() if not scopes.sees(scopes.of[node], node):
                    raise TypeCheckError(f"%{node.name_hint} is used where nothing binds it")
                case GlobalVar() if node.name_hint not in functions:
                    raise TypeCheckError(f"the module has no function @{node.name_hint}")
                case Constructor():
                    check_data_types(signature_of(node), data_types)
                case Op():
                    raise TypeCheckError(
                        f"{node.name} is an operator, not a value; wrap it in a fn"
                    )
    except TypeCheckError as error:
        raise located(error, name, node) from None


def check_typed(name: str, scopes: Scopes, data_types: Mapping[str, TypeData]) -> None:
    """Check that types and attributes name only what is in scope, and that matches are sound."""
    for node in scopes.nodes:
        try:
            if isinstance(node, Match):
                _check_clauses(node, data_types)
            if isinstance(node, Call) and node.attrs:
                _check_visible(set(node.attrs.symbols), scopes.of[node], scopes)
            for type_, scope in stated_types(node, scopes):
                check_data_types(type_, data_types)
                _check_visible(free_names(type_), scope, scopes)
        except TypeCheckError as error:
            raise located(error, name, node) from None


def check_data_types(type_: Type, data_types: Mapping[str, TypeData]) -> None:
    for part in walk_type(type_):
        if isinstance(part, TypeCall):
            name = part.func.name_hint
            if name not in data_types:
                raise TypeCheckError(f"the module does not define the type {name}")
            if len(part.args) != (count := len(data_types[name].type_vars)):
                raise TypeCheckError(f"{name} takes {count} type arguments, not {len(part.args)}")


def free_names(type_: Type) -> set[Symbol | TypeVar]:
    """The sizes and type parameters that `type_` takes from its surroundings."""
    if isinstance(type_, TypeVar):
        return {type_}
    if isinstance(type_, TensorType):
        stated = (*type_.shape, *(type_.values or ()))
        return set(sizes.symbols(*(size for size in stated if size is not None)))
    found = {name for part in type_.parts() for name in free_names(part)}
    if isinstance(type_, FuncType):
        found.difference_update(type_.type_params, *map(binds, type_.arg_types))
    return found


def stated_types(node: Expr, scopes: Scopes) -> Iterator[tuple[Type, Scope]]:
    """The types that are written at `node`, each with the scope that it is read in."""
    inner = scopes.of_children[node]
    stated: list[tuple[Type | None, Scope]] = []
    match node:
        case Call():
            stated = [(type_, scopes.of[node]) for type_ in node.type_args]
        case Let():
            stated = [(node.var.type_annotation, inner[1])]
        case Function():
            types = [*(param.type_annotation for param in node.params), node.ret_type]
            stated = [(type_, inner[0]) for type_ in types]
        case Match():
            for clause, scope in zip(node.clauses, inner[1:], strict=True):
                stated += [(var.type_annotation, scope) for var in clause.lhs.variables()]
    return ((type_, scope) for type_, scope in stated if type_ is not None)


def _check_visible(names: set[Symbol | TypeVar], scope: Scope, scopes: Scopes) -> None:
    for name in sorted((name for name in names if not scopes.sees(scope, name)), key=str):
        if isinstance(name, TypeVar):
            raise TypeCheckError(f"the type {name.name_hint} is not a parameter of this function")
        raise TypeCheckError(
            f"the size {name} is used out of scope; write ? instead, "
            f"or bind it first as a whole size of a tensor variable"
        )


def _check_clauses(match: Match, data_types: Mapping[str, TypeData]) -> None:
    for clause in match.clauses:
        for variable, type_ in variable_types(clause.lhs, match.data.checked_type):
            require_fit(variable.checked_type, type_, f"%{variable.name_hint}")
    cases = missing_cases(match, data_types) if match.complete else iter(())
    if listed := [describe(case) for case in islice(cases, _MAX_CASES_LISTED)]:
        more = " and others" if next(cases, None) else ""
        raise TypeCheckError(
            f"this match has no clause for {', '.join(listed)}{more}; "
            f"add them, or write match? to fail at run time instead"
        )
