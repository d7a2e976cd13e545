"""Replacing the matches of a dataflow pattern, or moving each into a function."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relayvm.compat.patterns import DFPattern, Found, find
from relayvm.errors import InputError
from relayvm.ir.equality import structural_equal
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Let, Var
from relayvm.ir.infer import with_types
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.traversal import free_vars, post_order

_PARTITIONED = "PartitionedFromPattern"
_MAX_ROUNDS = 100


class DFPatternCallback:
    """A rewrite rule. Subclasses set `pattern` and override `callback`."""

    pattern: DFPattern

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def callback(self, pre: Expr, post: Expr, node_map: Mapping[DFPattern, Sequence[Expr]]) -> Expr:
        """What replaces the match `pre`. `post` and `node_map` have its operands rewritten."""
        raise NotImplementedError(f"{type(self).__name__} needs a callback method")

    def rewrite(self, expr: Expr) -> Expr:
        return rewrite(self, expr)


def rewrite(
    callbacks: DFPatternCallback | Sequence[DFPatternCallback],
    expr: Expr,
    mod: IRModule | None = None,
) -> Expr:
    """Apply the callbacks in turn until nothing changes. `mod` defines what `expr` refers to."""
    active = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]
    for _ in range(_MAX_ROUNDS):
        has_changed = False
        for callback in list(active):
            before = with_types(expr, mod) if callback.require_type else expr
            expr = _apply(callback, before)
            if expr is not before and not structural_equal(expr, before):
                has_changed = True
                if callback.rewrite_once:
                    active.remove(callback)
        if not has_changed:
            return expr
    raise InputError(
        f"the callbacks still change the program after {_MAX_ROUNDS} rounds; "
        f"pass rewrite_once=True to one whose result matches its own pattern"
    )


def _apply(callback: DFPatternCallback, expr: Expr) -> Expr:
    def replace(pre: Expr, found: Found, done: Mapping[Expr, Expr]) -> Expr:
        node_map = {p: [done.get(node, node) for node in nodes] for p, nodes in found.nodes.items()}
        return callback.callback(pre, done[pre], node_map)

    return _replace_matches(callback.pattern, expr, replace)


def partition(
    pattern: DFPattern,
    expr: Expr,
    attrs: Mapping[str, Any] | None = None,
    check: Callable[[Expr], bool] = lambda root: True,
) -> Expr:
    """`expr` with each match that passes `check` moved into a function with `attrs`."""
    numbers = itertools.count()

    def replace(pre: Expr, found: Found, done: Mapping[Expr, Expr]) -> Expr:
        if pre not in found.inner or not check(pre):
            return done[pre]
        inner = {done[node] for node in found.inner}
        operands = [done.get(node, node) for node in found.operands]
        return _outlined(done[pre], inner, operands, next(numbers), attrs)

    return _replace_matches(pattern, expr, replace)


def _outlined(
    root: Expr,
    inner: set[Expr],
    operands: Sequence[Expr],
    number: int,
    attrs: Mapping[str, Any] | None,
) -> Call:
    """A call of a new function whose body is the `inner` nodes of `root`."""
    has_blocks = any(isinstance(node, If | Let) for node in inner)  # Nothing may leave a block.
    outer = [x for x in operands if x not in inner and not isinstance(x, Op | Function)]
    params: dict[Any, Var] = {
        arg: Var(f"FunctionVar_{number}_{position}", arg.known_type)
        for position, arg in enumerate(free_vars(root) if has_blocks else dict.fromkeys(outer))
    }
    copies: dict[Expr, Expr] = dict(params)
    for node in post_order(root, within=lambda node: node not in params):
        if node not in params:
            copies[node] = node.with_children([copies[x] for x in node.children()])
    name = "".join(map(_name_in_pattern, post_order(copies[root])))
    marks = {_PARTITIONED: name, **(attrs or {})}
    function = Function(list(params.values()), copies[root], attrs=marks)
    return Call(function, list(params), span=root.span)


def _name_in_pattern(node: Expr) -> str:
    if isinstance(node, Call):
        return f"{getattr(node.op, 'name', 'Call')}_"
    if isinstance(node, Function):
        return "Function"
    return f"{type(node).__name__}{getattr(node, 'index', '')}_" if node.children() else ""


def _replace_matches(
    pattern: DFPattern, root: Expr, replace: Callable[[Expr, Found, Mapping[Expr, Expr]], Expr]
) -> Expr:
    nodes = list(post_order(root, within=lambda node: not _is_partition(node)))
    matches = _separate_matches(pattern, nodes)
    done: dict[Expr, Expr] = {}
    for node in nodes:
        children = tuple(done.get(child, child) for child in node.children())
        done[node] = node if children == node.children() else node.with_children(children)
        if node in matches:
            done[node] = replace(node, matches[node], done)
    return done[root]


def _is_partition(node: Expr) -> bool:
    return isinstance(node, Function) and _PARTITIONED in node.attrs


def _separate_matches(pattern: DFPattern, nodes: Sequence[Expr]) -> dict[Expr, Found]:
    """Matches from the result backwards, without any whose inner values are used beyond it."""
    users: dict[Expr, set[Expr]] = defaultdict(set)
    for node in nodes:
        for child in node.children():
            users[child].add(node)
    matches: dict[Expr, Found] = {}
    taken: set[Expr] = set()
    for node in reversed(nodes):
        if node not in taken and (found := find(pattern, node)) is not None:
            hidden = {x for x in found.inner if x is not node and not isinstance(x, Constant)}
            outsiders = {user for x in hidden for user in users[x]} - found.inner
            if hidden.isdisjoint(taken) and _lead_only_to(node, outsiders, users):
                matches[node] = found
                taken |= hidden
    return matches


def _lead_only_to(root: Expr, nodes: set[Expr], users: Mapping[Expr, set[Expr]]) -> bool:
    """Whether the values of `nodes` reach the program's result only by way of `root`."""
    seen, pending = {root, *nodes}, list(nodes)
    while pending:
        if not (later := users[pending.pop()]):
            return False
        pending += later - seen
        seen |= later
    return True
