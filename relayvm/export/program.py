"""A module's functions in the form that is exported, and which of them can call which."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence

from relayvm import sizes
from relayvm.export.items import Closure, Item, leaves
from relayvm.export.rules import has_rule
from relayvm.ir.adt import Constructor, Match
from relayvm.ir.blocks import Binding, split_block
from relayvm.ir.expr import Call, Expr, GlobalVar, If, Var
from relayvm.ir.folding import fold
from relayvm.ir.module import IRModule
from relayvm.ir.normal_form import to_normal_form
from relayvm.ir.op import Op
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ir.types import TensorType
from relayvm.ops.core.operator import Composite
from relayvm.ops.creation import from_sizes


class Program:
    def __init__(self, module: IRModule) -> None:
        self.module = module
        self._globals: dict[str, Closure] = {}
        self._called: dict[tuple[Expr, Closure], list[Closure]] = {}

    def closure(self, name: str) -> Closure:
        if name not in self._globals:
            function = _Lowering().function(to_normal_form(self.module[name]))
            self._globals[name] = Closure(f"@{name}", function, ChainMap(), {})
        return self._globals[name]

    def resolve(self, name: Expr, items: Mapping[Expr, Item]) -> Item:
        return self.closure(name.name_hint) if isinstance(name, GlobalVar) else items.get(name)

    def can_call(
        self, code: Expr, owner: Closure, target: Closure, avoiding: Collection[Closure]
    ) -> bool:
        """Whether a part of `owner` may call `target`, other than by way of those in `avoiding`."""
        seen, pending = set(avoiding), list(self._callees(code, owner))
        while pending:
            callee = pending.pop()
            if callee is target:
                return True
            if callee not in seen:
                seen.add(callee)
                pending += self._callees(callee.function, callee)
        return False

    def _callees(self, code: Expr, owner: Closure) -> Iterable[Closure]:
        if (code, owner) not in self._called:
            names = (x for x in post_order(code) if isinstance(x, Var | GlobalVar))
            items = tuple(self.resolve(name, owner.items) for name in names)
            self._called[code, owner] = [x for x in leaves(items) if isinstance(x, Closure)]
        return self._called[code, owner]


def split_tail(block: Expr) -> tuple[Sequence[Binding], Expr]:
    """A block's steps, and then its atom, or the branch or function call whose value it gives."""
    bindings, result = split_block(block)
    while bindings and bindings[-1].var is result:
        value = bindings[-1].value
        is_call = isinstance(value, Call) and not isinstance(value.op, Op | Constructor)
        if not (is_call or isinstance(value, Var | If | Match)):
            break
        result = bindings.pop().value
    return bindings, result


class _Lowering(Rewriter):
    """Expands the composites that have no rule, and folds constants and sizes."""

    def simplify(self, value: Expr) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, Op)):
            return value
        if isinstance(value.op, Composite) and not has_rule(value):
            return value.op.expand(self.block, value.args, value.attrs)
        if (folded := fold(value)) is not None:
            return folded
        type_ = value.checked_type
        if (
            isinstance(type_, TensorType)
            and type_.values is not None
            and value.op is not from_sizes
        ):
            return from_sizes(type_.values, type_.shape, type_.dtype)
        return value

    def known_condition(self, condition: Expr) -> bool | None:
        values = condition.tensor_type.values
        return sizes.prove(values[0]) if values else None
