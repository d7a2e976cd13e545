"""Type inference: solve for what is not annotated, then build the program again with annotations.

Nodes type themselves as they are built, so that second step also checks the solution.
"""

from __future__ import annotations

from collections.abc import Mapping

from relayvm.errors import TypeCheckError
from relayvm.ir import relations
from relayvm.ir.adt import Clause, Match
from relayvm.ir.checks import check_data_types, check_names, check_typed, located
from relayvm.ir.constraints import Constraints, call_on
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Let, Var
from relayvm.ir.matching import variable_types
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.scopes import Scopes
from relayvm.ir.traversal import free_vars
from relayvm.ir.types import UNIT, FuncType, IncompleteTensor, Type, TypeCall, exact_key, map_type
from relayvm.ir.unification import Unifier, unknowns_in


def infer_types(module: IRModule) -> IRModule:
    """`module` with a type on every node. Functions that are typed already are only checked."""
    for data in module.data_types.values():
        for constructor in data.constructors:
            check_data_types(constructor.checked_type, module.data_types)
    scopes = {name: Scopes(function) for name, function in module.definitions.items()}
    for name in scopes:
        check_names(name, scopes[name], module.definitions, module.data_types)
    if names := _untyped_functions(module, scopes):
        typed = _annotate(module, {name: scopes[name] for name in names})
        module = module.with_functions(module.definitions | typed)
        scopes |= {name: Scopes(function) for name, function in typed.items()}
    for name in scopes:
        check_typed(name, scopes[name], module.data_types)
    return module


def with_types(expr: Expr, module: IRModule | None = None) -> Expr:
    """One expression with a type on every node. It may have free variables."""
    if expr.known_type is not None:
        return expr
    module, name = module or IRModule(), "(expression)"
    functions = module.definitions | {name: Function(free_vars(expr), expr)}
    return infer_types(module.with_functions(functions))[name].body


def _untyped_functions(module: IRModule, scopes: Mapping[str, Scopes]) -> list[str]:
    """The functions that lack a type or rely on one that may change, with callees first."""
    uses = {name: [n for n in s.nodes if isinstance(n, GlobalVar)] for name, s in scopes.items()}
    untyped: dict[str, None] = {}
    order = _callees_first({name: [use.name_hint for use in uses[name]] for name in uses})
    while found := [
        name
        for name in order
        if name not in untyped
        and (
            module[name].known_type is None
            or any(u.name_hint in untyped or _is_stale(u, module[u]) for u in uses[name])
        )
    ]:
        untyped |= dict.fromkeys(found)
    return [name for name in order if name in untyped]


def _callees_first(callees: Mapping[str, list[str]]) -> list[str]:
    order: dict[str, None] = {}
    seen: set[str] = set()
    pending = [(name, False) for name in reversed(list(callees))]
    while pending:
        name, is_finished = pending.pop()
        if is_finished:
            order[name] = None
        elif name not in seen:
            seen.add(name)
            pending += [(name, True), *((callee, False) for callee in callees[name])]
    return list(order)


def _is_stale(use: GlobalVar, definition: Function) -> bool:
    """Whether `use` promises more than `definition` gives, as after replacing a function."""
    stated, actual = use.known_type, definition.known_type
    if stated is None or actual is None or not relations.fits(stated, actual):
        return True
    return exact_key(relations.join(stated, actual)) != exact_key(stated)


def _annotate(module: IRModule, scopes: Mapping[str, Scopes]) -> dict[str, Function]:
    unifier = Unifier()
    signatures = {name: f.known_type for name, f in module.definitions.items() if f.known_type}
    functions = [Constraints(name, scopes[name], unifier, signatures) for name in scopes]
    signatures |= {each.name: each.signature(module[each.name]) for each in functions}

    changes = None
    while changes != unifier.changes:
        changes = unifier.changes
        for each in functions:
            each.visit()
    for each in functions:
        _require_solved(each)
    return {each.name: _Annotator(each).rebuild() for each in functions}


def _require_solved(constraints: Constraints) -> None:
    if constraints.refusals:
        raise constraints.refusals[0]
    for node in constraints.scopes.nodes:
        if isinstance(node, Function):
            types = constraints.signature(node).arg_types
            for param, type_ in zip(node.params, types, strict=True):
                solved = constraints.unifier.resolve(type_)
                if node is not constraints.scopes.nodes[-1]:  # No caller outside can be misled.
                    solved = map_type(solved, _without_type_args)
                if problem := _problem_with(param, solved):
                    raise located(TypeCheckError(problem), constraints.name, node)


def _without_type_args(type_: Type) -> Type:
    """Those that stay open, as for an empty list, will be the unit type."""
    return type_.func if isinstance(type_, TypeCall) else type_


