"""What a plan is made of. Values are still Relay's variables and constants, with their types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

from relayvm.compiler.analysis.canonical import Instance, canonicalize
from relayvm.compiler.analysis.groups import operator_calls
from relayvm.ir import expr
from relayvm.ir.adt import Match
from relayvm.ir.expr import Call, Expr, If, Var
from relayvm.serialize.program import HOST
from relayvm.sizes import Size, Symbol


@dataclass(frozen=True)
class Step:
    """`value` is the Relay that the step carries out."""

    value: Expr
    inputs: tuple[Expr, ...]
    outputs: tuple[Var, ...]
    releases: tuple[Expr, ...] = field(default=(), kw_only=True)  # What is dead after it.

    @property
    def calls(self) -> list[Call]:
        """The operators' calls, of a step in a region."""
        assert isinstance(self.value, Call)
        return (
            operator_calls(self.value.op)
            if isinstance(self.value.op, expr.Function)
            else [self.value]
        )


@dataclass(frozen=True)
class Launch(Step):
    """Runs a fused group's kernels. They need only addresses, so no input is a view."""

    value: Call
    var: Var  # For the call's result, which may be a tuple of the outputs.
    device: int = HOST
    copies: tuple[Expr, ...] = ()  # The inputs that may first have to move to the device.
    base: int | None = None  # The position of the input that the output starts as.
    is_in_place: bool = False  # Whether that input is handed over, so that it need not be copied.

    @property
    def group(self) -> expr.Function:
        assert isinstance(self.value.op, expr.Function)
        return self.value.op

    @cached_property
    def instance(self) -> Instance:
        return canonicalize(self.group)

    @property
    def sources(self) -> tuple[str, ...]:
        """Its operators' nodes or places, as profiles name them."""
        spans = dict.fromkeys(call.span for call in self.calls if call.span)
        return tuple(str(span) if span.line else span.source_name for span in spans)


@dataclass(frozen=True)
class View(Step):
    """A tensor in another shape. One that only kernels read has no output, and only its checks."""

    value: Call


@dataclass(frozen=True)
class SizeScalar(Step):
    """A scalar that the VM's own integer opcodes compute from sizes."""

    value: Call


@dataclass(frozen=True)
class Arena:
    """One allocation for the tensors that only a region's kernels see, which take turns in it."""

    device: int
    slot_bytes: tuple[Size, ...]
    slots: Mapping[Expr, int]


@dataclass(frozen=True)
class Region:
    """Kernels and views in a row, whose sizes are all known, and checked, at its start."""

    steps: tuple[Launch | View | SizeScalar, ...]
    is_trimmed: bool  # Whether the last step's data decides the sizes of its outputs.
    arena: Arena | None = None

    def calls(self) -> Iterator[Call]:
        """The calls whose needs of their sizes the region checks."""
        return (call for step in self.steps for call in step.calls)


@dataclass(frozen=True)
class Operation(Step):
    """What one opcode does: a call, or a step on a tuple, a data value or a reference."""

    device: int | None = None  # Where a device mark puts its operand.


@dataclass(frozen=True)
class Append(Step):
    """Adds rows to a stack, which is its first input."""

    value: Call
    is_in_place: bool = False  # Whether the stack is handed over, so that it can grow.


@dataclass(frozen=True)
class Branch(Step):
    """With no output, each arm leaves the function by itself."""

    value: If | Match
    arms: tuple[Block, ...]


@dataclass(frozen=True)
class TailCall(Step):
    value: Call


@dataclass(frozen=True)
class Iterate(Step):
    """Gives the function's parameters their next values, and goes back to its top."""

    value: Call


@dataclass(frozen=True)
class Release:
    """Of values that no step here uses."""

    values: tuple[Expr, ...]


Item: TypeAlias = Region | Operation | Append | Branch | TailCall | Iterate | Release


@dataclass(frozen=True)
class Block:
    items: tuple[Item, ...]
    result: Expr | None  # None if the last item leaves the function.
    releases: tuple[Expr, ...] = ()  # What is dead once a branch has the result.

    def steps(self) -> Iterator[Step]:
        """Its own, in order, without those of its branches' arms."""
        for item in self.items:
            if isinstance(item, Region):
                yield from item.steps
            elif isinstance(item, Step):
                yield item

    @property
    def iterates(self) -> bool:
        """Whether some way through it goes back to the top of its loop."""
        last = self.items[-1] if self.result is None else None
        arms = last.arms if isinstance(last, Branch) else ()
        return isinstance(last, Iterate) or any(arm.iterates for arm in arms)

    def launches(self) -> Iterator[Launch]:
        for step in self.steps():
            if isinstance(step, Launch):
                yield step
            for arm in step.arms if isinstance(step, Branch) else ():
                yield from arm.launches()

    def map_blocks(self, change: Callable[[Block], Block]) -> Block:
        """With each arm, and then the block itself, passed through `change`."""
        items = (
            replace(item, arms=tuple(arm.map_blocks(change) for arm in item.arms))
            if isinstance(item, Branch)
            else item
            for item in self.items
        )
        return change(replace(self, items=tuple(items)))


@dataclass(frozen=True)
class Loop:
    """What is known of a function that calls itself in tail position."""

    carried: tuple[Var, ...]  # The parameters that an iteration may change. The rest are invariant.
    varying: frozenset[Symbol]  # The sizes that they bind, and that an iteration may change.
    steady: tuple[Symbol, ...]  # The others that only they bind.
    keeps_sizes: bool  # Whether their next values are proven to have the sizes that are stated.
    is_native: bool = False  # Whether one kernel runs many iterations, while their sizes are small.


@dataclass(frozen=True)
class Function:
    name: str
    params: tuple[Var, ...]
    body: Block
    loop: Loop | None
    is_called: bool  # By the program, and not only by a host, whose fixed sizes the VM checks.

    @property
    def owned(self) -> tuple[Var, ...]:
        """The parameters that the body must release."""
        return self.loop.carried if self.loop else self.params


@dataclass(frozen=True)
class Plan:
    functions: tuple[Function, ...]

    def launches(self) -> Iterator[Launch]:
        return (launch for function in self.functions for launch in function.body.launches())

    def map_blocks(self, change: Callable[[Block], Block]) -> Plan:
        return Plan(tuple(replace(f, body=f.body.map_blocks(change)) for f in self.functions))
