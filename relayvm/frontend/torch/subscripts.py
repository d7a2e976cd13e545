"""PyTorch's advanced indices: integer tensors and masks, with None for an axis that is kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.reshaping import common_shape
from relayvm.ir.expr import Expr
from relayvm.ops.indexing import argwhere
from relayvm.ops.shape import expand_dims
from relayvm.sizes import Size


@dataclass(frozen=True)
class Subscript:
    data: Expr  # With a new axis for each mask of rank 0.
    indices: dict[int, Expr]  # Integers, by the axis that they index.

    @property
    def outer(self) -> tuple[Size, ...]:
        """The shape that the indices broadcast to."""
        return common_shape(*(index.shape for index in self.indices.values()))

    @property
    def order(self) -> list[int]:
        """The data's axes, with those that have an index first."""
        return [*self.indices, *(a for a in range(self.data.rank) if a not in self.indices)]

    @property
    def result_order(self) -> list[int]:
        """How to arrange a result that has the indices' axes first.

        They take the place of the indexed axes if those are neighbours, and else stay in front.
        """
        first, count, width = min(self.indices), len(self.indices), len(self.outer)
        place = first if max(self.indices) - first < count else 0
        rest = range(width, width + self.data.rank - count)
        return [*rest[:place], *range(width), *rest[place:]]


def is_mask(index: Expr) -> bool:
    return index.dtype in ("bool", "uint8")


def read_subscript(block: Builder, data: Expr, indices: Sequence[Expr | None]) -> Subscript:
    found: dict[int, Expr] = {}
    axis = 0
    for index in indices:
        if index is not None and is_mask(index):
            if index.rank == 0:
                data, index = expand_dims(data, axis), expand_dims(index, 0)
            mask = block.expect(index, data.shape[axis : axis + index.rank])
            rows = block.emit(argwhere(mask, "int64"))
            found |= {axis + column: take_one(rows, column, 1) for column in range(mask.rank)}
            axis += mask.rank
        else:
            found |= {} if index is None else {axis: index}
            axis += 1
    return Subscript(data, found)