def _problem_with(param: Var, solved: Type) -> str | None:
    if unknowns_in(solved):
        return f"nothing determines the type of %{param.name_hint}; annotate it"
    stated = param.type_annotation
    if isinstance(stated, IncompleteTensor) and getattr(solved, "dtype", None) != stated.dtype:
        return f"%{param.name_hint} has dtype {stated.dtype}, but is used as {solved}"
    return None


class _Annotator:
    """Builds a function again with its solved types. Nodes that need no change are kept."""

    def __init__(self, constraints: Constraints) -> None:
        self._constraints, self._scopes = constraints, constraints.scopes
        self._done: dict[Expr, Expr] = {}
        self._variables: dict[Var, Var] = {}
        self._globals: dict[str, GlobalVar] = {}
        lets = [node for node in self._scopes.nodes if isinstance(node, Let)]
        self._recursive = {let.value for let in lets if self._scopes.is_recursive(let)}

    def rebuild(self) -> Function:
        for node in self._scopes.nodes:
            try:
                self._done[node] = self._rebuilt(node)
            except TypeCheckError as error:
                raise located(error, self._constraints.name, node) from None
        root = self._done[self._scopes.nodes[-1]]
        assert isinstance(root, Function)
        return root

    def _solved(self, type_: Type) -> Type:
        """What is still open, such as the elements of a list that stays empty, is the unit type."""
        unifier = self._constraints.unifier
        for unknown in unknowns_in(unifier.resolve(type_)):
            unifier.assume(unknown, UNIT)
        return unifier.resolve(type_)

    def _rebuilt(self, node: Expr) -> Expr:
        children = tuple(self._child(node, *each) for each in enumerate(node.children()))
        match node:
            case Var():
                return self._variable(node)
            case GlobalVar(name_hint=name):
                type_ = self._solved(self._constraints.signatures[name])
                return self._globals.setdefault(name, GlobalVar(name, type_))
            case Function():
                return self._function(node, children[0])
            case _ if children == node.children() and node.known_type is not None:
                return node
            case Let():
                return Let(self._variable(node.var), children[0], children[1], node.span)
            case Match():
                patterns = [clause.lhs.map_variables(self._variable) for clause in node.clauses]
                clauses = list(map(Clause, patterns, children[1:]))
                return Match(children[0], clauses, node.complete, node.span)
            case Call(op=Op()):
                return call_on(node, children)
            case Call():
                type_args = [self._solved(t) for t in self._constraints.type_args[node]]
                return Call(children[0], children[1:], node.attrs, type_args, node.span)
        return node.with_children(children)

    def _child(self, node: Expr, position: int, child: Expr) -> Expr:
        instance = self._constraints.instances.get((node, position))
        if instance is None:
            return self._done[child]
        return _at_one_type(self._done[child], self._solved(instance))

    def _function(self, function: Function, body: Expr) -> Function:
        result = function.ret_type
        if result or function in self._recursive or function is self._scopes.nodes[-1]:
            result = self._solved(self._constraints.signature(function).ret_type)
        params = [self._variable(param) for param in function.params]
        return Function(params, body, result, function.type_params, function.attrs, function.span)

    def _variable(self, variable: Var) -> Var:
        if variable.known_type is not None:
            return variable
        if variable not in self._variables:
            self._variables[variable] = Var(
                variable.name_hint, self._variable_type(variable), variable.span
            )
        return self._variables[variable]

    def _variable_type(self, variable: Var) -> Type:
        if variable.type_annotation is not None:
            return self._solved(variable.type_annotation)
        match binder := self._scopes.binder[variable]:
            case Function(params=params):
                types = self._constraints.signature(binder).arg_types
                return self._solved(types[params.index(variable)])
            case Let(value=Function() as function) if function in self._recursive:
                return self._solved(self._constraints.signature(function))
            case Let():
                return self._done[binder.value].checked_type
        assert isinstance(binder, Match)
        data = self._done[binder.data].checked_type
        return dict(pair for c in binder.clauses for pair in variable_types(c.lhs, data))[variable]


def _at_one_type(polymorphic: Expr, instance: Type) -> Expr:
    """A plain function of type `instance` that calls `polymorphic`."""
    assert isinstance(instance, FuncType)
    declared = polymorphic.checked_type
    assert isinstance(declared, FuncType)
    found = dict(relations.leaf_pairs(declared, instance))
    type_args = [found.get(parameter, UNIT) for parameter in declared.type_params]
    callee = Var("f", declared) if polymorphic.children() else polymorphic
    params = [Var("x", type_) for type_ in instance.arg_types]
    function = Function(params, Call(callee, params, type_args=type_args))
    if isinstance(callee, Var) and callee is not polymorphic:
        return Let(callee, polymorphic, function)
    return function
