"""Cutting a product into tasks: a batch, a block of tiles of rows, and a span of panels.

A *thin* product has too few rows for tiles, and is bound by memory. Where the number of rows is
known only at run time, the grid of tasks follows it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Contraction
from relayvm.compiler.analysis.space import Space, volume
from relayvm.compiler.kernels.cpu.few_rows import FewRows
from relayvm.compiler.kernels.cpu.tasks import Tasks
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Load, extent_of, flat_index
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_TILES_PER_TASK = 24  # The rows of these stay in the second-level cache while panels pass by.
_MIN_TILES_PER_TASK, _MAX_SPAN = 8, 12
_MAX_SHORT_DEPTH, _MAX_SHORT_COPIED_DEPTH = 512, 128
# For a task's cost: a tile's set-up and stores in steps of depth, and a panel's first read in rows.
_OVERHEAD_STEPS, _OVERHEAD_ROWS = 8, 2
_WEIGHTS_PER_CYCLE = 8  # From the cache, which bounds a thin product.
_PANELS_FOR_ONE_ROW = 4  # One row needs several panels to keep the multipliers and memory busy.


class Task(NamedTuple):
    batch: dict[Symbol, Size]
    block: Size
    span: Size
    rows_key: Size  # The same for all tasks that have the same rows.


class Blocking:
    """`packed` is the right operand's load if it lies in panels, and `few` a way for few rows.

    `copy_bytes` is the size of an element in a task's own copy of its rows, if it makes one.
    """

    def __init__(
        self,
        space: Space,
        found: Contraction,
        tiles: Tiles,
        processor: Processor,
        packed: Load | None,
        few: FewRows | None,
        copy_bytes: int,
    ) -> None:
        self._found, self._tiles, self._packed, self._few = found, tiles, packed, few
        self._rows, self._depth = volume(found.rows), volume(found.product.depth_axes)
        self._tile_count = sizes.ceil_divide(self._rows, tiles.height)
        # The groups of a convolution share cache lines, so they take turns on one block of rows.
        place = space.axes.index
        self._block_axis = sum(place(a) < place(r) for a in found.batch for r in found.rows[:1])
        # Batches that are decoded from the same panel take turns on it.
        is_shared = found.batch and packed is not None and packed.symbols.isdisjoint(found.batch)
        self._span_axis = 0 if is_shared else len(found.batch) + 1
        self.span = self._choose_span(processor, copy_bytes)
        # A tile of two rows fills the multipliers only if its panel is wide, as plain ones can be.
        self.thin_rows = (
            2
            if copy_bytes
            and processor.vector_registers > 16
            and tiles.lane.width * 4 <= 2 * processor.vector_bytes
            else 1
        )
        self.thin_span, self.is_thin, self.min_height = self._choose_thin()
        self._per_block = self._choose_block(processor, copy_bytes)
        self.max_rows = sizes.minimum(self._rows, self._per_block * tiles.height)
        self._blocks = sizes.ceil_divide(self._tile_count, self._per_block)
        self.tasks = self._choose_tasks()
        self.most_parts = sizes.select(self.is_thin, 1, self.max_rows // tiles.height)

    def _choose_span(self, processor: Processor, copy_bytes: int) -> int:
        """After a short sum, storing is the main cost, and it goes fastest along whole rows.

        So a task then takes as many panels as fill a quarter of the cache.
        """
        depth, tiles = self._depth, self._tiles
        if (
            self._packed is None
            or self._span_axis == 0
            or not isinstance(depth, int)
            or depth > (_MAX_SHORT_COPIED_DEPTH if copy_bytes else _MAX_SHORT_DEPTH)
        ):
            return 1
        fitting = processor.cache_bytes // 4 // (max(depth, 1) * tiles.lane.width * 4)
        return _even_share(tiles.panels, min(fitting, _MAX_SPAN))

    def _choose_thin(self) -> tuple[int, Size, int]:
        """A thin task's panels, whether the product is thin, and the shortest tile if it is not."""
        if few := self._few:
            is_thin = 1 - sizes.less(few.max_rows, self._rows)
            return few.panels, is_thin, self.shortest(few.max_rows + 1)
        panels = _panels_for_one_row(self._tiles)
        # There are no rows at all, or at least so many.
        least = math.prod(x for x in map(extent_of, self._found.rows) if isinstance(x, int))
        if self._packed is None or panels == 1 or least > self.thin_rows:
            return 1, 0, self.shortest(max(least, 1))
        return (
            panels,
            sizes.equal(self._rows, 1) if self.thin_rows == 1 else self._rows <= self.thin_rows,
            self.shortest(self.thin_rows + 1),
        )

    def _choose_block(self, processor: Processor, copy_bytes: int) -> int:
        found, count = self._found, max(_TILES_PER_TASK // self.span, _MIN_TILES_PER_TASK)
        if copy_bytes and isinstance(self._depth, int):
            tile_bytes = max(self._depth, 1) * copy_bytes * self._tiles.height
            return max(min(count, processor.cache_bytes // 2 // tile_bytes), _MIN_TILES_PER_TASK)
        # Where each task packs its filters afresh, windows overlap, and more of them stay cached.
        has_windows = not found.batch and len(found.product.total.axes) > 1
        return count * (4 if self._packed is None and has_windows else 1)

    def _choose_tasks(self) -> Tasks:
        tiles, is_thin, blocks = self._tiles, self.is_thin, self._blocks
        spans = (sizes.ceil_divide(tiles.panels, span) for span in (self.thin_span, self.span))
        counts = list(map(extent_of, self._found.batch))
        counts.insert(self._block_axis, sizes.select(is_thin, 1, blocks) if self._few else blocks)
        counts.insert(self._span_axis, sizes.select(is_thin, *spans))
        thin = self.thin_span * tiles.lane.width // _WEIGHTS_PER_CYCLE
        tiled = self.span * (self.max_rows + _OVERHEAD_ROWS)
        per_step = sizes.select(is_thin, thin * (self._rows // 2 + 1 if self._few else 1), tiled)
        return Tasks(counts, (self._depth + _OVERHEAD_STEPS) * per_step)

    def locate(self, nest: NestBuilder, index: Sequence[Size]) -> Task:
        counts = list(self.tasks.counts)
        batch = list(map(nest.define, index, counts))
        span, _ = batch.pop(self._span_axis), counts.pop(self._span_axis)
        key, block = flat_index(batch, counts), batch.pop(self._block_axis)
        return Task(dict(zip(self._found.batch, batch, strict=True)), block, span, key)

    def first_tile(self, block: Size) -> Size:
        """Blocks are all nearly the same size."""
        return sizes.floor_divide(block * self._tile_count, self._blocks)

    def heights(self, nest: NestBuilder) -> tuple[Size, Size]:
        """So are tiles, since short ones are slow: their height, and how many have one row more."""
        base = nest.define(sizes.floor_divide(self._rows, self._tile_count))
        return base, nest.define(self._rows - base * self._tile_count)

    def shortest(self, rows: int) -> int:
        """The shortest tile that so many rows or more are cut into."""
        height = self._tiles.height
        return min(n // math.ceil(n / height) for n in range(rows, rows + height))


def _panels_for_one_row(tiles: Tiles) -> int:
    """If there is more than one task, two threads get as many each."""
    panels, limit = tiles.panels, _PANELS_FOR_ONE_ROW // (2 if tiles.lane.width > 32 else 1)
    if isinstance(panels, int) and panels > limit:
        panels = math.ceil(panels / 2)
    return _even_share(panels, limit)


def _even_share(count: Size, limit: int) -> int:
    """The size of the fewest equal parts of `count` that are at most `limit`."""
    if not isinstance(count, int) or count == 0:
        return limit
    return math.ceil(count / math.ceil(count / limit))
