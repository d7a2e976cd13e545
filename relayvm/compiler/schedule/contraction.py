"""The schedule for matrix products and convolutions, with whatever follows them fused in.

A tile of the result, some rows high and one panel wide, stays in registers for the whole sum. Each
step loads one row of the panel and broadcasts one element for each row of the tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from relayvm import dtypes, sizes
from relayvm.compiler.schedule.evaluate import Evaluator, combine
from relayvm.compiler.schedule.space import Space, merge_axes, reductions_in, volume
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import (
    Apply,
    Buffer,
    Guard,
    Lane,
    Load,
    Reduce,
    Scalar,
    extent_of,
    flat_index,
    guard,
)
from relayvm.kernel.tensor import unflatten
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_TILES_PER_TASK = 24  # The rows of these stay in the second-level cache while panels pass by.
_PANELS_FOR_ONE_ROW = 4  # One row needs several panels to keep the multipliers and memory busy.
_UNROLL = 4


def panel_width(processor: Processor) -> int:
    """Two registers of float32, and at least a cache line."""
    return max(processor.vector_bytes // 2, 16)


def _tile_height(processor: Processor, dtype: str) -> int:
    row = panel_width(processor) * max(dtypes.itemsize(dtype), 4) // processor.vector_bytes
    return min(max((processor.vector_registers - 2) // row - 1, 1), 8)


@dataclass(frozen=True)
class Contraction:
    """`total` sums `left * right`. Only `right` depends on `column`, and only `left` on `rows`."""

    total: Reduce
    left: Scalar
    right: Scalar
    batch: tuple[Symbol, ...]
    rows: tuple[Symbol, ...]
    column: Symbol


def find_contraction(space: Space) -> Contraction | None:
    always = traversal.walk(*space.values, enter=lambda node: not isinstance(node, Guard))
    match reductions_in(*space.values), space.axes:
        case [Reduce("add", _, Apply("multiply", factors)) as total], [*others, column]:
            left, right = sorted(factors, key=lambda factor: column in factor.symbols)
            if column in left.symbols or column not in right.symbols or total not in always:
                return None
            batch = tuple(axis for axis in others if axis in right.symbols)
            rows = tuple(axis for axis in others if axis not in batch)
            if rows or _packed_panels(right, column) is not None:
                return Contraction(total, left, right, batch, rows, column)
    return None


def _packed_panels(right: Scalar, column: Symbol) -> Load | None:
    """The load in `right`, if that reads whole panels, which may be read past the last column."""
    while isinstance(right, Apply) and right.operation == "cast":
        (right,) = right.args
    if (
        not isinstance(right, Load)
        or not isinstance(width := right.buffer.shape[-1], int)
        or width < 16
    ):
        return None
    start = right.offset - column % width
    within = sizes.substitute(start, {column: Symbol("panel") * width + Lane(width)})
    is_aligned = sizes.divide_exactly(within, width) is not None and not traversal.lookups(start)
    return (
        right
        if is_aligned and not any(isinstance(s, Lane) for s in sizes.symbols(within))
        else None
    )


def schedule_contraction(
    nest: NestBuilder, space: Space, found: Contraction, processor: Processor
) -> None:
    _Tiling(nest, space, found, processor).emit()


class _Tiling:
    def __init__(
        self, nest: NestBuilder, space: Space, found: Contraction, processor: Processor
    ) -> None:
        self._nest, self._found = nest, found
        self._evaluator = Evaluator(nest, processor)
        self._lane = Lane(panel_width(processor))
        self._height = _tile_height(processor, found.total.dtype)
        self._columns, self._row_count = extent_of(found.column), volume(found.rows)
        self._panels = sizes.ceil_divide(self._columns, self._lane.width)
        self._depth = volume(found.total.axes)
        self._sum_dtype = "float32" if found.total.dtype in dtypes.HALVES else found.total.dtype
        packed = _packed_panels(found.right, found.column)
        fits_tile = packed is not None and packed.buffer.shape[-1] == self._lane.width
        self._packed = packed if fits_tile else None
        self._space = space

    def emit(self) -> None:
        nest, rows = self._nest, self._row_count
        tiles = sizes.ceil_divide(rows, self._height)
        blocks = sizes.ceil_divide(tiles, _TILES_PER_TASK)
        group = self._panels_for_one_row()
        is_one_row = sizes.equal(rows, 1) if group > 1 else 0
        steps = sizes.select(is_one_row, sizes.ceil_divide(self._panels, group), self._panels)
        counts = [*map(extent_of, self._found.batch), blocks, steps]
        height = sizes.select(
            is_one_row, 2 * group, sizes.minimum(rows, _TILES_PER_TASK * self._height) + 1
        )
        task = nest.tasks(sizes.product(counts), (self._depth + 8) * height)
        *batch, block, step = map(nest.define, unflatten(task, counts), counts)
        self._at_batch = dict(zip(self._found.batch, batch, strict=True))
        if is_one_row != 0:
            with nest.if_(is_one_row):
                self._one_row(step, group)
        if is_one_row != 1:
            with nest.if_(1 - is_one_row):
                self._many_rows(block, blocks, tiles, step, least=2 if group > 1 else 1)

    def _panels_for_one_row(self) -> int:
        if self._packed is None:
            return 1
        if not isinstance(self._panels, int) or self._panels == 0:
            return _PANELS_FOR_ONE_ROW
        return math.ceil(self._panels / math.ceil(self._panels / _PANELS_FOR_ONE_ROW))

    def _one_row(self, step: Size, group: int) -> None:
        nest, first = self._nest, step * group
        # A last group that is short repeats its last panel, and drops those results.
        panels = [nest.define(sizes.minimum(first + i, self._panels - 1)) for i in range(group)]
        sums = nest.scratch([group, self._lane.width], self._sum_dtype)
        left = self._left(0)
        self._multiply([(left, self._right(panel)) for panel in panels], sums, None)
        with nest.loop(nest.define(sizes.minimum(group, self._panels - first))) as i:
            self._finish(sums, i, 0, first + i)

    def _many_rows(self, block: Size, blocks: Size, tiles: Size, panel: Size, least: int) -> None:
        nest, rows = self._nest, self._row_count
        right = self._copy_panel(panel) if self._packed is None else self._right(panel)
        sums = nest.scratch([self._height, self._lane.width], self._sum_dtype)
        # Blocks and tiles are all nearly the same size, since a short one wastes the registers.
        first_tile = nest.define(sizes.floor_divide(block * tiles, blocks))
        end_tile = nest.define(sizes.floor_divide((block + 1) * tiles, blocks))
        base = nest.define(sizes.floor_divide(rows, tiles))
        taller = nest.define(rows - base * tiles)
        with nest.loop(end_tile, start=first_tile) as tile:
            start = nest.define(tile * base + sizes.minimum(tile, taller))
            height = base + (tile < taller)
            ahead = None if self._packed is None else self._next_panel(panel, tile - first_tile)
            for option in range(least, self._height + 1):
                if sizes.prove(is_chosen := sizes.equal(height, option)) is not False:
                    with nest.if_(is_chosen):
                        self._multiply(
                            [(self._left(start + r), right) for r in range(option)], sums, ahead
                        )
            with nest.loop(height) as row:
                self._finish(sums, row, start + row, panel)

    def _at_row(self, row: Size, used: Sequence[Size]) -> dict[Symbol, Size]:
        """Where a row is. Axes that `used` steps through as one need no division."""
        axes, merged = merge_axes(self._found.rows, used)
        index = dict(zip(axes, unflatten(row, list(map(extent_of, axes))), strict=True))
        at_row = {
            axis: sizes.substitute(merged.get(axis, axis), index) for axis in self._found.rows
        }
        return self._at_batch | at_row

    def _left(self, row: Size) -> Scalar:
        left = self._found.left
        return traversal.substitute(left, self._at_row(row, traversal.index_expressions(left)))

    def _right(self, panel: Size) -> Scalar:
        column = panel * self._lane.width + self._lane
        return traversal.substitute(
            self._found.right, self._at_batch | {self._found.column: column}
        )

    def _next_panel(self, panel: Size, tile: Size) -> Load:
        """What to prefetch: each tile takes a different part of the panel that comes next."""
        assert self._packed is not None
        width, axes = self._lane.width, self._found.total.axes
        at = self._at_batch | {self._found.column: (panel + 1) * width} | dict.fromkeys(axes, 0)
        step = flat_index(axes, list(map(extent_of, axes))) + tile % _UNROLL * self._depth
        return Load(
            self._packed.buffer,
            sizes.substitute(self._packed.offset, at) + step * (width // _UNROLL),
        )

    def _copy_panel(self, panel: Size) -> Scalar:
        """Weights that are not packed already are packed here, one panel at a time."""
        nest, axes, lane = self._nest, self._found.total.axes, self._lane
        right = self._right(panel).astype(self._sum_dtype)
        copy = nest.scratch([*map(extent_of, axes), lane.width], right.dtype)
        for is_whole in self._whole_or_masked(panel):
            value = (
                right if is_whole else guard(lane < self._columns - panel * lane.width, right, 0)
            )
            with nest.loops_over(axes):
                nest.store(copy, (*axes, lane), value)
        return copy[(*axes, lane)]

    def _whole_or_masked(self, panel: Size) -> Iterator[bool]:
        is_whole = (panel + 1) * self._lane.width <= self._columns
        if self._columns % self._lane.width == 0 or sizes.prove(self._columns < self._lane.width):
            yield self._columns % self._lane.width == 0
            return
        with self._nest.if_(is_whole):
            yield True
        with self._nest.else_():
            yield False

    def _multiply(
        self, pairs: Sequence[tuple[Scalar, Scalar]], sums: Buffer, ahead: Load | None
    ) -> None:
        """Sum the product of each pair into its own row of `sums`."""
        nest, (*outer, last) = self._nest, self._found.total.axes
        totals = [nest.variable(0, self._sum_dtype, self._lane) for _ in pairs]
        with nest.loops_over(outer), nest.loop(extent_of(last), index=last, unroll=_UNROLL):
            if ahead is not None:
                nest.prefetch(ahead.buffer, ahead.offset)
            loaded = {
                right: nest.let(right) for right in dict.fromkeys(right for _, right in pairs)
            }
            for total, (left, right) in zip(totals, pairs, strict=True):
                term = left.astype(total.dtype) * loaded[right].astype(total.dtype)
                nest.assign(total, combine("add", total, term))
        for row, total in enumerate(totals):
            nest.store(sums, (row, self._lane), total)

    def _finish(self, sums: Buffer, at: Size, row: Size, panel: Size) -> None:
        """Apply the epilogue to row `at` of `sums`, and store it."""
        found, lane = self._found, self._lane
        total = sums[at, lane].astype(found.total.dtype)
        space = self._space.with_values(
            lambda value: traversal.replace(value, {found.total: total})
        )
        index = self._at_row(row, traversal.index_expressions(*space.places, *space.values))
        space = space.substitute(index | {found.column: panel * lane.width + lane})
        for is_whole in self._whole_or_masked(panel):
            with self._nest.if_(1 if is_whole else lane < self._columns - panel * lane.width):
                self._evaluator.store(space)
