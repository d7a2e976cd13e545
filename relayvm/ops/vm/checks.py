"""Checks of sizes that outlive the operators that asked for them."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.ir.expr import Call, Expr
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.operator import Primitive, op
from relayvm.ops.core.requirements import Requirement, require
from relayvm.ops.core.samples import case
from relayvm.sizes import Size, Symbol

_N = Symbol.named("n")


@op(
    "vm.check",
    reference=lambda **attrs: (),
    samples=[case(condition=_N > 0, operator="argmax", message="got {}", details=(_N,))],
)
def check(*, condition: Size, operator: str, message: str, details: Sequence[Size]) -> list[Tensor]:
    """Fails the run, in the name of `operator`, unless `condition` holds. Gives an empty tuple."""
    require(condition, message, *details)
    return []


def requirements_of(value: Expr) -> tuple[Requirement, ...]:
    """What a step needs of its sizes, and has not been proven."""
    if not (isinstance(value, Call) and isinstance(value.op, Primitive)):
        return ()
    return value.op.trace([arg.checked_type for arg in value.args], value.attrs).requirements


def asker_of(call: Call) -> str:
    """The operator that a failed requirement of `call` names."""
    assert isinstance(call.op, Primitive)
    return str(call.attrs.operator) if call.op is check else call.op.name


def checks_of(value: Expr) -> list[Call]:
    """What must remain of a step that is dropped, or replaced by one that accepts more sizes."""
    if not isinstance(value, Call):
        return []
    return [
        Call(check, [], {"operator": asker_of(value), **vars(need)}, span=value.span)
        for need in requirements_of(value)
    ]
