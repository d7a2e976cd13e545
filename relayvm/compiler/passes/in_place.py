"""Making the tensors that a loop or a data value carries change in place."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from relayvm.ir.adt import Match, PatternConstructor, PatternVar
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Call, Expr, Function, GlobalVar, Let, Var
from relayvm.ir.module import IRModule
from relayvm.ir.passes import compiler_pass
from relayvm.ir.traversal import post_order
from relayvm.ir.types import FuncType, TensorType, Type
from relayvm.ops.slices import set_slice, write_slice
from relayvm.ops.vm.stores import (
    Order,
    StoreRewriter,
    as_store,
    definitions_in,
    store_order,
    store_type,
)


@compiler_pass("UpdateInPlace", opt_level=2)
def update_in_place(module: IRModule) -> IRModule:
    functions = dict(module.definitions)
    for name, function in module.definitions.items():
        carried = _Carried(name, function)
        if not (carried.orders or carried.slices):
            continue
        inner = f"{name}_in_place"
        while inner in functions:
            inner += "_"
        updater = _Updater(function, carried, inner)
        functions[name] = changed = updater.function(function)
        if name in carried.loops:  # Other callers still give it tensors in their own order.
            functions[inner] = changed.with_attr("Lifted", 1)
            functions[name] = _caller(function, updater.inner, carried.loops[name])
    return module.with_functions(functions)


def _callee(expr: Expr) -> Hashable:
    return expr.name_hint if isinstance(expr, GlobalVar) else expr


class _Carried:
    """What one global function's loops and data values carry, and how they change it."""

    def __init__(self, name: str, function: Function) -> None:
        self.name, self._function, self._definitions = name, function, definitions_in(function)
        self.orders: dict[Expr, Order] = {}
        self.loops: dict[Hashable, dict[int, Order]] = {}  # Those whose parameters get new types.
        self.slices: set[Expr] = set()  # Calls of `set_slice`.
        self._add_loop(name, function)
        for node in post_order(function):
            if isinstance(node, Let) and isinstance(node.value, Function):
                self._add_loop(node.var, node.value)
            for clause in node.clauses if isinstance(node, Match) else ():
                if isinstance(clause.lhs, PatternConstructor):
                    self._add_fields(clause.lhs, clause.rhs)

    def _add_loop(self, callee: Hashable, function: Function) -> None:
        changes = self._changes(function.params, callee, function)
        moved = {position: order for position, order in changes if list(order) != sorted(order)}
        if moved and self._is_only_called(callee):
            self.loops[callee] = moved
            self.orders |= {function.params[at]: order for at, order in moved.items()}

    def _add_fields(self, pattern: PatternConstructor, body: Expr) -> None:
        """A data type's fields keep their axes, so only what needs no store changes in place."""
        fields = [x.var if isinstance(x, PatternVar) else None for x in pattern.patterns]
        list(self._changes(fields, pattern.constructor, body))

    def _changes(
        self, olds: Sequence[Var | None], callee: Hashable, body: Expr
    ) -> Iterator[tuple[int, Order]]:
        """Notes what can change in place as it lies. Yields each position that has an order."""
        for call in post_order(body):
            if not (isinstance(call, Call) and _callee(call.op) == callee):
                continue
            for position, (old, new) in enumerate(zip(olds, call.args, strict=True)):
                if old is not None and (order := store_order(old, new, self._definitions)):
                    if list(order) == sorted(order):
                        self.orders[old] = order
                    yield position, order
                writes = []
                while isinstance(made := self._definitions.get(new), Call) and made.op is set_slice:
                    writes.append(made)
                    new = made.args[0]
                if new is old:
                    self.slices.update(writes)

    def _is_only_called(self, callee: Hashable) -> bool:
        return not any(
            _callee(child) == callee
            for node in post_order(self._function)
            for child in (node.args if isinstance(node, Call) else node.children())
        )


class _Updater(StoreRewriter):
    def __init__(self, function: Function, carried: _Carried, inner: str) -> None:
        super().__init__(function, carried.orders)
        self._carried = carried
        moved = carried.loops.get(carried.name, {})
        self.inner = GlobalVar(inner, _with_stores(function.checked_type, moved))

    def function_type(self, var: Var) -> Type:
        return _with_stores(super().function_type(var), self._carried.loops.get(var, {}))

    def _on_new_operands(self, value: Expr) -> Expr:
        if isinstance(value, Call) and value in self._carried.slices:
            call = super()._on_new_operands(value)
            assert isinstance(call, Call)
            return Call(write_slice, call.args, call.attrs, span=call.span)
        if not (isinstance(value, Call) and (moved := self._carried.loops.get(_callee(value.op)))):
            return super()._on_new_operands(value)
        args = [
            self.store_for(arg, moved[at]) if at in moved else self.operand(arg)
            for at, arg in enumerate(value.args)
        ]
        callee = self.inner if isinstance(value.op, GlobalVar) else self.operand(value.op)
        return Call(callee, args, None, list(map(self._type, value.type_args)), value.span)


def _with_stores(type_: Type, moved: dict[int, Order]) -> Type:
    assert isinstance(type_, FuncType)
    args = [
        store_type(arg, moved[at]) if at in moved and isinstance(arg, TensorType) else arg
        for at, arg in enumerate(type_.arg_types)
    ]
    return FuncType(args, type_.ret_type, type_.type_params)


def _caller(function: Function, inner: GlobalVar, moved: dict[int, Order]) -> Function:
    params = [Var(param.name_hint, param.checked_type, param.span) for param in function.params]
    args = [as_store(param, moved.get(at, ())) for at, param in enumerate(params)]
    body = BlockBuilder().finish(Call(inner, args, None, function.type_params, function.span))
    return Function(
        params, body, function.ret_type, function.type_params, function.attrs, function.span
    )
