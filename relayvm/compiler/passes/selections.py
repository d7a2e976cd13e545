"""Reducing only the rows that are kept, as when a detector labels the few boxes that survive."""

from __future__ import annotations

from relayvm import sizes
from relayvm.compiler.passes.simplify import producer
from relayvm.compiler.passes.uses import SharedValues, where_used
from relayvm.ir.expr import Call, Expr, If
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ops import reduction
from relayvm.ops.core import normalize_axis
from relayvm.ops.helpers import size_value
from relayvm.ops.indexing import take

_REDUCTIONS = (reduction.argmax, reduction.argmin, reduction.max_, reduction.min_, reduction.sum_)


@compiler_pass("SelectBeforeReducing", opt_level=3)
def select_before_reducing(module: IRModule) -> IRModule:
    """Where only a run knows whether few enough rows are taken, it chooses."""
    return where_used(module, _REDUCTIONS, _Selector)


class _Selector(SharedValues):
    def rewrite(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and value.op is take and value.attrs.axis is not None):
            return value
        totals, indices = value.args
        made = producer(self.block, totals, *_REDUCTIONS)
        if made is None or self.is_shared(totals) or indices.rank != 1 or value.attrs.batch_dims:
            return value
        (rows,), axis = made.args, normalize_axis(value.attrs.axis, totals.rank)
        reduced = reduction.reduced_axes(made.attrs.axis, made.attrs.exclude, rows.rank)
        if any(each <= axis for each in reduced):
            return value
        early = made.with_children([take(rows, indices, axis, mode=value.attrs.mode)])
        # The rows that are taken are copied, so half of them cost as much as all.
        are_few = 2 * indices.shape[0] <= rows.shape[axis]
        if (is_known := sizes.prove(are_few)) is not None:
            return early if is_known else value
        late = value.with_children([made, indices])
        return If(size_value(are_few, "bool"), self._in_a_block(early), self._in_a_block(late))

    def _in_a_block(self, value: Expr) -> Expr:
        with self.scope():
            return self.block.finish(self.block.emit(value))
