"""The two products of attention for a few queries, as in a step of decoding.

Packing the keys and values would take longer than using them. So they are read where they lie, and
once for all the queries that share them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import Attention
from relayvm.compiler.analysis.space import Space, direct_loads, stride_of
from relayvm.compiler.kernels.cpu.tiles import Tiles
from relayvm.compiler.kernels.evaluate import combine
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder, vector_steps
from relayvm.kernel.scalar import Buffer, Lane, Load, Reduce, Scalar, extent_of, guard
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_MAX_HEIGHT = 4
_MAX_TILES = 3  # With more, packing pays.
_KEYS = 2  # Scored together, so that they share the loads of the queries.
_AHEAD = 16  # Keys. Other heads' may lie between, which hides the stream from the processor.


class FewQueries:
    """Tiles of `height` queries, for at most `max_rows` in all."""

    def __init__(
        self,
        nest: NestBuilder,
        found: Attention,
        batch: Mapping[Symbol, Size],
        processor: Processor,
    ) -> None:
        self._nest, self._found, self._batch = nest, found, batch
        self._key, (self._depth,) = found.scores.column, found.scores.total.axes
        fixed = math.prod(n for n in map(extent_of, found.rows) if isinstance(n, int)) or 1
        self.height = math.ceil(fixed / math.ceil(fixed / _MAX_HEIGHT))
        self.max_rows = _MAX_TILES * self.height
        size = max(dtypes.itemsize(found.scores.total.dtype), 4)
        self._vector = Lane(processor.vector_bytes // size)
        # The sums leave a register for each of a few operands.
        vectors = 1 << ((processor.vector_registers - 4) // self.height).bit_length() - 1
        columns, width = extent_of(found.mix.product.column), vectors * self._vector.width
        while width > self._vector.width and not sizes.prove(columns >= width):
            width //= 2
        self._tiles = Tiles(nest, found.mix.product, processor, min(width, 64))

    def score(self, queries: Sequence[Scalar], scores: Buffer) -> None:
        """Fills a row of `scores` for each query."""
        nest, lane, depth, dtype = self._nest, self._vector, self._depth, self._tiles.dtype
        length, count = extent_of(depth), extent_of(self._key)
        copies = nest.scratch([self.height, length], dtype)
        for slot, query in enumerate(queries):
            for step in vector_steps(nest, lane, 0, length):
                value = traversal.substitute(query, {depth: step})
                nest.store(copies, (slot, step), value.astype(dtype))
        right = traversal.substitute(self._found.scores.right, self._batch).astype(dtype)
        with nest.loop(sizes.ceil_divide(count, _KEYS)) as group:
            keys = [nest.define(sizes.minimum(group * _KEYS + n, count - 1)) for n in range(_KEYS)]
            sums = [[nest.variable(0, dtype, lane) for _ in queries] for _ in keys]
            for n in range(_KEYS if isinstance(length, int) else 0):
                for load in self._ahead(right, depth, 0):
                    offset = sizes.substitute(load.offset, {self._key: group * _KEYS + n})
                    nest.prefetch(load.buffer, offset, int(length))  # type: ignore[arg-type]
            for step in vector_steps(nest, lane, 0, length, is_unrolled=True):
                lefts = [nest.let(copies[slot, step]) for slot in range(len(queries))]
                for key, partials in zip(keys, sums, strict=True):
                    element = nest.let(traversal.substitute(right, {self._key: key, depth: step}))
                    for partial, left in zip(partials, lefts, strict=True):
                        nest.assign(partial, combine("add", partial, left * element))
            for key, partials in zip(keys, sums, strict=True):
                for slot, partial in enumerate(partials):
                    nest.store(scores, (slot, key), Reduce("add", (lane,), partial, dtype))

    def mix(self, space: Space, weights: Buffer, first: Size, count: Size) -> None:
        """Finishes `count` rows of the result from `first` on, by as many rows of `weights`."""
        nest, tiles, product = self._nest, self._tiles, self._found.mix.product
        lane, columns = tiles.lane, extent_of(product.column)
        kept = nest.scratch([self.height, lane.width], tiles.dtype)
        values = traversal.substitute(product.right, self._batch)
        with nest.loop(tiles.panels) as panel:
            right = tiles.right(panel, self._batch)
            if columns % lane.width != 0:
                right = guard(lane < columns - panel * lane.width, right, 0)
            ahead = self._ahead(values, product.column, panel * lane.width)
            pairs = [(weights[slot, self._key], right) for slot in range(self.height)]
            sums = tiles.multiply(pairs, [(load, lane.width) for load in ahead], is_rare=True)
            tiles.keep(sums, kept)
            with nest.loop(count) as slot:
                totals = {first + slot: kept[slot, lane]}
                tiles.finish(space, totals, self._found.rows, panel, self._batch)

    def _ahead(self, operand: Scalar, along: Symbol, start: Size) -> list[Load]:
        """Where a later key's row is, from `start` on, if rows are contiguous."""
        at = {self._key: self._key + _AHEAD, along: start}
        return [
            Load(load.buffer, sizes.substitute(load.offset, at))
            for load in direct_loads(*traversal.walk(operand))
            if self._key in load.symbols and stride_of(load.offset, along) == 1
        ]
