"""Checking the sizes that a function states for its result, and a data type for its fields.

A `let` checks what its variable's type states, so each unproven claim gets a `let` of its own.
"""

from __future__ import annotations

from relayvm.compiler.passes.inlining import reached_from
from relayvm.ir.adt import Constructor, Match
from relayvm.ir.blocks import Binding, is_primitive, join_block, operand_count, split_block
from relayvm.ir.expr import Call, Expr, Fatal, Function, GlobalVar, If, Var
from relayvm.ir.matching import signature_of
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.passes import compiler_pass
from relayvm.ir.relations import size_pairs
from relayvm.ir.types import TupleType, Type, substitute_sizes, substitute_types, type_symbols
from relayvm.sizes import Symbol


@compiler_pass("CheckPromises", opt_level=0)
def check_promises(module: IRModule) -> IRModule:
    """A tail call that may be part of a loop stays one. Whatever uses its result checks that."""
    return module.with_functions(
        {name: _Checker(module, name).function(f) for name, f in module.definitions.items()}
    )


class _Checker:
    def __init__(self, module: IRModule, name: str) -> None:
        self._module, self._name = module, name

    def function(self, function: Function) -> Function:
        return function.with_children([self._block(function.body, function.ret_type)])

    def _block(self, block: Expr, promised: Type | None) -> Expr:
        bindings, result = split_block(block)
        if promised is not None and _is_proven(promised, result.checked_type):
            promised = None
        steps: list[Binding] = []
        for var, value in bindings:
            is_tail = var is result and var is bindings[-1].var
            if isinstance(value, Function) and not is_primitive(value):
                value = self.function(value)
            elif isinstance(value, If | Match):
                children, count = value.children(), operand_count(value)
                arms = [self._block(arm, promised if is_tail else None) for arm in children[count:]]
                value = value.with_children([*children[:count], *arms])
            elif isinstance(value, Call) and isinstance(value.op, Constructor):
                value = _with_checked_fields(value, value.op, steps)
            steps.append(Binding(var, value))
            if (
                is_tail
                and promised
                and (isinstance(value, If | Match | Fatal) or self._may_loop(value))
            ):
                promised = None
        if promised is not None:
            steps.append(Binding(Var("result", promised), result))
            result = steps[-1].var
        return join_block(steps, result)

    def _may_loop(self, value: Expr) -> bool:
        if not isinstance(value, Call) or isinstance(value.op, Op | Constructor | Function):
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
