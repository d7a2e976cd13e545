"""Stores: how a tensor that grows, or is updated in part, is kept so that it changes in place.

A store has the axes that the change indexes outermost. New rows then go at its end, and a scatter
needs no transposing. Readers see a transpose, which fuses into their kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from relayvm.ir.expr import Call, Expr, Function, Let, Var
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType
from relayvm.ops.indexing import scatter_nd
from relayvm.ops.shape import concatenate, permutation, transpose
from relayvm.ops.vm.checks import checks_of
from relayvm.ops.vm.sequences import extend

CACHE = "Cache"  # The data type whose floats a `precision` of 16 or less may halve.

Order: TypeAlias = tuple[int, ...]  # The tensor's axis for each of its store's.


def definitions_in(function: Function) -> dict[Expr, Expr]:
    return {node.var: node.value for node in post_order(function) if isinstance(node, Let)}


def store_order(old: Expr, new: Expr, definitions: Mapping[Expr, Expr]) -> Order | None:
    """The order for a store, if `new` is `old` grown on an axis, or a transposed scatter of it."""

    def made_by(op: Expr, atom: Expr) -> Call | None:
        made = definitions.get(atom)
        return made if isinstance(made, Call) and made.op is op else None

    if not isinstance(old.checked_type, TensorType) or old.checked_type.values is not None:
        return None
    if (joined := made_by(concatenate, new)) and joined.args[0].children()[0] is old:
        axis = joined.attrs.axis % old.rank
        return axis, *(other for other in range(old.rank) if other != axis)
    if (
        (last := made_by(transpose, new))
        and (scatter := made_by(scatter_nd, last.args[0]))
        and (first := made_by(transpose, scatter.args[0]))
        and first.args[0] is old
    ):
        return tuple(permutation(first.attrs.axes, old.rank))
    return None


def store_type(type_: TensorType, order: Order) -> TensorType:
    return TensorType([type_.shape[axis] for axis in order], type_.dtype)


def as_store(tensor: Expr, order: Sequence[int]) -> Expr:
    return tensor if list(order) == sorted(order) else transpose(tensor, order)


def from_store(store: Expr, order: Order) -> Expr:
    return as_store(store, [order.index(axis) for axis in range(len(order))])


class StoreRewriter(Rewriter):
    """Copies a function with the variables of `orders` kept in stores, and grows those in place."""

    def __init__(self, function: Function, orders: Mapping[Expr, Order]) -> None:
        super().__init__()
        self.definitions, self._orders = definitions_in(function), orders
        self._stores: dict[Expr, tuple[Expr, Order]] = {}  # By a variable, or by its value.

    def keep(self, var: Expr, store: Expr) -> None:
        self._stores[var] = store, self._orders[var]

    def store_for(self, atom: Expr, order: Order) -> Expr:
        """A store that holds a tensor of the original."""
        store, kept = self._find(atom) or (atom, None)
        return store if kept == order else self.block.emit(as_store(self.operand(atom), order))

    def operand(self, operand: Expr) -> Expr:
        # Each use has a transpose of its own, since one that two blocks share would be stored.
        found = self._find(operand)
        return self.block.emit(from_store(*found)) if found else super().operand(operand)

    def _find(self, atom: Expr) -> tuple[Expr, Order] | None:
        return self._stores.get(atom) or self._stores.get(self.definitions.get(atom, atom))

    def declare(self, var: Var) -> Var:
        if var not in self._orders:
            return super().declare(var)
        type_ = store_type(var.tensor_type, self._orders[var])
        self.keep(var, store := super().declare(Var(var.name_hint, type_, var.span)))
        return store

    def _rewritten(self, value: Expr, name: str) -> Expr:
        if not (isinstance(value, Call) and value.op is concatenate):
            return super()._rewritten(value, name)
        first, *others = value.args[0].children()
        store, order = self._stores.get(first, (first, ()))
        if not others or order[:1] != (value.attrs.axis % value.rank,):
            return super()._rewritten(value, name)
        joined = self._on_new_operands(value)
        for check in checks_of(joined):
            self.block.emit(check)
        _, *added = joined.children()[-1].children()
        rows = added[0] if len(added) == 1 else concatenate(added, order[0])
        grown = self.block.emit(extend(store, as_store(rows, order), store.shape[0]), name)
        self._stores[value] = grown, order
        return self.block.emit(from_store(grown, order))
