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

In a thin product, a row or two go through several panels of packed weights at once, and decode
them in registers. A few rows by a plain matrix are left to `few_rows`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Contraction, find_product, packed_panels
from relayvm.compiler.analysis.space import Space, at_row, direct_loads, stride_of, volume
from relayvm.compiler.kernels.cpu.blocking import Blocking
from relayvm.compiler.kernels.cpu.few_rows import FewRows, plain_matrix
from relayvm.compiler.kernels.cpu.tasks import Tasks, share
from relayvm.compiler.kernels.cpu.tiles import Ahead, Tiles
from relayvm.compiler.kernels.evaluate import combine, cost_of
from relayvm.kernel import traversal
from relayvm.kernel.dots import Dot
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Load, Reduce, Scalar, extent_of, flat_index
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_MAX_TINY_DEPTH = 32
_MAX_PREFETCHED_PAGES = 1024  # More would overflow the TLB, and each hint would stall.
# The instructions that decode a weight: a load and a conversion, or those of a block with a scale.
_FREE_DECODING, _CHEAP_DECODING = 2, 24
# With more tiles, it pays to decode a panel once, though that goes through memory.
_MAX_TILES_DECODING = 4
_MIN_CODES_IN_WORD = 8


class Block(NamedTuple):
    """A task's rows and panels. `right` is the right operand in `panel`, any one of those."""

    top: Size
    rows: Size
    min_height: int  # Of its tiles.
    leftmost: Size
    panels: Size
    panel: Symbol
    right: Scalar
    copies: Buffer | None  # The panels, if the task has packed or decoded them.


class Tile(NamedTuple):
    top: Size
    height: Size
    ahead: Ahead


SumsOf: TypeAlias = Callable[[Sequence[Size]], list[Scalar]]


