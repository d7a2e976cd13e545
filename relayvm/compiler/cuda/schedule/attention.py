"""Attention: a product, some passes along its rows, and another product.

The scores exist only as one tile, in registers. Each pass computes them again, so there is no limit
on the number of keys, and nothing here needs to know that the passes are a softmax.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from relayvm import sizes
from relayvm.compiler.cuda.schedule.grid import Grid, Plan, wide
from relayvm.compiler.cuda.schedule.matrices import Matrices, Tile
from relayvm.compiler.cuda.schedule.tiles import SIDE, Operand, Tiles, operand
from relayvm.compiler.schedule.attention import Attention
from relayvm.compiler.schedule.evaluate import combine
from relayvm.compiler.schedule.space import Space, reductions_in, volume
from relayvm.compiler.schedule.tiles import at_row
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Reduce, Scalar, extent_of, guard, identity_of
from relayvm.sizes import Size, Symbol

_EACH = 4


def plan_attention(grid: Grid, space: Space, found: Attention) -> Plan:
    mix = found.mix.product
    matrices = Matrices(grid, space, mix.total, found.batch, found.rows, (mix.column,))
    tiles = Tiles(grid, _EACH, wide(mix.total.dtype))
    return Plan(
        matrices.count(tiles.side),
        lambda block: _Block(grid, found, tiles, matrices.tile(block, tiles.side)).emit(),
    )


class _Block:
    def __init__(self, grid: Grid, found: Attention, tiles: Tiles, tile: Tile) -> None:
        self._grid, self._found, self._tiles, self._tile = grid, found, tiles, tile
        self._key = found.scores.column
        self._i, self._j = Symbol("i", extent=_EACH), Symbol("j", extent=_EACH)
        self._scores = grid.scratch([_EACH, _EACH], tiles.dtype)

    def emit(self) -> None:
        total = self._found.scores.total
        score = self._scores[self._i, self._j].astype(total.dtype)
        weights = self._in_batch(traversal.replace(self._found.weights, {total: score}))
        while passes := [node for node in reductions_in(weights) if node.axes == (self._key,)]:
            weights = traversal.replace(weights, {passes[0]: self._reduce(passes[0])})
        self._mix(weights)

    def _in_batch(self, value: Scalar) -> Scalar:
        return traversal.substitute(value, self._tile.batch)

    @contextmanager
    def _score_tiles(self) -> Iterator[Size]:
        """Visits the first key of each tile, whose scores are then ready."""
        grid, tiles, scores = self._grid, self._tiles, self._found.scores
        summed = scores.total.axes
        with grid.loop(sizes.ceil_divide(extent_of(self._key), tiles.side)) as number:
            first, sums = number * tiles.side, tiles.new_sums()
            queries = operand(
                grid, self._in_batch(scores.left), self._found.rows, self._tile.top, summed
            )
            keys = operand(grid, self._in_batch(scores.right), [self._key], first, summed)
            tiles.multiply(sums, queries, keys, volume(summed))
            tiles.keep(sums, self._scores)
            yield first

    @contextmanager
    def _each_score(self, value: Scalar, first: Size, beyond: Scalar | float) -> Iterator[Scalar]:
        """Visits `value` at each of this thread's scores. Past the last key it is `beyond`."""
        grid, tiles, rows = self._grid, self._tiles, self._found.rows
        with grid.unrolled(_EACH, self._i), grid.unrolled(_EACH, self._j):
            row = grid.clamped(self._tile.top + tiles.row(self._i), volume(rows))
            key = grid.define(first + tiles.column(self._j))
            value = traversal.substitute(value, {self._key: key, **at_row(rows, row, value)})
            yield from grid.serial.evaluate([guard(key < extent_of(self._key), value, beyond)])

    def _reduce(self, node: Reduce) -> Scalar:
        grid, i, dtype = self._grid, self._i, wide(node.dtype)
        totals, start = grid.scratch([_EACH], dtype), identity_of(node.operation, dtype)
        with grid.unrolled(_EACH, i):
            grid.store(totals, i, start)
        with (
            self._score_tiles() as first,
            self._each_score(node.body.astype(dtype), first, start) as term,
        ):
            grid.store(totals, i, combine(node.operation, totals[i], term))
        with grid.unrolled(_EACH, i):
            grid.store(totals, i, grid.across_lanes(node.operation, totals[i], SIDE))
        return totals[i].astype(node.dtype)

    def _mix(self, weights: Scalar) -> None:
        grid, tiles, mix = self._grid, self._tiles, self._found.mix.product
        shared, sums = grid.shared([tiles.side, tiles.side + 1], tiles.dtype), tiles.new_sums()
        values = operand(
            grid, self._in_batch(mix.right), [mix.column], self._tile.leftmost, [self._key]
        )
        with self._score_tiles() as first:
            with self._each_score(weights.astype(tiles.dtype), first, 0) as weight:
                grid.store(shared, (tiles.row(self._i), tiles.column(self._j)), weight)
            grid.barrier()
            tiles.multiply(
                sums,
                Operand(lambda row, key: shared[row, key], True),
                values._replace(element=lambda column, key: values.element(column, first + key)),
                grid.define(sizes.minimum(extent_of(self._key) - first, tiles.side)),
            )
        self._tile.finish_sums(tiles, sums)
