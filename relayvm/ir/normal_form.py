"""From any mix of graph form and `let` to A-normal form."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import cast

from relayvm.ir.blocks import Binding, is_atom, is_primitive, join_block, operand_count
from relayvm.ir.expr import Call, Expr, Function, Let, Tuple, Var
from relayvm.ir.nesting import Nested
from relayvm.ir.op import Op
from relayvm.ir.trampoline import Steps, drive
from relayvm.ir.traversal import post_order


def to_normal_form(function: Function) -> Function:
    """Give each operation a `let`, in the innermost block that holds all of its uses."""
    return cast(Function, drive(_Normalizer(function).rebuild(function)))


class _Normalizer:
    def __init__(self, function: Function) -> None:
        self._homes: dict[Expr, Nested] = {function: Nested()}
        self._inner: dict[tuple[Expr, int], Nested] = {}
        self._bindings: dict[Nested, list[Binding]] = defaultdict(list)
        self._uses: Counter[Expr] = Counter()
        self._atoms: dict[Expr, Expr] = {}
        for node in reversed(list(post_order(function))):
            home = self._homes[node]
            for position, child in enumerate(node.children()):
                scope = home
                if position >= operand_count(node):
                    scope = self._inner[node, position] = Nested(home)
                self._homes[child] = scope.common(self._homes.get(child, scope))
                self._uses[child] += 1

    def _visit(self, node: Expr) -> Steps:
        if is_atom(node):
            return node
        if isinstance(node, Function) and is_primitive(node):
            return to_normal_form(node)  # It stays in its call, with a body in normal form.
        if node not in self._atoms:
            bindings = self._bindings[self._homes[node]]
            if isinstance(node, Let):
                is_own = self._uses[node.value] == 1 and not (
                    is_atom(node.value) or isinstance(node.value, Let)
                )
                value = yield (self.rebuild if is_own else self._visit)(node.value)
                bindings.append(Binding(node.var, value))
                self._atoms[node] = yield self._visit(node.body)
            else:
                value = yield from self.rebuild(node)
                bindings.append(Binding(Var("", node.known_type, node.span), value))
                self._atoms[node] = bindings[-1].var
        return self._atoms[node]

    def rebuild(self, node: Expr) -> Steps:
        is_operator_call = isinstance(node, Call) and isinstance(node.op, Op)
        children = []
        for position, child in enumerate(node.children()):
            if is_operator_call and isinstance(child, Tuple) and self._uses[child] == 1:
                children.append((yield from self.rebuild(child)))
            elif scope := self._inner.get((node, position)):
                result = yield self._visit(child)
                children.append(join_block(self._bindings[scope], result))
            else:
                children.append((yield self._visit(child)))
        return node if tuple(children) == node.children() else node.with_children(children)
