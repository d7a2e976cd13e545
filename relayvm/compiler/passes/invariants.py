"""Moving work out of loops: what every iteration would compute, and products of successive rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from relayvm import sizes
from relayvm.compiler.analysis.access import Kind, access_of
from relayvm.compiler.passes.simplify import cannot_fail, producer
from relayvm.ir.adt import Match
from relayvm.ir.blocks import BlockBuilder, flatten, split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, If, Tuple, Var
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import free_vars
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import dense, matmul
from relayvm.ops.vm.packed import packed_matmul
from relayvm.ops.vm.shortcuts import roundable
from relayvm.sizes import Size


@compiler_pass("HoistLoopInvariants", opt_level=3)
def hoist_invariants(module: IRModule) -> IRModule:
    """A loop is a local function that calls itself. Only what cannot fail is moved out of it."""
    return module.map_functions(lambda function: _Hoister().function(function))


@dataclass(frozen=True)
class _Loop:
    before: BlockBuilder
    invariants: dict[Expr, Expr]  # Each one's atom before the loop.
    condition: Size | None  # That of going on, if sizes alone decide it.
    regular: frozenset[Expr]  # The blocks that every iteration runs, if it goes on.


class _Hoister(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._loop: _Loop | None = None
        self._original: Expr | None = None  # The block that is being copied.

    def local_function(self, var: Var, function: Function) -> Function:
        outer, free = self._loop, free_vars(function)
        captured = {atom: atom for atom in map(self.operand, free)}
        self._loop = None
        if var in free:
            regular = frozenset(_regular_blocks(function.body, var))
            self._loop = _Loop(self.block, captured, _condition(function), regular)
        try:
            return self.function(function)
        finally:
            self._loop = outer

    def _arm(self, block: Expr) -> Expr:
        outer, self._original = self._original, block
        try:
            return super()._arm(block)
        finally:
            self._original = outer

    def rewrite(self, value: Expr) -> Expr:
        loop, access = self._loop, access_of(value)
        if loop is None or not isinstance(value, Call) or access.kind is Kind.OPAQUE:
            return value
        if (
            access.can_fail
            or not cannot_fail(value)
            or not value.attrs.symbols <= loop.before.symbols
        ):
            return value
        if self._original not in loop.regular and _may_grow(value):
            return value  # Its branch may be there to keep it from sizes that no memory holds.
        if not all(self._is_invariant(x, loop) for x in flatten(value.args)):
            return self._batched(value, loop) or value
        outside = self._emit_before(value, loop)
        # What costs nothing once fused stays in the loop. Its copy is there for others to use.
        inside = (
            self.block.emit(value)
            if access.kind in (Kind.VIEW, Kind.MOVE, Kind.GENERATOR)
            else outside
        )
        loop.invariants[inside] = outside
        return inside

    def _is_invariant(self, atom: Expr, loop: _Loop) -> bool:
        return isinstance(atom, Constant) or atom in loop.invariants

    def _emit_before(self, call: Call, loop: _Loop) -> Expr:
        def outside(atom: Expr) -> Expr:
            return (
                Tuple(list(map(outside, atom.fields)))
                if isinstance(atom, Tuple)
                else loop.invariants.get(atom, atom)
            )

        inner, self.block = self.block, loop.before
        try:
            return self.block.emit(call.with_children(list(map(outside, call.args))))
        finally:
            self.block = inner

    def _batched(self, call: Call, loop: _Loop) -> Expr | None:
        """`x[i] @ w` for every `i` is one large product, which reads `w` once."""
        if call.op not in (packed_matmul, dense, matmul) or call.attrs.get("transpose_a"):
            return None
        row, weight = call.args
        mark = producer(self.block, row, roundable)
        picked = producer(self.block, mark.args[0] if mark else row, take)
        if (
            picked is None
            or picked.attrs.axis != 0
            or (call.op is packed_matmul and weight.shape[0] != 1)
        ):
            return None
        rows, index = picked.args
        if (
            not (self._is_invariant(rows, loop) and self._is_invariant(weight, loop))
            or index.rank
            or not row.rank
        ):
            return None
        values = index.tensor_type.values
        if not values or loop.condition != (values[0] < rows.shape[0]):
            return None
        if mark:
            rows = self._emit_before(Call(roundable, [rows], mark.attrs), loop)
        products = self._emit_before(
            Call(call.op, [rows, weight], call.attrs, span=call.span), loop
        )
        return picked.with_children([products, index])


def _regular_blocks(block: Expr, loop: Var) -> Iterator[Expr]:
    yield block
    for _, value in split_block(block)[0]:
        arms = value.children()[1:] if isinstance(value, If | Match) else ()
        if len(repeating := [arm for arm in arms if loop in free_vars(arm)]) == 1:
            yield from _regular_blocks(repeating[0], loop)


def _may_grow(call: Call) -> bool:
    """Whether the sizes of a run could make its result larger than all its operands."""
    count, given = sizes.product(call.shape), (sizes.product(x.shape) for x in flatten(call.args))
    return not (isinstance(count, int) or sizes.prove(count <= sum(given)))


def _condition(loop: Function) -> Size | None:
    bindings, _ = split_block(loop.body)
    last = bindings[-1].value if bindings else None
    values = last.cond.tensor_type.values if isinstance(last, If) else None
    return values[0] if values else None
