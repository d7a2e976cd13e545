"""The schedule for attention: a product, some passes along its rows, and another product.

The scores exist only for a few rows at a time, in the cache. Nothing here knows of softmax, masks
or scales, so it serves however an exporter spells them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention, Product
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.cpu.few_queries import FewQueries
from relayvm.compiler.kernels.cpu.prepared import GROUP, RoundedRows, group_size, may_round
from relayvm.compiler.kernels.cpu.rows import Band, reduce_rows
from relayvm.compiler.kernels.cpu.tasks import Tasks
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.compiler.kernels.evaluate import Evaluator, vector_steps
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOT2_INT16
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Scalar, extent_of, flat_index, guard
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_ROWS_PER_TASK = 384
_TILES_PER_BLOCK = 4


class _Half:
    """One of the two products, whose right operand a thread packs once for each batch."""

    def __init__(
        self, nest: NestBuilder, product: Product, processor: Processor, *, is_rounded: bool
    ) -> None:
        self._nest = nest
        self.tiles = tiles = Tiles(
            nest, product, processor, None, DOT2_INT16 if is_rounded else None
        )
        self.block = _TILES_PER_BLOCK * tiles.height
        self._panels = tiles.new_panels(tiles.panels, is_lasting=True)
        self.results = nest.scratch([self.block, tiles.panels * tiles.lane.width], tiles.dtype)
        self.rounded = (
            RoundedRows(nest, product, tiles, processor, self.block) if is_rounded else None
        )

    def pack(self, batch: dict[Symbol, Size]) -> None:
        with self._nest.loop(self.tiles.panels) as panel:
            self.tiles.pack(self._panels, panel, panel, batch)
        if self.rounded:
            self._words = self.rounded.round_panels(self._panels, self.tiles.panels)

    def multiply(self, count: Size, rows: Buffer, depth: Symbol) -> None:
        """Only whole tiles are computed. The slots that fill out the last one may hold anything."""
        tiles = self.tiles
        with self._nest.loops([tiles.panels, sizes.ceil_divide(count, tiles.height)]) as (panel, n):
            slots = [n * tiles.height + row for row in range(tiles.height)]
            if self.rounded:
                sums = self.rounded.sums([(slot, self._words.columns(panel)) for slot in slots])
            else:
                right = tiles.packed(self._panels, panel)
                sums = tiles.multiply([(rows[slot, depth], right) for slot in slots])
            for slot, total in zip(slots, sums, strict=True):
                self._store(slot, panel, total)

    def unsuited(self, count: Size) -> Iterator[Size]:
        """Yields, if the product is rounded, the slot of each row that needs the plain sum."""
        if self.rounded:
            with (
                self._nest.loop(count) as slot,
                self._nest.if_(~(self._words.is_sound & self.rounded.suits(slot))),
            ):
                yield slot

    def multiply_plainly(self, slot: Size, left: Scalar) -> None:
        with self._nest.loop(self.tiles.panels) as panel:
            pair = left, self.tiles.packed(self._panels, panel)
            self._store(slot, panel, *self.tiles.multiply([pair], is_rare=True))

    def _store(self, slot: Size, panel: Size, total: Scalar) -> None:
        lane = self.tiles.lane
        self._nest.store(self.results, (slot, panel * lane.width + lane), total)


class AttentionSchedule:
    def __init__(
        self, nest: NestBuilder, space: Space, found: Attention, processor: Processor
    ) -> None:
        self._nest, self._space, self._found = nest, space, found
        self._processor, self._evaluator = processor, Evaluator(nest, processor)
        products = found.scores, found.mix.product
        is_rounded = all(may_round(each, processor) for each in products)
        self._score, self._mix = (
            _Half(nest, x, processor, is_rounded=is_rounded) for x in products
        )
        self._scores = self._score.results
        self._key, (self._depth,) = found.scores.column, found.scores.total.axes
        self._batch: dict[Symbol, Size] = {}
        self.tasks = self._choose_tasks()

    def _choose_tasks(self) -> Tasks:
        found, rows = self._found, volume(self._found.rows)
        # A vector takes 16 steps of either product at once, and the passes take about two cycles.
        steps = extent_of(self._depth) + extent_of(found.mix.product.column)
        per_score = sizes.ceil_divide(steps, 16) + 2
        cost = (sizes.minimum(rows, _ROWS_PER_TASK) + 2) * extent_of(self._key) * per_score
        return Tasks([*map(extent_of, found.batch), sizes.ceil_divide(rows, _ROWS_PER_TASK)], cost)

    def emit(self, index: Sequence[Size]) -> None:
        nest, found, rows = self._nest, self._found, volume(self._found.rows)
        *batch, part = map(nest.define, index, self.tasks.counts)
        *batches, parts = self.tasks.counts
        self._batch = dict(zip(found.batch, batch, strict=True))
        first = nest.define(sizes.floor_divide(part * rows, parts))
        end = nest.define(sizes.floor_divide((part + 1) * rows, parts))
        few = FewQueries(nest, found, self._batch, self._processor)
        if sizes.prove(rows <= few.max_rows) is not False:
            tiles = sizes.ceil_divide(rows, few.height)
            with nest.if_(rows <= few.max_rows), nest.loop(tiles) as tile:
                top = nest.define(tile * few.height)
                self._few_rows(few, top, nest.define(sizes.minimum(rows - top, few.height)))
        if sizes.prove(rows > few.max_rows) is not False:
            with nest.if_(rows > few.max_rows):
                with nest.once_for(flat_index(batch, batches)):
                    self._score.pack(self._batch)
                    self._mix.pack(self._batch)
                size = self._score.block
                with nest.loop(sizes.ceil_divide(end - first, size)) as block:
                    start = nest.define(first + block * size)
                    self._block(start, nest.define(sizes.minimum(end - start, size)))

    def _at(self, value: Scalar, row: Size) -> Scalar:
        return traversal.substitute(value, self._batch | at_row(self._found.rows, row, value))

    def _few_rows(self, few: FewQueries, first: Size, count: Size) -> None:
        """A last tile that is short repeats its last row."""
        nest = self._nest
        rows = [nest.define(first + sizes.minimum(n, count - 1)) for n in range(few.height)]
        few.score([self._at(self._found.scores.left, row) for row in rows], self._scores)
        with nest.loop(few.height) as slot:
            row = nest.define(first + sizes.minimum(slot, count - 1))
            self._store_weights(slot, self._weight(slot, row))
        few.mix(self._space, self._scores, first, count)

    def _block(self, start: Size, count: Size) -> None:
        nest, mix, lane = self._nest, self._mix, self._mix.tiles.lane
        self._make_scores(start, count)
        height = nest.define(group_size(extent_of(self._key)))
        with nest.loop(sizes.ceil_divide(count, height)) as number:
            top = nest.define(number * height)
            band = Band(Symbol("row"), nest.define(sizes.minimum(height, count - top)), GROUP)
            self._make_weights(band, top, start)
        mix.multiply(count, self._scores, self._key)
        for slot in mix.unsuited(count):
            self._store_weights(slot, self._weight(slot, start + slot))
            mix.multiply_plainly(slot, self._scores[slot, self._key])
        with nest.loops([count, mix.tiles.panels]) as (row, panel):
            totals = {start + row: mix.results[row, panel * lane.width + lane]}
            mix.tiles.finish(self._space, totals, self._found.rows, panel, self._batch)

    def _make_scores(self, start: Size, count: Size) -> None:
        nest, score, depth = self._nest, self._score, self._depth
        queries, tiles = (
            nest.scratch([score.block, extent_of(depth)], self._scores.dtype),
            score.tiles,
        )

        def query(slot: Size) -> Scalar:
            return self._at(self._found.scores.left, start + slot).astype(tiles.dtype)

        if score.rounded:
            score.rounded.prepare(count, query)
        else:
            # Zeros fill out the last tile, since subnormal numbers could be slow.
            with nest.loop(sizes.ceil_divide(count, tiles.height) * tiles.height) as row:
                value = guard(row < count, query(row), 0)
                for step in vector_steps(nest, tiles.lane, 0, extent_of(depth)):
                    nest.store(queries, (row, step), traversal.substitute(value, {depth: step}))
        score.multiply(count, queries, depth)
        for slot in score.unsuited(count):
            score.multiply_plainly(slot, query(slot))

    def _make_weights(self, band: Band, top: Size, start: Size) -> None:
        weight = self._weight(top + band.row, start + top + band.row, band)

        def weight_of(slot: Size) -> Scalar:
            value = traversal.substitute(weight, {band.row: slot - top})
            return self._evaluator.hoist([value], [self._key])[0]

        if self._mix.rounded:
            self._mix.rounded.prepare_group(top, band.height, weight_of)
        else:
            with self._nest.loop(band.height) as row:
                self._store_weights(top + row, weight_of(top + row))

    def _weight(self, slot: Size, row: Size, band: Band | None = None) -> Scalar:
        """Run the passes along the scores. Returns what is left to do for each key."""
        key, total = self._key, self._found.scores.total
        weights = traversal.replace(
            self._found.weights, {total: self._scores[slot, key].astype(total.dtype)}
        )
        (weight,) = reduce_rows(self._evaluator, [self._at(weights, row)], key, band=band)
        return weight if band else self._evaluator.hoist([weight], [key])[0]

    def _store_weights(self, slot: Size, weight: Scalar) -> None:
        """They take the place of the scores."""
        for position in vector_steps(self._nest, self._score.tiles.lane, 0, extent_of(self._key)):
            value = traversal.substitute(weight, {self._key: position})
            self._nest.store(self._scores, (slot, position), value.astype(self._scores.dtype))
