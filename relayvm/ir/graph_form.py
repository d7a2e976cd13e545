"""From `let` to graph form, in which a value is used directly instead of through a variable."""

from __future__ import annotations

from collections import Counter

from relayvm.ir.adt import Constructor
from relayvm.ir.blocks import is_primitive
from relayvm.ir.checks import stated_types
from relayvm.ir.expr import Call, Expr, Fatal, Function, Let, RefCreate, RefRead, RefWrite
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.relations import binds, size_pairs
from relayvm.ir.scopes import Scopes
from relayvm.ir.traversal import post_order
from relayvm.ir.types import substitute_sizes, type_symbols
from relayvm.sizes import Symbol

_ON_REFERENCES = (RefCreate, RefRead, RefWrite)


def uses_references(module: IRModule) -> bool:
    nodes = (node for function in module.definitions.values() for node in post_order(function))
    return any(isinstance(node, _ON_REFERENCES) for node in nodes)


def to_graph_form(function: Function, *, has_effects: bool, max_uses: int = 0) -> Function:
    """Remove each `let` of a typed function that only names a value.

    With `has_effects`, any call may read or write a reference. With `max_uses`, a variable that
    has more uses stays.
    """
    scopes = Scopes(function)
    removed = _removable(scopes, has_effects, max_uses)
    values = {let.var: let.value for let in removed}
    done: dict[Expr, Expr] = {}
    for node in scopes.nodes:
        children = tuple(done[child] for child in node.children())
        if node in removed:
            done[node] = children[-1]
        elif node in values:
            done[node] = done[values[node]]
        else:
            done[node] = node if children == node.children() else node.with_children(children)
    return function.with_children([done[function.body]])


def _removable(scopes: Scopes, has_effects: bool, max_uses: int) -> set[Let]:
    uses = Counter(child for node in scopes.nodes for child in node.children())
    captured = {node for nodes in scopes.captures.values() for node in nodes}
    ordered: set[Expr] = set()  # Nodes whose place among the effects matters.
    pinned: set[Expr] = set()  # Nodes with a size that could mean another one elsewhere.
    named: set[Symbol] = set()  # Symbols that what stays has written out.
    removed: set[Let] = set()
    for node in scopes.nodes:  # A `let` comes after all that is in its scope.
        if _is_effect(node, has_effects) or (
            not isinstance(node, Function) and not ordered.isdisjoint(node.children())
        ):
            ordered.add(node)
        written = set[Symbol]().union(*(type_symbols(t) for t, _ in stated_types(node, scopes)))
        if any(map(scopes.is_reused, written)) or not pinned.isdisjoint(node.children()):
            pinned.add(node)
        if (
            isinstance(node, Let)
            and 0 < uses[node.var] <= (max_uses or uses[node.var])
            and node.var not in captured  # Else it would be computed at each call.
            and node.value not in ordered
            and node.value not in pinned
            and _only_names(node, scopes, named)
        ):
            removed.add(node)
            continue
        named |= written
        if isinstance(node, Call | Fatal):
            named |= (
                node.attrs.symbols if isinstance(node, Call) else type_symbols(node.checked_type)
            )
    return removed


def _is_effect(node: Expr, has_effects: bool) -> bool:
    if isinstance(node, Call):
        return has_effects and not (isinstance(node.op, Op | Constructor) or is_primitive(node.op))
    return isinstance(node, (Fatal, *_ON_REFERENCES))


def _only_names(let: Let, scopes: Scopes, named: set[Symbol]) -> bool:
    """Whether the variable's type checks nothing, widens nothing and binds no size in use."""
    stated, actual = let.var.checked_type, let.value.checked_type
    new = [symbol for symbol in binds(stated) if not scopes.sees(scopes.of[let], symbol)]
    if len(set(new)) < len(new) or not named.isdisjoint(new):
        return False
    plain = substitute_sizes(stated, dict.fromkeys(new))
    return plain == actual and all(size == found for size, found in size_pairs(plain, actual))
