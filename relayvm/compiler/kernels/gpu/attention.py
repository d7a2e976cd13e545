"""Attention: a product, some passes along its rows, and another product.

A block keeps the scores of a few queries in shared memory. If there are more keys than fit, each
pass computes the scores again, a stretch at a time. Nothing here knows of softmax.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention
from relayvm.compiler.analysis.space import Space, at_row, reductions_in, volume
from relayvm.compiler.kernels.evaluate import combine
from relayvm.compiler.kernels.gpu.grid import THREAD, THREADS, WARP, Grid, Plan, either, wide
from relayvm.compiler.kernels.gpu.matrices import Matrices, Tile
from relayvm.compiler.kernels.gpu.staging import Operand, Stage
from relayvm.compiler.kernels.gpu.tiles import RUN, Sums, Tiling
from relayvm.compiler.target import Gpu
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Load, Reduce, Scalar, extent_of, guard, identity_of
from relayvm.kernel.tensor import MAX_PLAIN_SUM
from relayvm.sizes import Size, Symbol

_QUERIES = 32
_WIDE = Tiling((_QUERIES, 128), each=(4, 4), step=32, slots=2)
_NARROW = Tiling((_QUERIES, 64), each=(4, 4), step=64, slots=2)
_ROWS_PER_WARP = _QUERIES * WARP // THREADS


def plan_attention(space: Space, found: Attention, gpu: Gpu) -> list[Plan]:
    mix = found.mix.product
    matrices = Matrices(space, mix.total, found.batch, found.rows, (mix.column,))
    tiling = _WIDE if sizes.prove(extent_of(mix.column) > _NARROW.shape[1]) else _NARROW
    stretch = _WIDE.shape[1] * (3 if gpu.is_recent else 1)  # What shared memory has room for.

    def plans(is_long: bool) -> list[Plan]:
        def emit(grid: Grid, block: Size) -> None:
            _Block(found, matrices.tile(grid, block, tiling.shape), stretch).emit(tiling, is_long)

        return [Plan(matrices.count(tiling.shape), emit)]

    is_long = extent_of(found.scores.column) > MAX_PLAIN_SUM
    return either(is_long, partial(plans, True), partial(plans, False))


class _Block:
    def __init__(self, found: Attention, tile: Tile, stretch: int) -> None:
        self._grid, self._found, self._tile, self._stretch = tile.grid, found, tile, stretch
        self._key, self._dtype = found.scores.column, wide(found.scores.total.dtype)
        self._scores = self._grid.shared([_QUERIES, stretch + RUN], self._dtype)
        self._has_scores = False  # Whether an earlier pass has left its last stretch there.
        # In the passes each warp has a few rows, and its lanes lie along them.
        self._number = Symbol("i", extent=_ROWS_PER_WARP)
        self._row, self._column = THREAD // WARP * _ROWS_PER_WARP + self._number, Symbol("j")

    def emit(self, tiling: Tiling, is_long: bool) -> None:
        total = self._found.scores.total
        score = self._scores[self._row, self._column].astype(total.dtype)
        weights = traversal.replace(self._found.weights, {total: score})
        weights = traversal.substitute(weights, self._tile.batch)
        while passes := [node for node in reductions_in(weights) if node.axes == (self._key,)]:
            weights = traversal.replace(weights, {passes[0]: self._reduce(passes[0])})
        self._tile.finish(self._mix(weights, tiling, is_long).shared())

    @contextmanager
    def _stretches(self) -> Iterator[tuple[Size, Size]]:
        """Visits the first key and the length of each stretch, whose scores are then ready."""
        grid, keys = self._grid, extent_of(self._key)
        with grid.loop(sizes.ceil_divide(keys, self._stretch)) as number:
            first = number * self._stretch
            length = grid.define(sizes.minimum(keys - first, self._stretch))
            is_stale = keys > self._stretch if self._has_scores else 1
            if sizes.prove(is_stale) is not False:
                with grid.if_(is_stale):
                    self._score(first, length)
            self._has_scores = True
            yield first, length

    def _score(self, first: Size, length: Size) -> None:
        grid, scores, dtype = self._grid, self._found.scores, self._dtype
        summed, side = scores.total.axes, _WIDE.shape[1]
        with grid.loop(sizes.ceil_divide(length, side)) as number, grid.borrowing():
            keys = traversal.substitute(scores.right, self._tile.batch)
            left = _WIDE.stage(grid, 0, self._tile.left(scores.left, summed), dtype)
            right = _WIDE.stage(
                grid, 1, Operand(keys, [self._key], first + number * side, summed), dtype
            )
            sums = Sums(grid, _WIDE, left, right, dtype)
            sums.add(0, volume(summed))
            sums.store(self._scores, lambda _, row, column: (row, number * side + column))
        grid.barrier()

    @contextmanager
    def _each_score(
        self, value: Scalar, first: Size, count: Size, beyond: Scalar | float
    ) -> Iterator[tuple[Size, Scalar]]:
        """Visits a column and `value` there, for each of this thread's first `count` scores."""
        grid, rows = self._grid, self._found.rows
        with (
            grid.loop(sizes.ceil_divide(count, WARP)) as number,
            grid.unrolled(_ROWS_PER_WARP, self._number),
        ):
            row = grid.clamped(self._tile.top + self._row, volume(rows))
            column = grid.define(number * WARP + THREAD % WARP)
            at = {self._key: first + column, self._column: column, **at_row(rows, row, value)}
            is_inside = first + column < extent_of(self._key)
            value = guard(is_inside, traversal.substitute(value, at), beyond)
            yield column, grid.serial.evaluate([value])[0]

    def _reduce(self, node: Reduce) -> Scalar:
        grid, i, dtype = self._grid, self._number, wide(node.dtype)
        totals, start = grid.scratch([_ROWS_PER_WARP], dtype), identity_of(node.operation, dtype)
        with grid.unrolled(_ROWS_PER_WARP, i):
            grid.store(totals, i, start)
        with (
            self._stretches() as (first, length),
            self._each_score(node.body.astype(dtype), first, length, start) as (_, term),
        ):
            grid.store(totals, i, combine(node.operation, totals[i], term))
        with grid.unrolled(_ROWS_PER_WARP, i):
            grid.store(totals, i, grid.across_lanes(node.operation, totals[i], WARP))
        return totals[i].astype(node.dtype)

    def _mix(self, weights: Scalar, tiling: Tiling, is_long: bool) -> Sums:
        grid, scores, dtype = self._grid, self._scores, self._dtype

        def place(part: Size, row: Size, k: Size) -> Load:
            return Load(scores, scores.offset((row, part * tiling.step + k)))

        with grid.borrowing():
            values = self._tile.right(self._found.mix.product.right, [self._key])
            right = tiling.stage(grid, 1, values, dtype)
        sums = Sums(grid, tiling, Stage(None, place, _QUERIES, True), right, dtype)
        adding = sums.in_parts() if is_long else nullcontext(sums.add)
        with adding as add, self._stretches() as (first, length):
            padded = sizes.ceil_divide(length, tiling.step) * tiling.step
            with self._each_score(weights.astype(dtype), first, padded, 0) as (column, weight):
                grid.store(scores, (self._row, column), weight)
            add(first, first + length)
        return sums
