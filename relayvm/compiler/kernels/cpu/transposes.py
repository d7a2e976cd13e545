"""Transposing in registers, where a map reads some operand down its result's columns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TypeGuard

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, direct_loads, stride_of
from relayvm.compiler.kernels.evaluate import cost_of
from relayvm.kernel import idioms, traversal
from relayvm.kernel.nest import NestBuilder, overlapping_start
from relayvm.kernel.scalar import Guard, Lane, Literal, Load, Scalar, SizeValue, extent_of, lane_of
from relayvm.sizes import Size, Symbol

SIDE = 8  # Of a block.
TURNED_RUNS = 64, 128  # A task's rows and columns.
_MAX_COST = 12  # The rest of a map is repeated for each row of a block.


def turned_loads(space: Space, rows: Symbol | None = None) -> list[Scalar]:
    """The loads, padded or not, that are contiguous along `rows`, or the axis before the last."""
    if rows is None:
        if len(space.axes) < 2 or any(sizes.prove(extent_of(x) < SIDE) for x in space.axes[-2:]):
            return []
        if not sizes.prove(cost_of(*space.values) <= _MAX_COST):
            return []
        rows = space.axes[-2]
    always = traversal.walk(*space.values, enter=lambda node: not isinstance(node, Guard))
    loads = {node: node.then if _is_padded(node) else node for node in always}
    return [
        node
        for node, load in loads.items()
        if isinstance(load, Load)
        and direct_loads(load)
        and load.dtype != "bool"
        and stride_of(load.offset, rows) == 1
        and stride_of(load.offset, space.axes[-1]) not in (None, 0, 1)
    ]


def _is_padded(node: Scalar) -> TypeGuard[Guard]:
    return (
        isinstance(node, Guard)
        and isinstance(node.condition, SizeValue)
        and isinstance(node.otherwise, Literal)
    )


def turned_blocks(
    nest: NestBuilder,
    space: Space,
    rows: Symbol,
    down: tuple[Size, Size],
    across: tuple[Size, Size],
) -> Iterator[Space]:
    """Yields each row of a block, in loops over a start and a length on each axis.

    `space` has only its last axis left. A last block steps back over the one before it.
    """
    (columns,), lane = space.axes, Lane(SIDE)
    with nest.loops([sizes.ceil_divide(length, SIDE) for _, length in (down, across)]) as steps:
        top, left = (
            overlapping_start(nest, step, SIDE, start, length)
            for step, (start, length) in zip(steps, (down, across), strict=True)
        )
        read = {
            load: [
                nest.let(traversal.substitute(load, {rows: top + lane, columns: left + n}))
                for n in range(SIDE)
            ]
            for load in turned_loads(space, rows)
        }
        for n in range(SIDE):
            turned = {load: _column(found, n) for load, found in read.items()}
            row = space.with_values(partial(traversal.replace, nodes=turned))
            yield row.substitute({rows: top + n, columns: left + lane})


def _column(rows: list[Scalar], number: int) -> Scalar:
    is_all_padding = all(lane_of(row) is None for row in rows)
    return rows[0] if is_all_padding else idioms.column(rows, number)
