"""What passes need to know about where operators and values are used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection

from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Call, Expr, Function, Var
from relayvm.ir.module import IRModule
from relayvm.ir.op import Op
from relayvm.ir.rewriter import Rewriter
from relayvm.ir.traversal import post_order
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import MATRIX_PRODUCTS, dense
from relayvm.sizes import Size


def where_used(
    module: IRModule, ops: Collection[Op], rewriter: Callable[[Function], Rewriter]
) -> IRModule:
    """Most functions call none of `ops`, and looking is much cheaper than copying."""

    def change(function: Function) -> Function:
        is_used = any(isinstance(node, Call) and node.op in ops for node in post_order(function))
        return rewriter(function).function(function) if is_used else function

    return module.map_functions(change)


def output_axis(product: Call) -> int:
    """That of its right operand."""
    if product.op not in MATRIX_PRODUCTS:
        return int(product.attrs.kernel_layout.index("O"))
    is_transposed = product.op is dense or product.attrs.get("transpose_b")
    return product.args[1].rank - (2 if is_transposed else 1)


def table_shapes(function: Function) -> set[tuple[Size, ...]]:
    """Those of the tensors that are gathered from. Weights of such a shape may be tied to one."""
    return {x.args[0].shape for x in post_order(function) if isinstance(x, Call) and x.op is take}


class SharedValues(Rewriter):
    """A rewriter that knows which values it would compute twice if it built on their steps."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self._uses = Counter(x for node in post_order(function) for x in node.children())
        self._shared: set[Expr] = set()
        self._homes: dict[Expr, BlockBuilder] = {}

    def step(self, value: Expr, name: str) -> Expr:
        atom = super().step(value, name)
        self._homes.setdefault(atom, self.block)
        return atom

    def operand(self, operand: Expr) -> Expr:
        result = super().operand(operand)
        if isinstance(operand, Var) and self._uses[operand] > 1:
            self._shared.add(result)
        return result

    def is_shared(self, atom: Expr) -> bool:
        """Whether it has other users, or lies outside this block, which may be a loop's."""
        return atom in self._shared or self._homes.get(atom) is not self.block
