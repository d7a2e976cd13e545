"""Trees of scopes, and the innermost scope that holds all the uses of a node."""

from __future__ import annotations

from typing import Self


class Nested:
    """A scope in a tree of them. Inference, A-normal form and text each build such a tree."""

    def __init__(self, parent: Self | None = None) -> None:
        self.parent: Self = parent or self
        self.depth: int = parent.depth + 1 if parent else 0
        # Skew-binary jumps reach any ancestor in logarithmic time, however long a chain of lets.
        self._jump: Self = self.parent
        near = self.parent._jump
        if self.parent.depth - near.depth == near.depth - near._jump.depth:
            self._jump = near._jump
        # A scope shares its run with its first child, so most questions in a chain need no search.
        self._has_child = False
        self._run: Self = self if parent is None or parent._has_child else parent._run
        self.parent._has_child = parent is not None

    def _ancestor(self, depth: int) -> Self:
        scope = self
        while scope.depth > depth:
            scope = scope._jump if scope._jump.depth >= depth else scope.parent
        return scope

    def encloses(self, other: Self) -> bool:
        if self._run is other._run:
            return self.depth <= other.depth
        return other._ancestor(self.depth) is self

    def common(self, other: Self) -> Self:
        """The innermost scope that encloses both."""
        if self._run is other._run:
            return self if self.depth <= other.depth else other
        a, b = self._ancestor(other.depth), other._ancestor(self.depth)
        while a is not b:
            a, b = (a.parent, b.parent) if a._jump is b._jump else (a._jump, b._jump)
        return a
