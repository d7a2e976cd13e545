"""From any mix of graph form and `let` to A-normal form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field

from relayvm.ir.blocks import Binding, is_atom, is_primitive, join_block, operand_count
from relayvm.ir.expr import Call, Expr, Function, Let, Tuple, Var
from relayvm.ir.op import Op
from relayvm.ir.traversal import post_order


@dataclass(eq=False)
class _Scope:
    outer: _Scope | None
    depth: int
    bindings: list[Binding] = field(default_factory=list)

    def common(self, other: _Scope) -> _Scope:
        a, b = self, other
        while a is not b:
            a, b = (a, b) if a.depth >= b.depth else (b, a)
            assert a.outer is not None
            a = a.outer
        return a


def to_normal_form(function: Function) -> Function:
    """Give each operation a `let`, in the innermost block that holds all of its uses."""
    return _Normalizer(function).run()


class _Normalizer:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._homes: dict[Expr, _Scope] = {function: _Scope(None, 0)}
        self._inner: dict[tuple[Expr, int], _Scope] = {}
        self._uses: Counter[Expr] = Counter()
        self._atoms: dict[Expr, Expr] = {}
        for node in reversed(list(post_order(function))):
            home = self._homes[node]
            for position, child in enumerate(node.children()):
                scope = home
                if position >= operand_count(node):
                    scope = self._inner[node, position] = _Scope(home, home.depth + 1)
                self._homes[child] = scope.common(self._homes.get(child, scope))
                self._uses[child] += 1

    def run(self) -> Function:
        # Each visit is a generator that yields the nodes it needs, so depth costs no Python stack.
        stack = [self._rebuild(self._function)]
        answer: Expr | None = None
        while stack:
            try:
                stack.append(self._visit(stack[-1].send(answer)))  # type: ignore[arg-type]
                answer = None
            except StopIteration as finished:
                stack.pop()
                answer = finished.value
        assert isinstance(answer, Function)
        return answer

    def _visit(self, node: Expr) -> Generator[Expr, Expr, Expr]:
        if is_atom(node):
            return node
        if isinstance(node, Function) and is_primitive(node):
            return to_normal_form(node)  # It stays in its call, with a body in normal form.
        if node not in self._atoms:
            bindings = self._homes[node].bindings
            if isinstance(node, Let):
                is_own = self._uses[node.value] == 1 and not (
                    is_atom(node.value) or isinstance(node.value, Let)
                )
                value = (yield from self._rebuild(node.value)) if is_own else (yield node.value)
                bindings.append(Binding(node.var, value))
                self._atoms[node] = yield node.body
            else:
                value = yield from self._rebuild(node)
                bindings.append(Binding(Var("", node.known_type, node.span), value))
                self._atoms[node] = bindings[-1].var
        return self._atoms[node]

    def _rebuild(self, node: Expr) -> Generator[Expr, Expr, Expr]:
        is_operator_call = isinstance(node, Call) and isinstance(node.op, Op)
        children = []
        for position, child in enumerate(node.children()):
            if is_operator_call and isinstance(child, Tuple) and self._uses[child] == 1:
                children.append((yield from self._rebuild(child)))
            elif scope := self._inner.get((node, position)):
                result = yield child
                children.append(join_block(scope.bindings, result))
            else:
                children.append((yield child))
        return node if tuple(children) == node.children() else node.with_children(children)
