"""The schedule for matrix products and convolutions, with whatever follows them fused in.

The right operand is cut into panels of columns, and the rows into tiles that fit the registers.

    for each task: a batch, a block of tiles and a span of panels
        pack or decode the panel into scratch, unless the weights are ready as they lie
        for each tile of the block
            for each panel of the span
                sums = 0                                  (height x panel width, in registers)
                for each step k of the depth
                    prefetch a little of the next task's panel
                    sums[row] += left[row, k] * panel[k]  (for each row of the tile)
                for each row: store epilogue(sums[row])

Where both operands have a scale for each block of the depth, the sums of one block are integers,
which are scaled and added to a second tile of floats.

A *thin* product has too few rows for that, and is bound by memory. One row by packed weights goes
through several panels at once, and decodes them in registers. A few rows by a plain matrix are left
to `few_rows`. Where the number of rows is known only at run time, both ways are emitted, and the
task grid follows it.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Contraction, Product, find_product, packed_panels
from relayvm.compiler.analysis.space import Space, at_row, direct_loads, stride_of, volume
from relayvm.compiler.kernels.cpu.few_rows import FewRows, plain_matrix
from relayvm.compiler.kernels.cpu.shortcuts import (
    Columns,
    PairedRows,
    PreparedRows,
    RoundedRows,
    may_round,
)
from relayvm.compiler.kernels.cpu.tasks import Tasks
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.compiler.kernels.evaluate import combine, cost_of
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOT2_INT16
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import (
    Buffer,
    Load,
    Operand,
    Reduce,
    Scalar,
    extent_of,
    flat_index,
    guard,
)
from relayvm.kernel.shortcuts import MIN_ROWS_TO_PAIR, PAIRED
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_TILES_PER_TASK = 24  # The rows of these stay in the second-level cache while panels pass by.
_MIN_TILES_PER_TASK, _MAX_SPAN = 8, 12
_MAX_TINY_DEPTH, _MAX_SHORT_DEPTH = 32, 512
# For a task's cost: a tile's set-up and stores in steps of depth, and a panel's first read in rows.
_OVERHEAD_STEPS, _OVERHEAD_ROWS = 8, 2
_WEIGHTS_PER_CYCLE = 8  # From the cache, which bounds a thin product.
_MAX_PREFETCHED_PAGES = 1024  # More would overflow the TLB, and each hint would stall.
# The instructions that decode a weight: a load and a conversion, or those of a block with a scale.
_FREE_DECODING, _CHEAP_DECODING = 2, 24
_MAX_TILES_DECODING = (
    4  # With more, it pays to decode a panel once, though that goes through memory.
)
_MIN_CODES_IN_WORD = 8
_PANELS_FOR_ONE_ROW = 4  # One row needs several panels to keep the multipliers and memory busy.


_MIN_ROWS_TO_ROUND = 24  # Where each run rounds the weights.

_Ahead = Sequence[tuple[Load, int]]


class _Tile(NamedTuple):
    top: Size
    height: Size
    panel: Size
    kept: Buffer


class ContractionSchedule:
    def __init__(
        self, nest: NestBuilder, space: Space, found: Contraction, processor: Processor
    ) -> None:
        if packed_panels(found.product) is not None:
            space, found = _with_split_depth(space, found)
        self._nest, self._space, self._found = nest, space, found
        self._rows, self._depth = volume(found.rows), volume(found.product.depth_axes)
        packed = packed_panels(found.product)
        given = packed.buffer.shape[-1] if packed is not None else 0
        width = given if isinstance(given, int) and given in processor.panel_widths else None
        method, self._min_prepared_rows = _choose_shortcut(found.product, processor)
        dot = DOT2_INT16 if method is RoundedRows else None
        self._tiles = Tiles(nest, found.product, processor, width, dot)
        self._packed = packed if width else None
        self._sum_dtype = self._tiles.dtype if found.product.blocks is None else "float32"
        matrix = None if width else plain_matrix(found)
        self._few = (
            None if matrix is None else FewRows(nest, found, matrix, self._tiles.lane, processor)
        )
        self._matrix = self._packed if width else matrix
        self._batch: dict[Symbol, Size] = {}
        self._tile_count = sizes.ceil_divide(self._rows, self._tiles.height)
        # The groups of a convolution share cache lines, so they take turns on one block of rows.
        place = space.axes.index
        self._block_axis = sum(place(a) < place(r) for a in found.batch for r in found.rows[:1])
        # Batches that are decoded from the same panel take turns on it.
        is_shared = found.batch and packed is not None and packed.symbols.isdisjoint(found.batch)
        self._span_axis = 0 if is_shared else len(found.batch) + 1
        self._span = self._choose_span(processor)
        self._thin_span, self._is_thin, self._min_height = self._choose_thin()
        self._per_block = self._choose_block(method, processor)
        self.tasks = self._choose_tasks()
        capacity = sizes.minimum(self._rows, self._per_block * self._tiles.height)
        self._prepared = method and method(nest, found.product, self._tiles, processor, capacity)

    def _choose_span(self, processor: Processor) -> int:
        """After a short sum, storing is the main cost, and it goes fastest along whole rows.

        So a task then takes as many panels as fill a quarter of the cache.
        """
        depth, tiles = self._depth, self._tiles
        if (
            self._packed is None
            or self._span_axis == 0
            or not isinstance(depth, int)
            or depth > _MAX_SHORT_DEPTH
        ):
            return 1
        fitting = processor.cache_bytes // 4 // (max(depth, 1) * tiles.lane.width * 4)
        return _even_share(tiles.panels, min(fitting, _MAX_SPAN))

    def _choose_thin(self) -> tuple[int, Size, int]:
        """A thin task's panels, whether the product is thin, and the shortest tile if it is not."""
        height = self._tiles.height
        if few := self._few:
            # Tiles are of even heights, so more rows than those never make a very short one.
            shortest = max(height * few.max_rows // (few.max_rows + height), 1)
            return few.panels, 1 - sizes.less(few.max_rows, self._rows), shortest
        if self._packed is None or (panels := _panels_for_one_row(self._tiles)) == 1:
            return 1, 0, 1
        # Only a lone row makes a tile of one, unless no tile is taller than two.
        return panels, sizes.equal(self._rows, 1), 2 if height > 2 else 1

    def _choose_block(self, method: type[PreparedRows] | None, processor: Processor) -> int:
        """The most tiles of rows in a task."""
        found, tiles = self._found, max(_TILES_PER_TASK // self._span, _MIN_TILES_PER_TASK)
        if method and isinstance(self._depth, int):
            row_bytes = max(self._depth, 1) * (2 if method is RoundedRows else 4)
            fitting = int(processor.cache_bytes * float(os.environ.get("FIT", 1))) // (
                row_bytes * self._tiles.height
            )
            return max(min(tiles, fitting), _MIN_TILES_PER_TASK)
        # Where each task packs its filters afresh, windows overlap, and more of them stay cached.
        has_windows = not found.batch and len(found.product.total.axes) > 1
        return tiles * (4 if self._packed is None and has_windows else 1)

    def _choose_tasks(self) -> Tasks:
        rows, tiles, is_thin, per_block = self._rows, self._tiles, self._is_thin, self._per_block
        blocks = sizes.ceil_divide(self._tile_count, per_block)
        spans = (sizes.ceil_divide(tiles.panels, span) for span in (self._thin_span, self._span))
        counts = list(map(extent_of, self._found.batch))
        counts.insert(self._block_axis, sizes.select(is_thin, 1, blocks) if self._few else blocks)
        counts.insert(self._span_axis, sizes.select(is_thin, *spans))
        thin = self._thin_span * tiles.lane.width // _WEIGHTS_PER_CYCLE
        tiled = self._span * (sizes.minimum(rows, per_block * tiles.height) + _OVERHEAD_ROWS)
        per_step = sizes.select(is_thin, thin * (rows // 2 + 1 if self._few else 1), tiled)
        return Tasks(counts, (self._depth + _OVERHEAD_STEPS) * per_step)

    def emit(self, index: Sequence[Size]) -> None:
        nest, is_thin, counts = self._nest, self._is_thin, list(self.tasks.counts)
        batch = list(map(nest.define, index, counts))
        span, _ = batch.pop(self._span_axis), counts.pop(self._span_axis)
        block = batch.pop(self._block_axis)
        self._batch = dict(zip(self._found.batch, batch, strict=True))
        self._block = flat_index(
            [*batch[: self._block_axis], block, *batch[self._block_axis :]], counts
        )
        if is_thin != 0:
            with nest.if_(is_thin):
                if self._few:
                    self._few.emit(span * self._thin_span, self._finish)
                else:
                    self._one_row(span * self._thin_span)
        if is_thin != 1:
            with nest.if_(1 - is_thin):
                # Blocks are all nearly the same size, and so are tiles: short ones are slow.
                first, end = (
                    nest.define(sizes.floor_divide(b * self._tile_count, counts[self._block_axis]))
                    for b in (block, block + 1)
                )
                for decodes_once, min_height in self._ways_to_decode():
                    self._many_rows(first, end, span * self._span, decodes_once, min_height)

    @property
    def _has_stored_columns(self) -> bool:
        shortcut = self._found.product.shortcut
        return bool(self._prepared and shortcut and isinstance(shortcut.stored, Load))

    def _ways_to_decode(self) -> Iterator[tuple[bool, int]]:
        """Yields, in a branch for each, whether panels are decoded once, and the shortest tile."""
        product, height = self._found.product, self._tiles.height
        cost = sizes.bounds(cost_of(product.right))[1]
        is_ready = product.blocks is not None or (cost <= _FREE_DECODING and not self._prepared)
        if self._packed is None or is_ready or self._has_stored_columns:
            yield False, self._min_height
            return
        tiles = _MAX_TILES_DECODING if cost <= _CHEAP_DECODING else 1
        has_many = sizes.less(tiles * height, self._rows)
        for is_chosen, way in (
            (has_many, (True, max(height * tiles // (tiles + 1), 1))),
            (1 - has_many, (False, self._min_height)),
        ):
            if is_chosen != 0:
                with self._nest.if_(is_chosen):
                    yield way

    def _one_row(self, first: Size) -> None:
        nest, tiles, group = self._nest, self._tiles, self._thin_span
        # A last group that is short repeats its last panel, and drops those results.
        panels = [nest.define(sizes.minimum(first + i, tiles.panels - 1)) for i in range(group)]
        kept = nest.scratch([group, tiles.lane.width], self._sum_dtype)
        for prepared in self._ways_for_one_row():
            if prepared:
                sums = prepared.sums([(0, prepared.stored_columns(self._at(x))) for x in panels])
            else:
                sums = self._sums([(0, x, tiles.right(x, self._batch)) for x in panels])
            tiles.keep(sums, kept)
        with nest.loop(nest.define(sizes.minimum(group, tiles.panels - first))) as i:
            self._finish(kept[i, tiles.lane], 0, first + i)

    def _ways_for_one_row(self) -> Iterator[PreparedRows | None]:
        if not (prepared := self._prepared) or self._min_prepared_rows > 1:
            yield None
            return
        with self._nest.once_for(self._block):
            prepared.prepare(1, lambda _: self._left(0))
        with self._nest.if_(prepared.suits(0)):
            yield prepared
        with self._nest.else_():
            yield None

    def _many_rows(
        self, first: Size, end: Size, leftmost: Size, decodes_once: bool, min_height: int
    ) -> None:
        nest, tiles, span = self._nest, self._tiles, self._span
        base = nest.define(sizes.floor_divide(self._rows, self._tile_count))
        taller = nest.define(self._rows - base * self._tile_count)
        end_panel = leftmost + (1 if span == 1 else sizes.minimum(span, tiles.panels - leftmost))
        panel = Symbol("panel", extent=tiles.panels)

        def top_of(tile: Size) -> Size:
            return nest.define(tile * base + sizes.minimum(tile, taller))

        right, copies = self._right(panel, leftmost, end_panel, decodes_once)
        prepared = self._prepared if copies or self._has_stored_columns else None
        if prepared:
            top, is_allowed = top_of(first), nest.variable(0, "bool")
            with nest.if_(self._rows >= self._min_prepared_rows):
                with nest.once_for(self._block):
                    prepared.prepare(top_of(end) - top, lambda slot: self._left(top + slot))
                columns, is_sound = self._columns(prepared, copies, panel, leftmost, end_panel)
                nest.assign(is_allowed, is_sound)
        kept = nest.scratch([tiles.height, tiles.lane.width], self._sum_dtype)
        with nest.loop(end, start=first) as number:
            tile = _Tile(top_of(number), base + (number < taller), panel, kept)
            ahead = (
                [] if decodes_once else self._next_panel(panel + span, number - first, end - first)
            )
            if prepared:
                suits = nest.let(
                    guard(is_allowed, prepared.all_suit(tile.top - top, tile.height), 0)
                )
            with nest.loop(end_panel, start=leftmost, index=panel):
                if span > 1:
                    # Short sums pass through memory faster than the processor's own prefetching
                    # follows. Each panel fetches one row of the next tile.
                    self._fetch_epilogue(tile.top, tile.height, panel)
                if span > 1 and not prepared:
                    row = nest.define(tile.top + tile.height + (panel - leftmost) % tiles.height)
                    ahead += [(x, 1) for x in direct_loads(*traversal.walk(self._left(row)))[:1]]

                def plain(rows: Sequence[Size], ahead: _Ahead = ahead) -> list[Scalar]:
                    return self._sums([(row, panel, right) for row in rows], ahead)

                def fast(rows: Sequence[Size], ahead: _Ahead = ahead) -> list[Scalar]:
                    assert prepared
                    return prepared.sums([(row - top, columns) for row in rows], ahead)

                if not prepared:
                    self._multiply(tile, min_height, plain)
                else:
                    with nest.if_(suits):
                        least = self._min_prepared_rows
                        self._multiply(tile, max(min_height, _shortest(tiles.height, least)), fast)
                    with nest.else_():
                        if self._min_prepared_rows > 1:
                            self._multiply(tile, min_height, plain)
                        else:  # Only a row that is not finite, or is tiny, comes here.
                            with nest.loop(tile.height) as row:
                                self._finish(*plain([tile.top + row], ()), tile.top + row, panel)

    def _multiply(
        self, tile: _Tile, min_height: int, sums_of: Callable[[Sequence[Size]], list[Scalar]]
    ) -> None:
        nest, tiles = self._nest, self._tiles
        # After a tiny sum, even a detour through memory shows, so whole tiles finish in place.
        direct = tiles.height if sizes.prove(self._depth <= _MAX_TINY_DEPTH) else 0
        for option in range(min_height, tiles.height + 1):
            if sizes.prove(is_chosen := sizes.equal(tile.height, option)) is not False:
                with nest.if_(is_chosen):
                    rows = [tile.top + row for row in range(option)]
                    if option == direct:
                        totals = dict(zip(rows, sums_of(rows), strict=True))
                        tiles.finish(self._space, totals, self._found.rows, tile.panel, self._batch)
                    else:
                        tiles.keep(sums_of(rows), tile.kept)
        is_done = sizes.equal(tile.height, direct) if direct else 0
        with nest.loop(sizes.select(is_done, 0, tile.height)) as row:
            self._finish(tile.kept[row, tiles.lane], tile.top + row, tile.panel)

    def _right(
        self, panel: Symbol, leftmost: Size, end: Size, decodes_once: bool
    ) -> tuple[Scalar, Buffer | None]:
        """The right operand in a `panel` of the task, and the copy of its panels if that pays."""
        nest, tiles, product = self._nest, self._tiles, self._found.product
        if self._packed is None:
            tiles.pack(copies := tiles.new_panels(1), 0, leftmost, self._batch)
            return tiles.packed(copies, 0), copies
        if not decodes_once:
            return tiles.right(panel, self._batch), None
        copies, shortcut = tiles.new_panels(self._span), self._prepared and product.shortcut
        with nest.loop(end, start=leftmost, index=panel):
            following = self._batch | {product.column: (panel + 1) * tiles.lane.width}
            ahead = Load(self._packed.buffer, sizes.substitute(self._packed.offset, following))
            value = traversal.substitute(
                shortcut.stored if shortcut else product.right, self._at(panel)
            )
            tiles.decode(copies, panel - leftmost, value, ahead)
        right = tiles.packed(copies, panel - leftmost)
        if shortcut:
            return right * traversal.substitute(shortcut.scale, self._at(panel)), copies
        return right, copies

    def _columns(
        self, prepared: PreparedRows, copies: Buffer | None, panel: Size, leftmost: Size, end: Size
    ) -> tuple[Columns, Operand]:
        """A `panel` of the task as the shortcut needs it, and whether they all suit that."""
        slot = 0 if self._packed is None else panel - leftmost
        if isinstance(prepared, RoundedRows) and copies:
            columns, is_sound = prepared.round_panels(copies, end - leftmost)
            return columns(slot), is_sound
        copy = copies and self._tiles.packed(copies, slot)
        return prepared.stored_columns(self._at(panel), copy), 1

    def _at(self, panel: Size) -> dict[Symbol, Size]:
        lane = self._tiles.lane
        return self._batch | {self._found.product.column: panel * lane.width + lane}

    def _sums(
        self, cells: Sequence[tuple[Size, Size, Scalar]], ahead: Sequence[tuple[Load, int]] = ()
    ) -> list[Scalar]:
        """The whole sum for each row, panel and that panel's right operand."""
        nest, tiles, product = self._nest, self._tiles, self._found.product
        pairs = [(self._left(row), right) for row, _, right in cells]
        if product.blocks is None:
            return tiles.multiply(pairs, ahead, is_rare=self._prepared is not None)
        totals = [nest.variable(0, self._sum_dtype, tiles.lane) for _ in cells]
        with nest.loops_over(product.blocks.axes):
            parts = list(map(nest.let, tiles.multiply(pairs, ahead)))
            for total, part, (row, panel, _) in zip(totals, parts, cells, strict=True):
                term = traversal.replace(product.blocks.body, {product.total: part})
                at = self._batch | at_row(self._found.rows, row, term)
                at[product.column] = panel * tiles.lane.width + tiles.lane
                nest.assign(total, combine("add", total, traversal.substitute(term, at)))
        return list(totals)

    def _finish(self, total: Scalar, row: Size, panel: Size) -> None:
        self._tiles.finish(self._space, {row: total}, self._found.rows, panel, self._batch)

    def _left(self, row: Size) -> Scalar:
        left = self._found.product.left
        return traversal.substitute(left, self._batch | at_row(self._found.rows, row, left))

    def _fetch_epilogue(self, start: Size, height: Size, panel: Size) -> None:
        """Prefetch a tile's part of the outputs, and of inputs such as a residual."""
        space, product, rows = self._space, self._found.product, self._found.rows
        nodes = traversal.walk(
            *space.values, *space.places, enter=lambda n: n is not product.result
        )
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
        axes, matrix = product.depth_axes, self._matrix
        if self._packed is None and stride_of(matrix.offset, product.column) == 1:
            # Each step is a cache line of its own, and a tile gives its hint on one step in four.
            line = {product.column: panel * width, axes[0]: axes[0] + self._nest.define(tile % 4)}
            hint = Load(matrix.buffer, sizes.substitute(matrix.offset, line)), width // 4
            return [hint] if sizes.prove(self._depth <= _MAX_PREFETCHED_PAGES) else []
        at = self._batch | {product.column: panel * width} | dict.fromkeys(axes, 0)
        # Several steps may share a row of words.
        whole = sizes.product(matrix.buffer.shape[2:]) if self._packed is not None else 0
        share = sizes.divide_exactly(whole, self._depth) if self._depth != 0 else None
        per_step = share if isinstance(share, int) and 1 < share < width else width
        stride = self._nest.define(sizes.ceil_divide(per_step, sizes.maximum(count, 1)))
        step = flat_index(axes, list(map(extent_of, axes))) + tile * self._depth
        offset = sizes.substitute(matrix.offset, at) + step * stride
        return [(Load(matrix.buffer, offset), per_step // 2)]


def _choose_shortcut(
    product: Product, processor: Processor
) -> tuple[type[PreparedRows] | None, int]:
    """A faster way than the plain sum, and the fewest rows that repay it."""
    if may_round(product, processor):
        return RoundedRows, 1 if product.shortcut else _MIN_ROWS_TO_ROUND
    is_paired = product.shortcut and product.shortcut.method == PAIRED
    return (PairedRows, MIN_ROWS_TO_PAIR) if is_paired and processor.has_spare_adders else (None, 0)


def _shortest(height: int, rows: int) -> int:
    """The shortest tile that so many rows or more are cut into."""
    return min(n // math.ceil(n / height) for n in range(rows, rows + height))


def _with_split_depth(space: Space, found: Contraction) -> tuple[Space, Contraction]:
    """Give the blocks and the words of narrow weights loops of their own."""
    total = found.product.total
    split = Space(total.axes, (), (total.body,)).without_divisions(_MIN_CODES_IN_WORD)
    if split.axes == total.axes:
        return space, found
    whole = Reduce(total.operation, split.axes, split.values[0], total.dtype)
    space = space.with_values(lambda value: traversal.replace(value, {total: whole}))
    return space, find_product(space) or found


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
