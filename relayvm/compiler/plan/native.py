"""Which loops one kernel can repeat by itself, with no bytecode between their launches.

Such a kernel only runs ahead. It leaves the loop's parameters as they would be some iterations
later, and stops before an iteration that leaves the loop or fails. The bytecode then runs that one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relayvm import sizes
from relayvm.compiler.plan.data import (
    Append,
    Block,
    Branch,
    Function,
    Iterate,
    Loop,
    Operation,
    Plan,
    Region,
    Release,
    Step,
)
from relayvm.ir.expr import Constant, Expr, If, Tuple, TupleGetItem, Var
from relayvm.ir.relations import binds
from relayvm.ir.types import Dim, TensorType, TupleType, Type
from relayvm.ops.vm.checks import requirements_of
from relayvm.ops.vm.sequences import append

_MAX_STEPS = 100  # Each may nest the rest of the kernel in a branch.


def mark_native_loops(plan: Plan) -> Plan:
    """The plan must have its releases, which say whether a stack grows in place."""

    def marked(function: Function) -> Function:
        if (loop := function.loop) and loop.keeps_sizes and _Check(function, loop).passes():
            return replace(function, loop=replace(loop, is_native=True))
        return function

    return Plan(tuple(map(marked, plan.functions)))


class _Check:
    def __init__(self, function: Function, loop: Loop) -> None:
        self._function, self._steps = function, 0
        bound = {symbol for param in function.params for symbol in binds(param.checked_type)}
        self._fixed = bound - loop.varying
        # Of a stack's sizes, the kernel knows only those that a scalar holds too.
        counters = (p.checked_type for p in function.owned if self._is_tensor(p) and not p.rank)
        self._known = self._fixed.union(*map(binds, counters))
        self._stacks: dict[Expr, Var] = {p: p for p in function.owned if self._is_stack(p)}

    def passes(self) -> bool:
        carried = self._function.owned
        if not all(param in self._stacks or self._is_tensor(param) for param in carried):
            return False
        return self._can_run(self._function.body) and self._steps <= _MAX_STEPS

    def _can_run(self, block: Block) -> bool:
        return all(self._can_take(item) for item in block.items if not isinstance(item, Release))

    def _can_take(self, step: Step | Region) -> bool:
        self._steps += len(step.steps) if isinstance(step, Region) else 1
        match step:
            case Region(is_trimmed=False):
                needs = (need.condition for call in step.calls() for need in requirements_of(call))
                used = sizes.symbols(*needs).union(*(call.attrs.symbols for call in step.calls()))
                return used <= self._known and all(map(self._are_fixed, step.steps))
            case Operation(value=Tuple() | TupleGetItem() | Var() | Constant()):
                return self._are_fixed(step) and _checks_nothing(step)
            case Append(inputs=(stack, row)) if step.value.op is append and stack in self._stacks:
                self._stacks[step.outputs[0]] = self._stacks[stack]
                fits = self._is_tensor(row) and row.shape == stack.shape[1:]
                return fits and step.is_in_place and _checks_nothing(step)
            case Branch(value=If(), outputs=()):
                return all(self._can_run(arm) for arm in step.arms if arm.iterates)
            case Branch(value=If()):
                is_plain = self._are_fixed(step) and _checks_nothing(step)
                return is_plain and all(map(self._can_run, step.arms))
            case Iterate():
                pairs = zip(self._function.params, step.value.args, strict=True)
                return all(self._stacks.get(p) is self._stacks.get(arg) for p, arg in pairs)
        return False

    def _are_fixed(self, step: Step) -> bool:
        values = (*step.inputs, *step.outputs)
        return not any(map(self._is_given, values)) and all(
            self._has_fixed_shape(value.checked_type) for value in values
        )

    def _is_given(self, value: Expr) -> bool:
        """Whether it is a parameter that is no tensor, and so cannot be passed to a kernel."""
        return value in self._function.params and not isinstance(value.checked_type, TensorType)

    def _has_fixed_shape(self, type_: Type) -> bool:
        if isinstance(type_, TupleType):
            return all(map(self._has_fixed_shape, type_.fields))
        return isinstance(type_, TensorType) and self._is_fixed(type_.shape)

    def _is_fixed(self, shape: Sequence[Dim]) -> bool:
        return all(size is not None and sizes.symbols(size) <= self._fixed for size in shape)

    def _is_tensor(self, value: Expr) -> bool:
        type_ = value.checked_type
        return isinstance(type_, TensorType) and self._is_fixed(type_.shape)

    def _is_stack(self, value: Expr) -> bool:
        type_ = value.checked_type
        grows = isinstance(type_, TensorType) and not self._is_tensor(value)
        return grows and self._is_fixed(value.shape[1:])


def _checks_nothing(step: Step) -> bool:
    """A variable that states more than its value's type binds a size, or checks one."""
    return step.outputs[0].checked_type == step.value.checked_type
