"""Inlining the functions that are marked for it, and the groups that fusion made."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.ir.blocks import is_primitive
from relayvm.ir.checks import free_names
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Let, Var
from relayvm.ir.module import IRModule, reached_from, without_unused
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.relations import binds
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import mentioned_symbols, transform


def inline_marked(module: IRModule) -> IRModule:
    """Inline the globals that have the attribute `Inline`, unless recursive or polymorphic."""
    marked = {
        name: function
        for name, function in module.definitions.items()
        if function.attrs.get("Inline")
        and not function.type_params
        and name not in reached_from(module, [function])
    }

    def body_of(callee: Expr) -> Function | None:
        return marked.get(callee.name_hint) if isinstance(callee, GlobalVar) else None

    # A function reaches more globals than any that it calls, so this order puts callees first.
    for name in sorted(marked, key=lambda name: len(reached_from(module, [marked[name]]))):
        marked[name] = _inline(marked[name], body_of)
    module = module.map_functions(lambda function: _inline(function, body_of))
    return without_unused(module, [n for n in module.definitions if n not in marked or n == "main"])


def defuse(module: IRModule) -> IRModule:
    """Inline the groups that fusion made."""

    def body_of(callee: Expr) -> Function | None:
        return callee if isinstance(callee, Function) and is_primitive(callee) else None

    return module.map_functions(lambda function: _inline(function, body_of))


def _inline(function: Function, body_of: Callable[[Expr], Function | None]) -> Function:
    def change(node: Expr) -> Expr:
        if not isinstance(node, Call) or (callee := body_of(node.op)) is None:
            return node
        copier = Rewriter()
        if isinstance(node.op, GlobalVar):  # Its sizes are its own, whatever their names.
            copier.block.symbols = mentioned_symbols(callee)
        return _applied(copier.function(to_normal_form(callee)), node)

    inlined = function.with_children([transform(function.body, change)])
    return Rewriter().function(to_normal_form(inlined))


def _applied(function: Function, call: Call) -> Expr:
    """The body, with `let`s that bind and check what the call did. The arguments are atoms."""
    body = function.body
    if function.ret_type is not None:
        result = Var("", function.ret_type)
        body = Let(result, body, result, call.span)

    def binds_all_it_names(param: Var) -> bool:
        return free_names(param.checked_type) <= set(binds(param.checked_type))

    args = dict(zip(function.params, call.args, strict=True))
    for param in sorted(args, key=binds_all_it_names):  # From the innermost `let` outwards.
        body = Let(param, args[param], body, call.span)
    return body
