"""Checking the sizes that a function states for its result, and a data type for its fields.

A `let` checks what its variable's type states, so each unproven claim gets a `let` of its own.
"""

from __future__ import annotations

from relayvm.ir.adt import Constructor, Match
from relayvm.ir.blocks import (
    Binding,
    is_function_call,
    is_primitive,
    join_block,
    operand_count,
    split_block,
    tail_step,
)
from relayvm.ir.expr import Call, Expr, Fatal, Function, GlobalVar, If, Var
from relayvm.ir.matching import signature_of
from relayvm.ir.module import IRModule, reached_from
from relayvm.ir.passes import compiler_pass
from relayvm.ir.relations import size_pairs
from relayvm.ir.traversal import transform
from relayvm.ir.types import (
    TupleType,
    Type,
    substitute_sizes,
    substitute_types,
    type_symbols,
    without_sizes,
)
from relayvm.sizes import Symbol


@compiler_pass("CheckPromises", opt_level=0)
def check_promises(module: IRModule) -> IRModule:
    """A tail call that may be part of a loop stays one, and whatever uses its result checks that.

    A host does not, so an entry point that might end in such a call becomes a caller that does.
    """
    checkers = {name: _Checker(module, name) for name in module.definitions}
    functions = {name: checkers[name].function(f) for name, f in module.definitions.items()}
    if not any(checker.leaves_check_to_caller for checker in checkers.values()):
        return module.with_functions(functions)
    inner: dict[str, str] = {}
    for name in filter(lambda name: _states_sizes(functions[name]), functions):
        new_name = f"{name}_unchecked"
        while new_name in functions or new_name in inner.values():
            new_name += "_"
        inner[name] = new_name
    return module.with_functions(_behind_checks(functions, inner))


def _states_sizes(function: Function) -> bool:
    result = function.checked_type.parts()[-1]
    return result != without_sizes(result)


def _behind_checks(functions: dict[str, Function], inner: dict[str, str]) -> dict[str, Function]:
    """Move functions to their `inner` names, and put a call and a check under the old ones."""

    def redirect(node: Expr) -> Expr:
        is_moved = isinstance(node, GlobalVar) and node.name_hint in inner
        return GlobalVar(inner[node.name_hint], node.checked_type) if is_moved else node  # type: ignore[attr-defined]

    result = {name: f.with_children([transform(f.body, redirect)]) for name, f in functions.items()}
    for name, new_name in inner.items():
        function = result[name]
        params = [Var(param.name_hint, param.checked_type, param.span) for param in function.params]
        callee = GlobalVar(new_name, function.checked_type)
        call = Call(callee, params, None, function.type_params, function.span)
        found, checked = (
            Var("", without_sizes(call.checked_type)),
            Var("result", call.checked_type),
        )
        body = join_block([Binding(found, call), Binding(checked, found)], checked)
        result[new_name] = function.with_attr("Lifted", 1)  # So it is no entry point.
        result[name] = Function(
            params, body, function.ret_type, function.type_params, function.attrs, function.span
        )
    return result


class _Checker:
    def __init__(self, module: IRModule, name: str) -> None:
        self._module, self._name = module, name
        self.leaves_check_to_caller = False

    def function(self, function: Function) -> Function:
        return function.with_children([self._block(function.body, function.ret_type)])

    def _block(self, block: Expr, promised: Type | None) -> Expr:
        bindings, result = split_block(block)
        if promised is not None and _is_proven(promised, result.checked_type):
            promised = None
        steps: list[Binding] = []
        tail = tail_step(bindings, result)
        for var, value in bindings:
            is_tail = tail is not None and var is tail.var
            if isinstance(value, Function) and not is_primitive(value):
                value = self.function(value)
            elif isinstance(value, If | Match):
                children, count = value.children(), operand_count(value)
                arms = [self._block(arm, promised if is_tail else None) for arm in children[count:]]
                value = value.with_children([*children[:count], *arms])
            elif isinstance(value, Call) and isinstance(value.op, Constructor):
                value = _with_checked_fields(value, value.op, steps)
            steps.append(Binding(var, value))
            if is_tail and promised and self._may_loop(value):
                promised, self.leaves_check_to_caller = None, True
            elif is_tail and isinstance(value, If | Match | Fatal):
                promised = None
        if promised is not None:
            steps.append(Binding(Var("result", promised), result))
            result = steps[-1].var
        return join_block(steps, result)

    def _may_loop(self, value: Expr) -> bool:
        if not is_function_call(value):
            return False
        is_known = isinstance(value.op, GlobalVar)
        return not is_known or self._name in reached_from(self._module, [value.op])


def _with_checked_fields(call: Call, constructor: Constructor, steps: list[Binding]) -> Expr:
    fields = TupleType(constructor.inputs)
    own = {symbol: Symbol(symbol.name) for symbol in type_symbols(fields)}  # For this one value.
    chosen = dict(
        zip(signature_of(constructor).type_params, call.checked_type.parts(), strict=True)
    )
    stated = substitute_types(substitute_sizes(fields, own), chosen).parts()
    args = list(call.args)
    for position, field in enumerate(fields.fields):
        if not _is_proven(field, args[position].checked_type):
            steps.append(Binding(Var(constructor.name_hint, stated[position]), args[position]))
            args[position] = steps[-1].var
    return Call(constructor, args, None, call.checked_type.parts(), call.span)


def _is_proven(stated: Type, actual: Type) -> bool:
    return all(size is None or size == found for size, found in size_pairs(stated, actual))
