"""Deciding in which block of the text each node of a graph is written."""

from __future__ import annotations

from collections import Counter

from relayvm.ir.blocks import operand_count
from relayvm.ir.expr import Expr, Let
from relayvm.ir.nesting import Nested
from relayvm.ir.traversal import is_leaf, post_order


class Block(Nested):
    """The lines between a pair of braces."""

    def __init__(self, parent: Block | None) -> None:
        super().__init__(parent)
        self.lines: list[str] = []

    @property
    def indent(self) -> str:
        return "  " * self.depth


class Layout:
    """Puts each node in the innermost block that holds all of its uses."""

    def __init__(self, root: Expr) -> None:
        self.top = Block(None)
        self.home: dict[Expr, Block] = {root: self.top}
        self.inner: dict[Expr, list[Block]] = {}  # The blocks that a node opens.
        self.uses: Counter[Expr] = Counter([root])
        self._results = {root}  # The nodes that end a block.
        for node in reversed(list(post_order(root))):
            if not is_leaf(node):
                self._place_children(node, node.children())

    def _place_children(self, node: Expr, children: tuple[Expr, ...]) -> None:
        home = self.home[node]
        if isinstance(node, Let):
            if self.uses[node] > 1 or node not in self._results:
                home = Block(home)
                self.inner[node] = [home]
            blocks = [home, home]
            self._results.add(node.body)
        else:
            count = operand_count(node)
            blocks = [home] * count
            if count < len(children):
                self.inner[node] = [Block(home) for _ in children[count:]]
                blocks += self.inner[node]
                self._results.update(children[count:])
        for child, block in zip(children, blocks, strict=True):
            self.uses[child] += 1
            # A leaf is written wherever it is used, so finding its block would only waste time.
            if not is_leaf(child):
                self.home[child] = self.home.get(child, block).common(block)
