"""The schedule for attention: a product, some passes along its rows, and another product.

The scores exist only for a few rows at a time, in the cache. Nothing here knows of softmax, masks
or scales, so it serves however an exporter spells them.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.cpu.rows import reduce_rows
from relayvm.compiler.kernels.cpu.shortcuts import Panels, RoundedRows, may_round
from relayvm.compiler.kernels.cpu.tasks import Tasks
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.compiler.kernels.evaluate import Evaluator, vector_steps
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOT2_INT16
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Lane, Reduce, Scalar, extent_of, guard
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_ROWS_PER_TASK = 768  # Enough to make up for packing the keys and values.
_TILES_PER_BLOCK = 8
_FEW_ROWS = 3  # Up to this many, as when decoding, packing costs more than it saves.


class AttentionSchedule:
    def __init__(
        self, nest: NestBuilder, space: Space, found: Attention, processor: Processor
    ) -> None:
        self._nest, self._space, self._found = nest, space, found
        self._evaluator = Evaluator(nest, processor)
        products = found.scores, found.mix.product
        dot = DOT2_INT16 if all(may_round(each, processor) for each in products) else None
        self._score_tiles, self._mix_tiles = (
            Tiles(nest, x, processor, None, dot) for x in products
        )
        self._key, (self._depth,) = found.scores.column, found.scores.total.axes
        self._block = _TILES_PER_BLOCK * self._score_tiles.height
        self._batch: dict[Symbol, Size] = {}
        width = self._score_tiles.panels * self._score_tiles.lane.width
        self._scores = nest.scratch([self._block, width], self._score_tiles.dtype)
        self.tasks = self._choose_tasks()
        self._rounded = dot and (
            RoundedRows(nest, found.scores, self._score_tiles, processor, self._block),
            RoundedRows(nest, found.mix.product, self._mix_tiles, processor, self._block),
        )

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
        parts = self.tasks.counts[-1]
        self._batch = dict(zip(found.batch, batch, strict=True))
        first = nest.define(sizes.floor_divide(part * rows, parts))
        end = nest.define(sizes.floor_divide((part + 1) * rows, parts))
        if sizes.prove(rows <= _FEW_ROWS) is not False:
            with nest.if_(rows <= _FEW_ROWS), nest.loop(end, start=first) as row:
                self._one_row(row)
        if sizes.prove(rows > _FEW_ROWS) is not False:
            with nest.if_(rows > _FEW_ROWS):
                self._many_rows(first, end)

    def _at(self, value: Scalar, row: Size) -> Scalar:
        return traversal.substitute(value, self._batch | at_row(self._found.rows, row, value))

    def _one_row(self, row: Size) -> None:
        nest, found, tiles = self._nest, self._found, self._mix_tiles
        with nest.loop(extent_of(self._key), index=self._key):
            (score,) = self._evaluator.evaluate([self._at(found.scores.total, row)])
            nest.store(self._scores, (0, self._key), score.astype(self._scores.dtype))
        self._normalize(0, row)
        total, weight = found.mix.product.total, self._scores[0, self._key]
        mixed = Reduce(
            "add", total.axes, weight.astype(total.dtype) * found.mix.product.right, total.dtype
        )
        space = self._space.with_values(lambda value: traversal.replace(value, {total: mixed}))
        space = space.substitute(
            self._batch | at_row(found.rows, row, *space.places, *space.values)
        )
        column = found.mix.product.column
        with self._evaluator.in_vector():
            for position in vector_steps(nest, Lane(2 * tiles.lane.width), 0, extent_of(column)):
                self._evaluator.store(space.substitute({column: position}))

    def _many_rows(self, first: Size, end: Size) -> None:
        nest = self._nest
        keys, values = self._pack(self._score_tiles), self._pack(self._mix_tiles)
        if self._rounded:
            queries, weights = self._rounded
            rounded_keys = queries.round_panels(keys, self._score_tiles.panels)
            rounded_values = weights.round_panels(values, self._mix_tiles.panels)
        with nest.loop(sizes.ceil_divide(end - first, self._block)) as block:
            start = nest.define(first + block * self._block)
            count = nest.define(sizes.minimum(end - start, self._block))
            if self._rounded:
                self._rounded_score(queries, keys, rounded_keys, start, count)
                weights.prepare(count, lambda slot: self._weight(slot, start + slot))
                self._rounded_mix(weights, values, rounded_values, start, count)
            else:
                self._score(keys, start, count)
                with nest.loop(count) as row:
                    self._normalize(row, start + row)
                self._mix(values, start, count)

    def _rounded_score(
        self, queries: RoundedRows, keys: Buffer, rounded: Panels, start: Size, count: Size
    ) -> None:
        """Only whole tiles are computed. The slots that fill out the last one hold anything."""
        nest, tiles, left = self._nest, self._score_tiles, self._found.scores.left

        def store(slot: Size, panel: Size, total: Scalar) -> None:
            nest.store(self._scores, (slot, panel * tiles.lane.width + tiles.lane), total)

        queries.prepare(count, lambda slot: self._at(left, start + slot))
        with nest.loops([tiles.panels, sizes.ceil_divide(count, tiles.height)]) as (panel, tile):
            slots = [tile * tiles.height + row for row in range(tiles.height)]
            sums = queries.sums([(slot, rounded.columns(panel)) for slot in slots])
            for slot, total in zip(slots, sums, strict=True):
                store(slot, panel, total)
        with (
            nest.loop(count) as slot,
            nest.if_(~(rounded.is_sound & queries.suits(slot))),
            nest.loop(tiles.panels) as panel,
        ):
            pair = self._at(left, start + slot), tiles.packed(keys, panel)
            store(slot, panel, *tiles.multiply([pair], is_rare=True))

    def _rounded_mix(
        self, weights: RoundedRows, values: Buffer, rounded: Panels, start: Size, count: Size
    ) -> None:
        nest, tiles = self._nest, self._mix_tiles
        kept = nest.scratch([self._block, tiles.panels * tiles.lane.width], tiles.dtype)
        with nest.loops([tiles.panels, sizes.ceil_divide(count, tiles.height)]) as (panel, tile):
            slots = [tile * tiles.height + row for row in range(tiles.height)]
            sums = weights.sums([(slot, rounded.columns(panel)) for slot in slots])
            for slot, total in zip(slots, sums, strict=True):
                nest.store(kept, (slot, panel * tiles.lane.width + tiles.lane), total)
        with nest.loop(count) as slot:
            with nest.if_(~(rounded.is_sound & weights.suits(slot))):
                self._normalize(slot, start + slot)
                with nest.loop(tiles.panels) as panel:
                    pair = self._scores[slot, self._key], tiles.packed(values, panel)
                    (total,) = tiles.multiply([pair], is_rare=True)
                    nest.store(kept, (slot, panel * tiles.lane.width + tiles.lane), total)
            with nest.loop(tiles.panels) as panel:
                totals = {start + slot: kept[slot, panel * tiles.lane.width + tiles.lane]}
                tiles.finish(self._space, totals, self._found.rows, panel, self._batch)

    def _pack(self, tiles: Tiles) -> Buffer:
        panels = tiles.new_panels(tiles.panels)
        with self._nest.loop(tiles.panels) as panel:
            tiles.pack(panels, panel, panel, self._batch)
        return panels

    def _score(self, keys: Buffer, start: Size, count: Size) -> None:
        """Only whole tiles are computed. The rows that fill out the last one are zeros."""
        nest, tiles, depth = self._nest, self._score_tiles, self._depth
        queries = nest.scratch([self._block, extent_of(depth)], tiles.dtype)
        whole = nest.define(sizes.ceil_divide(count, tiles.height))
        with nest.loop(whole * tiles.height) as row:
            query = guard(
                row < count, self._at(self._found.scores.left, start + row).astype(tiles.dtype), 0
            )
            for position in vector_steps(nest, tiles.lane, 0, extent_of(depth)):
                nest.store(queries, (row, position), traversal.substitute(query, {depth: position}))
        with nest.loop(tiles.panels) as panel, nest.loop(whole) as tile:
            rows = [tile * tiles.height + row for row in range(tiles.height)]
            sums = tiles.multiply(
                [(queries[row, depth], tiles.packed(keys, panel)) for row in rows]
            )
            for slot, total in zip(rows, sums, strict=True):
                nest.store(self._scores, (slot, panel * tiles.lane.width + tiles.lane), total)

    def _weight(self, slot: Size, row: Size) -> Scalar:
        """Run the passes along one row of scores. Returns what is left to do for each key."""
        key, total = self._key, self._found.scores.total
        weights = traversal.replace(
            self._found.weights, {total: self._scores[slot, key].astype(total.dtype)}
        )
        (weight,) = self._evaluator.hoist(
            reduce_rows(self._evaluator, [self._at(weights, row)], key), [key]
        )
        return weight

    def _normalize(self, slot: Size, row: Size) -> None:
        """Turn one row of scores into weights, in place."""
        key, weight = self._key, self._weight(slot, row)
        for position in vector_steps(self._nest, self._score_tiles.lane, 0, extent_of(key)):
            value = traversal.substitute(weight, {key: position})
            self._nest.store(self._scores, (slot, position), value.astype(self._scores.dtype))

    def _mix(self, values: Buffer, start: Size, count: Size) -> None:
        nest, tiles = self._nest, self._mix_tiles
        kept = nest.scratch([tiles.height, tiles.lane.width], tiles.dtype)
        with (
            nest.loop(tiles.panels) as panel,
            nest.loop(sizes.ceil_divide(count, tiles.height)) as tile,
        ):
            top = tile * tiles.height
            pairs = [
                (self._scores[top + row, self._key], tiles.packed(values, panel))
                for row in range(tiles.height)
            ]
            tiles.keep(tiles.multiply(pairs), kept)
            with nest.loop(nest.define(sizes.minimum(tiles.height, count - top))) as row:
                totals = {start + top + row: kept[row, tiles.lane]}
                tiles.finish(self._space, totals, self._found.rows, panel, self._batch)
