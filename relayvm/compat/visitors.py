"""TVM's visitor classes, for users' own analyses and rewrites."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from relayvm.errors import InputError
from relayvm.ir.adt import Clause, Constructor, Match
from relayvm.ir.expr import (
    Call,
    Constant,
    Expr,
    Fatal,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relayvm.ir.op import Op
from relayvm.ir.traversal import binders

_HOOKS = {
    Var: "visit_var",
    GlobalVar: "visit_global_var",
    Constant: "visit_constant",
    Tuple: "visit_tuple",
    TupleGetItem: "visit_tuple_getitem",
    Function: "visit_function",
    Call: "visit_call",
    Let: "visit_let",
    If: "visit_if",
    Op: "visit_op",
    Constructor: "visit_constructor",
    Match: "visit_match",
    RefCreate: "visit_ref_create",
    RefRead: "visit_ref_read",
    RefWrite: "visit_ref_write",
    Fatal: "visit_fatal",
}

# Hooks call `visit` recursively, and Python limits recursion for each thread. So every this many
# levels, the visit goes on in a new thread while the old one waits.
_LEVELS_PER_THREAD = 64


class ExprFunctor:
    """`visit` calls the hook for a node's kind, such as `visit_call`, once for each node."""

    def __init__(self) -> None:
        self.memo_map: dict[Expr, Any] = {}
        self.__depth = 0

    def visit(self, expr: Expr) -> Any:
        name = next((_HOOKS[kind] for kind in type(expr).__mro__ if kind in _HOOKS), None)
        if name is None:
            raise InputError(f"only an expression can be visited, not {type(expr).__name__}")
        if not hasattr(self, name):
            raise NotImplementedError(f"{type(self).__name__} has no {name}")
        if expr not in self.memo_map:
            self.__depth += 1
            try:
                if self.__depth % _LEVELS_PER_THREAD:
                    self.memo_map[expr] = getattr(self, name)(expr)
                else:
                    with ThreadPoolExecutor(1) as thread:
                        work = thread.submit(copy_context().run, getattr(self, name), expr)
                    self.memo_map[expr] = work.result()
            finally:
                self.__depth -= 1
        return self.memo_map[expr]


def parts_of(expr: Expr) -> tuple[Expr, ...]:
    """What a visitor sees inside a node: its children, and also its variables or its operator."""
    if isinstance(expr, Call):
        return (expr.op, *expr.args)
    if isinstance(expr, Match):
        return (expr.data, *(x for c in expr.clauses for x in (*c.lhs.variables(), c.rhs)))
    return (*binders(expr), *expr.children())


class ExprVisitor(ExprFunctor):
    """A visitor whose hooks each visit the node's parts, until a subclass overrides them."""

    def _visit_parts(self, expr: Expr) -> None:
        for part in parts_of(expr):
            self.visit(part)

    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = _visit_parts
    visit_tuple = visit_tuple_getitem = visit_function = visit_call = _visit_parts
    visit_let = visit_if = visit_match = visit_fatal = _visit_parts
    visit_ref_create = visit_ref_read = visit_ref_write = _visit_parts


class ExprMutator(ExprFunctor):
    """A visitor whose hooks each rebuild the node from its visited parts, if those changed."""

    def _rebuild(self, expr: Expr) -> Expr:
        old = parts_of(expr)
        new = [self.visit(part) for part in old]
        if tuple(new) == old:
            return expr
        match expr:
            case Call():
                return Call(new[0], new[1:], expr.attrs, expr.type_args, expr.span)
            case Let():
                return Let(new[0], new[1], new[2], expr.span)
            case Function():
                return Function(
                    new[:-1], new[-1], expr.ret_type, expr.type_params, expr.attrs, expr.span
                )
            case Match():
                clauses = [
                    Clause(clause.lhs.map_variables(self.visit), self.visit(clause.rhs))
                    for clause in expr.clauses
                ]
                return Match(self.visit(expr.data), clauses, expr.complete, expr.span)
        return expr.with_children(new)

    visit_var = visit_global_var = visit_constant = visit_op = visit_constructor = _rebuild
    visit_tuple = visit_tuple_getitem = visit_function = visit_call = _rebuild
    visit_let = visit_if = visit_match = visit_fatal = _rebuild
    visit_ref_create = visit_ref_read = visit_ref_write = _rebuild