class ContractionSchedule:
    def __init__(
        self,
        nest: NestBuilder,
        space: Space,
        found: Contraction,
        processor: Processor,
        dot: Dot | None = None,
        copy_bytes: int = 0,
    ) -> None:
        """The last two are for a subclass that copies its rows, as `Tiles` and `Blocking` say."""
        if packed_panels(found.product) is not None:
            space, found = _with_split_depth(space, found)
        self._nest, self._space, self._found = nest, space, found
        self._rows, self._depth = volume(found.rows), volume(found.product.depth_axes)
        packed = packed_panels(found.product)
        given = packed.buffer.shape[-1] if packed is not None else 0
        width = given if isinstance(given, int) and given in processor.panel_widths else None
        self._tiles = tiles = Tiles(nest, found.product, processor, width, dot)
        self._packed = packed if width else None
        self._sum_dtype = tiles.dtype if found.product.blocks is None else "float32"
        matrix = None if width else plain_matrix(found)
        self._few = None if matrix is None else FewRows(nest, found, matrix, tiles.lane, processor)
        self._matrix, self._copies_rows = self._packed if width else matrix, copy_bytes > 0
        self._blocking = Blocking(
            space, found, tiles, processor, self._packed, self._few, copy_bytes
        )

    @cached_property
    def tasks(self) -> Tasks:
        """A task that packs or decodes its panel stays whole, or each part would do so again."""
        is_ready = self._packed is not None and not self._needs_decoding()
        return self._blocking.tasks.in_parts(self._blocking.most_parts if is_ready else 1)

    def emit(self, index: Sequence[Size]) -> None:
        nest, blocking, is_thin = self._nest, self._blocking, self._blocking.is_thin
        self._task = blocking.locate(nest, index[:-1])
        self._part = nest.define(index[-1], self.tasks.counts[-1])
        self._batch = self._task.batch
        if is_thin != 0:
            with nest.if_(is_thin):
                if self._few:
                    self._few.emit(self._batch, self._task.span * blocking.thin_span, self._finish)
                else:
                    self._thin(self._task.span * blocking.thin_span)
        if is_thin != 1:
            with nest.if_(1 - is_thin):
                for decodes_once, min_height in self._ways_to_decode():
                    self._many_rows(decodes_once, min_height)

    def _needs_decoding(self) -> bool:
        product = self._found.product
        return product.blocks is None and not sizes.prove(cost_of(product.right) <= _FREE_DECODING)

    def _decoded(self) -> Scalar:
        return self._found.product.right

    def _ways_to_decode(self) -> Iterator[tuple[bool, int]]:
        """Yields, in a branch for each, whether panels are decoded once, and the shortest tile."""
        if self._packed is None or not self._needs_decoding():
            yield False, self._blocking.min_height
            return
        is_cheap = sizes.prove(cost_of(self._found.product.right) <= _CHEAP_DECODING)
        few = (_MAX_TILES_DECODING if is_cheap else 1) * self._tiles.height
        has_many = sizes.less(few, self._rows)
        for is_chosen, way in (
            (has_many, (True, self._blocking.shortest(few + 1))),
            (1 - has_many, (False, self._blocking.min_height)),
        ):
            if is_chosen != 0:
                with self._nest.if_(is_chosen):
                    yield way

    def _thin(self, first: Size) -> None:
        nest, tiles, group = self._nest, self._tiles, self._blocking.thin_span
        # A last group that is short repeats its last panel, and drops those results.
        panels = [nest.define(sizes.minimum(first + i, tiles.panels - 1)) for i in range(group)]
        kept = nest.scratch([self._blocking.thin_rows * group, tiles.lane.width], self._sum_dtype)
        for height in range(1, self._blocking.thin_rows + 1):
            if (is_chosen := sizes.equal(self._rows, height)) != 0:
                with nest.if_(is_chosen):
                    self._keep_thin(list(itertools.product(range(height), panels)), kept)
        count = nest.define(sizes.minimum(group, tiles.panels - first))
        with nest.loops([self._rows if self._blocking.thin_rows > 1 else 1, count]) as (row, i):
            self._finish(kept[row * group + i, tiles.lane], row, first + i)

    def _keep_thin(self, cells: Sequence[tuple[int, Size]], kept: Buffer) -> None:
        """Each cell is a row and a panel."""
        tiles = self._tiles
        tiles.keep(self._sums([(row, x, tiles.right(x, self._batch)) for row, x in cells]), kept)

    def _many_rows(self, decodes_once: bool, min_height: int) -> None:
        nest, tiles, span = self._nest, self._tiles, self._blocking.span
        first, end = (nest.define(self._blocking.first_tile(self._task.block + n)) for n in (0, 1))
        base, taller = self._blocking.heights(nest)

        def top_of(tile: Size) -> Size:
            return nest.define(tile * base + sizes.minimum(tile, taller))

        leftmost, panel, top = (
            self._task.span * span,
            Symbol("panel", extent=tiles.panels),
            top_of(first),
        )
        panels = 1 if span == 1 else sizes.minimum(span, tiles.panels - leftmost)
        right, copies = self._right(panel, leftmost, panels, decodes_once)
        block = Block(top, top_of(end) - top, min_height, leftmost, panels, panel, right, copies)
        multiply = self._multiplier(block)
        low, high = share(nest, end - first, self._part, self.tasks.counts[-1])
        with nest.loop(first + high, start=first + low) as tile:
            start, height = top_of(tile), base + (tile < taller)
            ahead = self._next_panel(panel + span, tile - first, end - first)
            with nest.loop(leftmost + panels, start=leftmost, index=panel):
                if span > 1:
                    # Short sums pass through memory faster than the processor's own prefetching
                    # follows. Each panel fetches one row of the next tile.
                    self._fetch_epilogue(start, height, panel)
                if span > 1 and not self._copies_rows:
                    row = nest.define(start + height + (panel - leftmost) % tiles.height)
                    ahead += [(x, 1) for x in direct_loads(*traversal.walk(self._left(row)))[:1]]
                multiply(Tile(start, height, ahead))

    def _multiplier(self, block: Block) -> Callable[[Tile], None]:
        """Gets a block ready. Returns what multiplies and finishes one of its tiles."""

        def multiply(tile: Tile) -> None:
            def sums_of(rows: Sequence[Size]) -> list[Scalar]:
                return self._sums([(row, block.panel, block.right) for row in rows], tile.ahead)

            self._in_each_height(tile, block.panel, block.min_height, sums_of)

        return multiply

    def _in_each_height(self, tile: Tile, panel: Size, min_height: int, sums_of: SumsOf) -> None:
        nest, tiles = self._nest, self._tiles
        kept = nest.scratch([tiles.height, tiles.lane.width], self._sum_dtype)
        # After a tiny sum, even a detour through memory shows, so whole tiles finish in place.
        direct = tiles.height if sizes.prove(self._depth <= _MAX_TINY_DEPTH) else 0
        for option in range(min_height, tiles.height + 1):
            if sizes.prove(is_chosen := sizes.equal(tile.height, option)) is not False:
                with nest.if_(is_chosen):
                    rows = [tile.top + row for row in range(option)]
                    if option == direct:
                        totals = dict(zip(rows, sums_of(rows), strict=True))
                        tiles.finish(self._space, totals, self._found.rows, panel, self._batch)
                    else:
                        tiles.keep(sums_of(rows), kept)
        is_done = sizes.equal(tile.height, direct) if direct else 0
        with nest.loop(sizes.select(is_done, 0, tile.height)) as row:
            self._finish(kept[row, tiles.lane], tile.top + row, panel)

    def _right(
        self, panel: Symbol, leftmost: Size, count: Size, decodes_once: bool
    ) -> tuple[Scalar, Buffer | None]:
        """The right operand in a `panel` of the task, and the copy of its panels if that pays."""
        nest, tiles, product = self._nest, self._tiles, self._found.product
        if self._packed is None:
            tiles.pack(
                copies := tiles.new_panels(1 - self._blocking.is_thin), 0, leftmost, self._batch
            )
            return tiles.packed(copies, 0), copies
        if not decodes_once:
            return tiles.right(panel, self._batch), None
        copies = tiles.new_panels(self._blocking.span)
        with nest.loop(leftmost + count, start=leftmost, index=panel):
            following = self._batch | {product.column: (panel + 1) * tiles.lane.width}
            ahead = Load(self._packed.buffer, sizes.substitute(self._packed.offset, following))
            tiles.decode(copies, panel - leftmost, self._in_panel(self._decoded(), panel), ahead)
        return tiles.packed(copies, panel - leftmost), copies

    def _in_panel(self, value: Scalar, panel: Size) -> Scalar:
        column = panel * self._tiles.lane.width + self._tiles.lane
        return traversal.substitute(value, self._batch | {self._found.product.column: column})

    def _sums(self, cells: Sequence[tuple[Size, Size, Scalar]], ahead: Ahead = ()) -> list[Scalar]:
        """The whole sum for each row, panel and that panel's right operand."""
        nest, tiles, product = self._nest, self._tiles, self._found.product
        pairs = [(self._left(row), right) for row, _, right in cells]
        if product.blocks is None:
            return tiles.multiply(pairs, ahead)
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
            line |= self._batch
            hint = Load(matrix.buffer, sizes.substitute(matrix.offset, line)), width // 4
            return [hint] if sizes.prove(self._depth <= _MAX_PREFETCHED_PAGES) else []
        at = self._batch | {product.column: panel * width} | dict.fromkeys(axes, 0)
        # Several steps may share a row of words.
        whole = sizes.product(matrix.buffer.shape[2:]) if self._packed is not None else 0
        words = sizes.divide_exactly(whole, self._depth) if self._depth != 0 else None
        per_step = words if isinstance(words, int) and 1 < words < width else width
        stride = self._nest.define(sizes.ceil_divide(per_step, sizes.maximum(count, 1)))
        step = flat_index(axes, list(map(extent_of, axes))) + tile * self._depth
        offset = sizes.substitute(matrix.offset, at) + step * stride
        return [(Load(matrix.buffer, offset), per_step // 2)]


def _with_split_depth(space: Space, found: Contraction) -> tuple[Space, Contraction]:
    """Give the blocks and the words of narrow weights loops of their own."""
    total = found.product.total
    split = Space(total.axes, (), (total.body,)).without_divisions(_MIN_CODES_IN_WORD)
    if split.axes == total.axes:
        return space, found
    whole = Reduce(total.operation, split.axes, split.values[0], total.dtype)
    space = space.with_values(lambda value: traversal.replace(value, {total: whole}))
    return space, find_product(space) or found
