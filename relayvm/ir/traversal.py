"""Walking and rebuilding expressions of any depth, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from relayvm.errors import InputError
from relayvm.ir import relations
from relayvm.ir.adt import Constructor, Match
from relayvm.ir.expr import Call, Constant, Expr, Function, Let, Tuple, Var
from relayvm.ir.types import Dim, substitute_sizes, type_symbols
from relayvm.sizes import Symbol


def post_order(root: Expr, within: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each node once, after its children. A node that `within` refuses counts as a leaf."""
    seen = {root}
    stack = [(root, iter(root.children()))]
    while stack:
        node, children = stack[-1]
        for child in children:
            if child not in seen:
                seen.add(child)
                is_open = within is None or within(child)
                stack.append((child, iter(child.children() if is_open else ())))
                break
        else:
            stack.pop()
            yield node


def transform(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild `root` from the leaves up, passing each node through `change`. Sharing is kept."""
    done: dict[Expr, Expr] = {}
    for node in post_order(root):
        children = tuple(done[child] for child in node.children())
        done[node] = change(node if children == node.children() else node.with_children(children))
    return done[root]


def bind(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """`expr` with variables replaced. A function loses the parameters that are given values."""
    if isinstance(expr, Function):
        params = [param for param in expr.params if param not in values]
        body = bind(expr.body, values)
        return Function(params, body, expr.ret_type, expr.type_params, expr.attrs, expr.span)
    return transform(expr, lambda node: values.get(node, node) if isinstance(node, Var) else node)


def is_leaf(expr: Expr) -> bool:
    """Whether `expr` computes nothing from operands, so that sharing it makes no difference."""
    if isinstance(expr, Call):
        return isinstance(expr.op, Constructor) and not (expr.args or expr.attrs)
    return not (expr.fields if isinstance(expr, Tuple) else expr.children())


def binders(node: Expr) -> tuple[Var, ...]:
    """The variables that this node itself binds."""
    match node:
        case Let():
            return (node.var,)
        case Function():
            return node.params
        case Match():
            return tuple(variable for c in node.clauses for variable in c.lhs.variables())
    return ()


def free_vars(expr: Expr) -> list[Var]:
    """The variables that `expr` uses and does not bind, in order of first use."""
    nodes = list(post_order(expr))
    bound = {variable for node in nodes for variable in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]


def mentioned_symbols(expr: Expr) -> set[Symbol]:
    """The symbols in the attributes and variable types of `expr`, bound there or not."""
    found: set[Symbol] = set()
    for node in post_order(expr):
        if isinstance(node, Call):
            found |= node.attrs.symbols
        for variable in (node,) if isinstance(node, Var) else binders(node):
            found |= type_symbols(variable.checked_type)
    return found


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """`func` with the named parameters turned into constants."""
    values: dict[Var, Expr] = {}
    for name, given in params.items():
        found = [param for param in func.params if param.name_hint == name]
        if len(found) != 1:
            names = ", ".join(param.name_hint for param in func.params)
            raise InputError(f'"{name}" must name one parameter, but they are: {names}')
        value = given if isinstance(given, Constant) else Constant(np.array(given))
        if (declared := found[0].known_type) and not relations.fits(declared, value.checked_type):
            raise InputError(f'the parameter "{name}" must be {declared}, not {value.checked_type}')
        values[found[0]] = value
    return _with_values(func, values)


def _with_values(function: Function, values: Mapping[Var, Expr]) -> Function:
    """A parameter that has named sizes becomes a `let`, which still binds or checks them."""
    sized = [p for p in values if p.known_type is not None and type_symbols(p.known_type)]
    body = bind(function.body, {p: value for p, value in values.items() if p not in sized})
    numbers: dict[Symbol, Dim] = {}
    for param in reversed(sized):
        body = Let(param, values[param], body)
        pairs = relations.size_pairs(param.checked_type, values[param].checked_type)
        numbers |= {size: number for size, number in pairs if isinstance(size, Symbol)}
    params = [param for param in function.params if param not in values]
    result = function.ret_type and substitute_sizes(function.ret_type, numbers)
    return Function(params, body, result, function.type_params, function.attrs, function.span)
