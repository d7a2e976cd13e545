"""What a program has to state about its types, apart from what follows from the rest of it.

Text leaves out what follows, and structural equality ignores it.
"""

from __future__ import annotations

from collections.abc import Callable

from relayvm.errors import TypeCheckError
from relayvm.ir import relations
from relayvm.ir.expr import Call, Function, Let
from relayvm.ir.types import FuncType, TensorType, Type, exact_key
from relayvm.sizes import Size

_Values = tuple[Size, ...] | None


def stated_type(let: Let) -> Type | None:
    """The variable's annotation, without the constant elements that its value's type gives."""
    declared = let.var.type_annotation
    return declared and _without_implied_values(declared, let.value.known_type)


def stated_result(function: Function) -> Type | None:
    """The declared or inferred result, without the constant elements that the body's type gives."""
    result = function.ret_type
    if result is None and function.known_type is not None:
        result = function.body.known_type
    return result and _without_implied_values(result, function.body.known_type)


def stated_type_args(call: Call) -> tuple[Type, ...]:
    """The call's type arguments, unless its operands lead to the same result without them."""
    callee = call.op.known_type
    if not call.type_args or call.known_type is None or not isinstance(callee, FuncType):
        return call.type_args
    try:
        result = relations.call_result(callee, [arg.checked_type for arg in call.args], ())
    except TypeCheckError:
        return call.type_args
    return () if result == call.known_type else call.type_args


def with_implied_values(declared: Type, actual: Type | None) -> Type:
    """The inverse of `stated_type`: `declared` with the constant elements of `actual`."""
    merged = _merge_values(declared, actual, lambda own, given: given if own is None else own)
    # A variable that shares its value's type object is quicker to check.
    return actual if actual and exact_key(actual) == exact_key(merged) else merged


def _without_implied_values(declared: Type, actual: Type | None) -> Type:
    return _merge_values(declared, actual, lambda own, given: None if own == given else own)


def _merge_values(
    declared: Type, actual: Type | None, pick: Callable[[_Values, _Values], _Values]
) -> Type:
    """`declared`, with `pick` choosing the values wherever those of `actual` are all integers."""
    if isinstance(declared, TensorType) and isinstance(actual, TensorType):
        given = actual.values
        if given is None or declared != actual or not all(isinstance(v, int) for v in given):
            return declared
        return TensorType(declared.shape, declared.dtype, pick(declared.values, given))
    if actual is None or not declared.parts() or not relations.same_form(declared, actual):
        return declared
    pairs = zip(declared.parts(), actual.parts(), strict=True)
    return declared.with_parts([_merge_values(own, given, pick) for own, given in pairs])
