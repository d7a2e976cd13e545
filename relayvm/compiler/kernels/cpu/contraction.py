"""The schedule for matrix products and convolutions, with whatever follows them fused in."""

from __future__ import annotations

import math

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Contraction, packed_panels
from relayvm.compiler.analysis.space import Space, at_row, direct_loads, stride_of, volume
from relayvm.compiler.kernels.cpu.few_rows import FewRows, plain_matrix
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import (
    Load,
    Scalar,
    extent_of,
    flat_index,
)
from relayvm.kernel.tensor import unflatten
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_TILES_PER_TASK = 24  # The rows of these stay in the second-level cache while panels pass by.
_LONGEST_TINY_SUM = 32
_LONGEST_SHORT_SUM = 512
_MAX_PREFETCHED_PAGES = 1024  # More would overflow the TLB, and each hint would stall.
_PANELS_FOR_ONE_ROW = 4  # One row needs several panels to keep the multipliers and memory busy.


def schedule_contraction(
    nest: NestBuilder, space: Space, found: Contraction, processor: Processor
) -> None:
    _Schedule(nest, space, found, processor).emit()


class _Schedule:
    def __init__(
        self, nest: NestBuilder, space: Space, found: Contraction, processor: Processor
    ) -> None:
        self._nest, self._space, self._found = nest, space, found
        self._rows, self._depth = volume(found.rows), volume(found.product.total.axes)
        packed = packed_panels(found.product)
        given = packed.buffer.shape[-1] if packed is not None else 0
        width = given if isinstance(given, int) and given in processor.panel_widths else None
        self._tiles = Tiles(nest, found.product, processor, width)
        self._packed = packed if width else None
        matrix = None if width else plain_matrix(found)
        self._few = (
            None if matrix is None else FewRows(nest, found, matrix, self._tiles.lane, processor)
        )
        self._matrix = self._packed if width else matrix
        self._batch: dict[Symbol, Size] = {}
        self._tile_count = sizes.ceil_divide(self._rows, self._tiles.height)
        # A task covers a block of tiles by a span of panels. After a short sum, storing is the main
        # cost, and goes fastest along whole rows, so the span fills a quarter of the cache.
        self._span = 1
        if (
            self._packed is not None
            and isinstance(self._depth, int)
            and self._depth <= _LONGEST_SHORT_SUM
        ):
            panel_bytes = max(self._depth, 1) * self._tiles.lane.width * 4
            self._span = _even_share(
                self._tiles.panels, min(processor.cache_bytes // 4 // panel_bytes, 12)
            )
        self._per_block = max(_TILES_PER_TASK // self._span, 8)
        if self._packed is None and not found.batch and len(found.product.total.axes) > 1:
            # Each task packs its filters afresh. Windows overlap, so more of them stay cached.
            self._per_block *= 4

    def emit(self) -> None:
        nest, rows, tiles, span = self._nest, self._rows, self._tiles, self._span
        group = 1 if self._packed is None else _panels_for_one_row(tiles)
        blocks = sizes.ceil_divide(self._tile_count, self._per_block)
        is_thin = sizes.equal(rows, 1) if group > 1 else 0
        # Only a lone row makes a tile of one, unless no tile is taller than two.
        shortest = 2 if group > 1 and tiles.height > 2 else 1
        if self._few:
            group, is_thin = self._few.panels, 1 - sizes.less(self._few.max_rows, rows)
            blocks = sizes.select(is_thin, 1, blocks)
            # Tiles are of even heights, so more rows than those never make a very short one.
            fewest = self._few.max_rows
            shortest = max(tiles.height * fewest // (fewest + tiles.height), 1)
        steps = sizes.select(is_thin, *(sizes.ceil_divide(tiles.panels, n) for n in (group, span)))
        # The groups of a convolution share cache lines, so they take turns on one block of rows.
        axes, first_rows = self._space.axes, self._found.rows[:1]
        place = sum(axes.index(a) < axes.index(r) for a in self._found.batch for r in first_rows)
        counts = [*map(extent_of, self._found.batch), steps]
        counts.insert(place, blocks)
        vectors = span * (sizes.minimum(rows, self._per_block * tiles.height) + 2)
        # One row is bound by the cache, which gives about eight weights in a cycle.
        thin = group * tiles.lane.width // 8 * (rows // 2 + 1 if self._few else 1)
        cost = (self._depth + 8) * sizes.select(is_thin, thin, vectors)
        task = nest.tasks(sizes.product(counts), cost)
        *batch, step = map(nest.define, unflatten(task, counts), counts)
        block = batch.pop(place)
        self._batch = dict(zip(self._found.batch, batch, strict=True))
        if is_thin != 0:
            with nest.if_(is_thin):
                if self._few:
                    self._few.emit(step * group, self._finish)
                else:
                    self._one_row(step * group, group)
        if is_thin != 1:
            with nest.if_(1 - is_thin):
                # Blocks are all nearly the same size, and so are tiles: short ones are slow.
                first, end = (
                    nest.define(sizes.floor_divide(b * self._tile_count, blocks))
                    for b in (block, block + 1)
                )
                self._many_rows(first, end, step * span, shortest)

    def _one_row(self, first: Size, group: int) -> None:
        nest, tiles = self._nest, self._tiles
        # A last group that is short repeats its last panel, and drops those results.
        panels = [nest.define(sizes.minimum(first + i, tiles.panels - 1)) for i in range(group)]
        kept = nest.scratch([group, tiles.lane.width], tiles.dtype)
        pairs = [(self._left(0), tiles.right(panel, self._batch)) for panel in panels]
        tiles.keep(tiles.multiply(pairs), kept)
        with nest.loop(nest.define(sizes.minimum(group, tiles.panels - first))) as i:
            self._finish(kept[i, tiles.lane], 0, first + i)

    def _many_rows(self, first: Size, end: Size, leftmost: Size, shortest: int) -> None:
        nest, tiles, span = self._nest, self._tiles, self._span
        if self._packed is None:
            tiles.pack(copy := tiles.new_panels(1), 0, leftmost, self._batch)
        base = nest.define(sizes.floor_divide(self._rows, self._tile_count))
        taller = nest.define(self._rows - base * self._tile_count)
        end_panel = leftmost + (1 if span == 1 else sizes.minimum(span, tiles.panels - leftmost))
        panel = Symbol("panel", extent=tiles.panels)
        right = tiles.packed(copy, 0) if self._packed is None else tiles.right(panel, self._batch)
        kept = nest.scratch([tiles.height, tiles.lane.width], tiles.dtype)
        # After a tiny sum, even a trip through memory shows, so whole tiles finish in place.
        direct = tiles.height if sizes.prove(self._depth <= _LONGEST_TINY_SUM) else 0
        with nest.loop(end, start=first) as tile:
            start = nest.define(tile * base + sizes.minimum(tile, taller))
            height = base + (tile < taller)
            ahead = self._next_panel(panel + span, tile - first, end - first)
            with nest.loop(end_panel, start=leftmost, index=panel):
                if span > 1:
                    # Short sums pass through memory faster than the processor's own prefetching
                    # follows. Each panel fetches one row of the next tile.
                    self._fetch_epilogue(start, height, panel)
                    row = nest.define(start + height + (panel - leftmost) % tiles.height)
                    ahead += [(load, 1) for load in direct_loads(self._left(row))]
                for option in range(shortest, tiles.height + 1):
                    if sizes.prove(is_chosen := sizes.equal(height, option)) is not False:
                        with nest.if_(is_chosen):
                            pairs = [(self._left(start + row), right) for row in range(option)]
                            sums = tiles.multiply(pairs, ahead)
                            if option == direct:
                                for number, total in enumerate(sums):
                                    self._finish(total, start + number, panel)
                            else:
                                tiles.keep(sums, kept)
                with nest.loop(
                    sizes.select(sizes.equal(height, direct), 0, height) if direct else height
                ) as row:
                    self._finish(kept[row, tiles.lane], start + row, panel)

    def _finish(self, total: Scalar, row: Size, panel: Size) -> None:
        self._tiles.finish(self._space, total, self._found.rows, row, panel, self._batch)

    def _left(self, row: Size) -> Scalar:
        left = self._found.product.left
        return traversal.substitute(left, self._batch | at_row(self._found.rows, row, left))

    def _fetch_epilogue(self, start: Size, height: Size, panel: Size) -> None:
        """Prefetch a tile's part of the outputs, and of inputs such as a residual."""
        space, product, rows = self._space, self._found.product, self._found.rows
        nodes = traversal.walk(*space.values, *space.places, enter=lambda n: n is not product.total)
        loads = direct_loads(*nodes)
        at = self._batch | {product.column: panel * self._tiles.lane.width}
        with self._nest.loop(height) as row:
            for load in loads:
                if product.column in load.symbols and not load.symbols.isdisjoint(rows):
                    offset = sizes.substitute(load.offset, at | at_row(rows, start + row, load))
                    self._nest.prefetch(load.buffer, offset, self._tiles.lane.width)

    def _next_panel(self, panel: Size, tile: Size, count: Size) -> list[tuple[Load, int]]:
        """What to prefetch: each of `count` tiles takes a part of a panel of the next task.

        So memory is busy all the time. A lone tile, which waits for memory anyway, takes half.
        """
        if self._matrix is None:
            return []
        product, width = self._found.product, self._tiles.lane.width
        axes, matrix = product.total.axes, self._matrix
        if self._packed is None and stride_of(matrix.offset, product.column) == 1:
            # Each step is a cache line of its own, and a tile gives its hint on one step in four.
            line = {product.column: panel * width, axes[0]: axes[0] + self._nest.define(tile % 4)}
            hint = Load(matrix.buffer, sizes.substitute(matrix.offset, line)), width // 4
            return [hint] if sizes.prove(self._depth <= _MAX_PREFETCHED_PAGES) else []
        at = self._batch | {product.column: panel * width} | dict.fromkeys(axes, 0)
        stride = self._nest.define(sizes.ceil_divide(width, sizes.maximum(count, 1)))
        step = flat_index(axes, list(map(extent_of, axes))) + tile * self._depth
        offset = sizes.substitute(matrix.offset, at) + step * stride
        return [(Load(matrix.buffer, offset), width // 2)]


def _panels_for_one_row(tiles: Tiles) -> int:
    """If there is more than one task, two threads get as many each."""
    panels, most = tiles.panels, _PANELS_FOR_ONE_ROW // (2 if tiles.lane.width > 32 else 1)
    if isinstance(panels, int) and panels > most:
        panels = math.ceil(panels / 2)
    return _even_share(panels, most)


def _even_share(count: Size, most: int) -> int:
    """The size of the fewest equal parts of `count` that are at most `most`."""
    if not isinstance(count, int) or count == 0:
        return most
    return math.ceil(count / math.ceil(count / most))
