"""Walking and rebuilding expressions of any depth, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from relayvm.ir.adt import Match
from relayvm.ir.expr import Call, Expr, Function, Let, Var
from relayvm.ir.types import type_symbols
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
