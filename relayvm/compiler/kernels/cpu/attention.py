"""The schedule for attention: a product, some passes along its rows, and another product.

The scores exist only for a few rows at a time, in the cache. Nothing here knows of scales or
how an exporter spells its passes. Where they are a masked softmax, hidden keys are skipped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention, Product
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.cpu.few_queries import FewQueries
from relayvm.compiler.kernels.cpu.masks import Window, find_bias, find_window, is_moderate, within
from relayvm.compiler.kernels.cpu.prepared import GROUP, RoundedRows, group_size, may_round
from relayvm.compiler.kernels.cpu.rows import Band, reduce_rows
from relayvm.compiler.kernels.cpu.tasks import Tasks, share
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.compiler.kernels.evaluate import Evaluator
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOT2_INT16
from relayvm.kernel.nest import NestBuilder, vector_steps
from relayvm.kernel.scalar import Buffer, Reduce, Scalar, as_scalar, extent_of, flat_index, guard
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_ROWS_PER_TASK = 384
_TILES_PER_BLOCK = 4


class _Half:
    """One of the two products, whose right operand a thread packs once for each batch."""

    def __init__(
        self,
        nest: NestBuilder,
        product: Product,
        key: Symbol,
        processor: Processor,
        *,
        is_rounded: bool,
    ) -> None:
        self._nest, self._product, self._processor = nest, product, processor
        self._has_keys_as_columns = product.column is key
        self.tiles = tiles = Tiles(
            nest, product, processor, None, DOT2_INT16 if is_rounded else None
        )
        self.block = _TILES_PER_BLOCK * tiles.height
        self.panels = tiles.new_panels(tiles.panels, is_lasting=True)
        self.results = nest.scratch([self.block, tiles.panels * tiles.lane.width], tiles.dtype)
        self.rounded = (
            RoundedRows(nest, product, tiles, processor, self.block) if is_rounded else None
        )

    def pack(self, batch: dict[Symbol, Size]) -> None:
        with self._nest.loop(self.tiles.panels) as panel:
            self.tiles.pack(self.panels, panel, panel, batch)
        if self.rounded:
            self._words = self.rounded.round_panels(self.panels, self.tiles.panels)

    def multiply(self, count: Size, rows: Buffer, depth: Symbol, window: Window | None) -> None:
        """Only whole tiles are computed. The slots that fill out the last one may hold anything.

        The window is of the keys, which are this product's columns or else its depth.
        """
        nest, tiles, product = self._nest, self.tiles, self._product
        first: Size = 0
        panels, at = tiles.panels, dict[Symbol, Size]()
        rounded = None if window and not self._has_keys_as_columns else self.rounded
        if window and self._has_keys_as_columns:
            first = window.first // tiles.lane.width
            panels = sizes.ceil_divide(extent_of(window.key), tiles.lane.width)
        elif window:
            at[depth] = window.first + window.key
            shorter = Reduce("add", (window.key,), product.total.body, product.total.dtype)
            tiles = Tiles(nest, replace(product, total=shorter), self._processor, tiles.lane.width)
        height = self.tiles.height
        with nest.loops([panels, sizes.ceil_divide(count, height)]) as (number, n):
            panel, slots = first + number, [n * height + row for row in range(height)]
            if rounded:
                sums = rounded.sums([(slot, self._words.columns(panel)) for slot in slots])
            else:
                right = traversal.substitute(self.tiles.packed(self.panels, panel), at)
                sums = tiles.multiply([(rows[slot, at.get(depth, depth)], right) for slot in slots])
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
            pair = left, self.tiles.packed(self.panels, panel)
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
            _Half(nest, x, found.scores.column, processor, is_rounded=is_rounded) for x in products
        )
        self._scores = self._score.results
        self._key, (self._depth,) = found.scores.column, found.scores.total.axes
        self._batch: dict[Symbol, Size] = {}
        self._bias = find_bias(found)
        self._are_moderate = nest.lasting([1], "bool")  # Of the keys and values that are packed.
        self.tasks = self._choose_tasks()

    def _choose_tasks(self) -> Tasks:
        found, rows = self._found, volume(self._found.rows)
        # A vector takes 16 steps of either product at once, and the passes take about two cycles.
        steps = extent_of(self._depth) + extent_of(found.mix.product.column)
        per_score = sizes.ceil_divide(steps, 16) + 2
        cost = (sizes.minimum(rows, _ROWS_PER_TASK) + 2) * extent_of(self._key) * per_score
        counts = [*map(extent_of, found.batch), sizes.ceil_divide(rows, _ROWS_PER_TASK)]
        return Tasks(counts, cost).in_parts(
            sizes.minimum(rows, _ROWS_PER_TASK) // self._score.block
        )

    def emit(self, index: Sequence[Size]) -> None:
        nest, found, rows = self._nest, self._found, volume(self._found.rows)
        *batch, stretch, part = map(nest.define, index, self.tasks.counts)
        *batches, stretches, parts = self.tasks.counts
        self._batch = dict(zip(found.batch, batch, strict=True))
        first, end = share(nest, rows, stretch, stretches)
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
                    if self._bias is not None:
                        keys, values = (
                            is_moderate(self._evaluator, x.panels) for x in (self._score, self._mix)
                        )
                        nest.store(self._are_moderate, 0, keys & values)
                size = self._score.block
                low, high = share(nest, sizes.ceil_divide(end - first, size), part, parts)
                with nest.loop(high, start=low) as block:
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
        window = self._window(start, count)
        self._make_scores(start, count, window)
        for top, band in self._bands(count):
            self._make_weights(band, top, start, window)
        if window and mix.rounded:
            # Rounded words pair keys that lie far apart, so they pay only if most keys count.
            with nest.if_(2 * extent_of(window.key) < extent_of(self._key)):
                mix.multiply(count, self._scores, self._key, window)
            with nest.else_():
                self._round_weights(count, window)
                self._mix_all(count, None)
        elif window:
            mix.multiply(count, self._scores, self._key, window)
        else:
            self._mix_all(count, start)
        with nest.loops([count, mix.tiles.panels]) as (row, panel):
            totals = {start + row: mix.results[row, panel * lane.width + lane]}
            mix.tiles.finish(self._space, totals, self._found.rows, panel, self._batch)

    def _bands(self, count: Size) -> Iterator[tuple[Size, Band]]:
        nest = self._nest
        height = nest.define(group_size(extent_of(self._key)))
        with nest.loop(sizes.ceil_divide(count, height)) as number:
            top = nest.define(number * height)
            yield top, Band(Symbol("row"), nest.define(sizes.minimum(height, count - top)), GROUP)

    def _mix_all(self, count: Size, start: Size | None) -> None:
        """`start` is the first row, unless all the weights are stored already."""
        self._mix.multiply(count, self._scores, self._key, None)
        for slot in self._mix.unsuited(count):
            if start is not None:
                self._store_weights(slot, self._weight(slot, start + slot))
            self._mix.multiply_plainly(slot, self._scores[slot, self._key])

    def _round_weights(self, count: Size, window: Window) -> None:
        nest, end = self._nest, window.first + extent_of(window.key)
        with nest.loop(count) as slot:
            for first, length in ((0, window.first), (end, extent_of(self._key) - end)):
                hidden = Window(first, Symbol("key", extent=nest.define(length)))
                self._store_weights(slot, as_scalar(0, "float32"), hidden)
        assert self._mix.rounded
        self._mix.rounded.prepare(count, lambda slot: self._scores[slot, self._key])

    def _window(self, start: Size, count: Size) -> Window | None:
        if (bias := self._bias) is None:
            return None

        def may_skip(slot: Size) -> Scalar:
            query = self._at(self._found.scores.left, start + slot).astype("float32")
            return self._are_moderate[0] & is_moderate(self._evaluator, query, self._depth)

        def bias_of(slot: Size) -> Scalar:
            return self._evaluator.hoist([self._at(bias, start + slot)], [self._key])[0]

        width = self._score.tiles.lane.width
        return find_window(self._evaluator, self._key, count, bias_of, may_skip, width)

    def _make_scores(self, start: Size, count: Size, window: Window | None) -> None:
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
        score.multiply(count, queries, depth, window)
        for slot in score.unsuited(count):
            score.multiply_plainly(slot, query(slot))

    def _make_weights(self, band: Band, top: Size, start: Size, window: Window | None) -> None:
        weight = self._weight(top + band.row, start + top + band.row, band, window)
        key, rounded = window.key if window else self._key, self._mix.rounded

        def weight_of(slot: Size) -> Scalar:
            value = traversal.substitute(weight, {band.row: slot - top})
            return self._evaluator.hoist([value], [key])[0]

        if rounded and not window:
            rounded.prepare_group(top, band.height, weight_of)
        else:
            with self._nest.loop(band.height) as row:
                self._store_weights(top + row, weight_of(top + row), window)

    def _weight(
        self, slot: Size, row: Size, band: Band | None = None, window: Window | None = None
    ) -> Scalar:
        """Run the passes along the scores. Returns what is left to do for each key."""
        key, total = self._key, self._found.scores.total
        weights = traversal.replace(
            self._found.weights, {total: self._scores[slot, key].astype(total.dtype)}
        )
        weights, longest = self._at(weights, row), extent_of(key)
        if window:
            weights, key = within(weights, key, window), window.key
        (weight,) = reduce_rows(self._evaluator, [weights], key, band=band, longest=longest)
        return weight if band else self._evaluator.hoist([weight], [key])[0]

    def _store_weights(self, slot: Size, weight: Scalar, window: Window | None = None) -> None:
        """They take the place of the scores."""
        first, key = window or (0, self._key)
        for position in vector_steps(self._nest, self._score.tiles.lane, 0, extent_of(key)):
            value = traversal.substitute(weight, {key: position})
            self._nest.store(
                self._scores, (slot, first + position), value.astype(self._scores.dtype)
            )
