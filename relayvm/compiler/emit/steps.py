"""A block as the emitter sees it: kernel launches, views and everything else, with their uses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from relayvm.compiler.passes.access import Kind, access_of
from relayvm.compiler.passes.groups import primitive_call
from relayvm.ir.blocks import Binding, is_primitive, split_block
from relayvm.ir.expr import Call, Expr, Function, Tuple, TupleGetItem, Var
from relayvm.ir.traversal import free_vars
from relayvm.ir.types import TupleType
from relayvm.ops.core.operator import Primitive
from relayvm.ops.creation import from_sizes
from relayvm.ops.devices import MARKS
from relayvm.ops.shape import append
from relayvm.serialize.program import HOST


@dataclass(frozen=True)
class KernelStep:
    """Kernels need only addresses, so an input that is a view is given as the tensor under it."""

    group: Function
    uses: tuple[Expr, ...]
    defines: tuple[Var, ...]
    device: int = HOST

    def on(self, device: int) -> KernelStep:
        return replace(self, device=device)


@dataclass(frozen=True)
class ViewStep:
    """It defines nothing if only kernels read it, and then only checks its sizes."""

    call: Call
    uses: tuple[Expr, ...]
    defines: tuple[Var, ...]


@dataclass(frozen=True)
class OtherStep:
    value: Expr
    uses: tuple[Expr, ...]
    defines: tuple[Var]


Step = KernelStep | ViewStep | OtherStep


def is_size_scalar(value: Expr) -> bool:
    """Whether the size opcodes can compute it."""
    is_sizes = isinstance(value, Call) and value.op is from_sizes
    return is_sizes and value.rank == 0 and value.dtype in ("int64", "bool")


def block_steps(block: Expr) -> tuple[list[Step], Expr]:
    bindings, result = split_block(block)
    fields: dict[tuple[Expr, int], Var] = {}
    for var, value in bindings:
        if isinstance(value, TupleGetItem):
            fields.setdefault((value.tuple_value, value.index), var)

    steps: list[Step] = []
    under: dict[Expr, Expr] = {}
    made: set[Var] = set()
    optional: set[Var] = set()
    for var, value in bindings:
        access = access_of(value)
        source = access.operands(value)[access.source] if access.kind is Kind.VIEW else None
        if var in made:
            continue
        if isinstance(value, Call) and source is not None and source.rank and var.rank:
            under[var] = under.get(source, source)
            steps.append(ViewStep(value, (under[var],), (var,)))
        elif call := _as_primitive(Binding(var, value)):
            assert isinstance(call.op, Function)
            outputs = [var]
            if isinstance(var.checked_type, TupleType):
                outputs = [
                    fields.get((var, i)) or Var("", t)
                    for i, t in enumerate(var.checked_type.fields)
                ]
            made.update(outputs)
            steps.append(
                KernelStep(call.op, tuple(under.get(x, x) for x in call.args), tuple(outputs))
            )
            if var not in outputs:
                optional.add(var)
                steps.append(OtherStep(Tuple(outputs), tuple(outputs), (var,)))
        else:
            steps.append(OtherStep(value, tuple(free_vars(value)), (var,)))
    return _without_unused(steps, result, optional), result


def _as_primitive(binding: Binding) -> Call | None:
    value = binding.value
    if not isinstance(value, Call) or value.op in (append, *MARKS) or is_size_scalar(value):
        return None
    if isinstance(value.op, Primitive):
        return primitive_call([binding], [binding.var])
    return value if is_primitive(value.op) else None


def _without_unused(steps: Sequence[Step], result: Expr, optional: set[Var]) -> list[Step]:
    used, kept = {result}, []
    for step in reversed(steps):
        if isinstance(step, ViewStep) and step.defines[0] not in used:
            step = ViewStep(step.call, (), ())
        if not (
            isinstance(step, OtherStep)
            and step.defines[0] in optional
            and step.defines[0] not in used
        ):
            used.update(step.uses)
            kept.append(step)
    return kept[::-1]


def last_uses(steps: Sequence[Step], result: Expr) -> dict[Expr, int]:
    """The position of the last step that uses each value, or else of the one that defines it."""
    last: dict[Expr, int] = {}
    for position, step in enumerate(steps):
        last.update(dict.fromkeys((*step.uses, *step.defines), position))
    return last | {result: len(steps)}
