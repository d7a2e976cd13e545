"""Register tiles, the inner loop of every matrix product.

A tile of the result, some rows high and one panel wide, stays in registers for the whole sum. Each
step loads one row of the panel and broadcasts one element for each row of the tile.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeAlias

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import Product
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.evaluate import Evaluator, combine
from relayvm.kernel import idioms, traversal
from relayvm.kernel.dots import DOT2_INT16, DOTS, Dot
from relayvm.kernel.nest import NestBuilder, unrolling
from relayvm.kernel.scalar import (
    Apply,
    Buffer,
    Lane,
    Literal,
    Load,
    Scalar,
    Variable,
    as_scalar,
    extent_of,
    guard,
)
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

MAX_HEIGHT = 8
_UNROLL = 4
_PART = 512  # The steps of a long float32 sum that stay in registers.

Ahead: TypeAlias = Sequence[tuple[Load, int]]


def _fits_halves(product: Product) -> bool:
    """Whether a dot's unsigned bytes are masked so far that all its sum fits in two int16."""
    match product.total.body:
        case Apply(_, (Apply("and", (_, Literal() as mask)), _)):
            steps = volume(product.total.axes)
            return bool(sizes.prove(steps * 2 * max(mask.bits) * 128 < 2**15))
    return False


class Tiles:
    """Emits the parts of one product."""

    def __init__(
        self,
        nest: NestBuilder,
        product: Product,
        processor: Processor,
        width: int | None = None,
        dot: Dot | None = None,
    ) -> None:
        """`dot` is for a product of floats that will be rounded."""
        self._nest, self._product, self._processor = nest, product, processor
        self.lane = Lane(width or processor.panel_width)
        self.dtype = "float32" if product.total.dtype in dtypes.HALVES else product.total.dtype
        registers = self.lane.width * max(dtypes.itemsize(self.dtype), 4) // processor.vector_bytes
        assert isinstance(product.total.body, Apply)
        dot = dot or DOTS.get(product.total.body.operation)
        instruction = dot and dot.instruction(processor.features)
        # Beside its sums, a tile needs registers for a row of the panel, a broadcast and a product.
        spare = 2 + (instruction.constants if instruction else 0)
        rows = (processor.vector_registers - spare) // registers - 1
        self._sums_in_halves = bool(instruction and instruction.max_weight) and _fits_halves(
            product
        )
        # A sum over blocks keeps floats too. Beside sums in halves, it pays to spill those.
        if product.blocks is not None:
            rows = rows - 1 if self._sums_in_halves else rows // 2
        self.height = min(max(rows, 1), MAX_HEIGHT)
        self._columns = extent_of(product.column)
        self.panels = sizes.ceil_divide(self._columns, self.lane.width)

    def right(self, panel: Size, at: Mapping[Symbol, Size]) -> Scalar:
        column = panel * self.lane.width + self.lane
        return traversal.substitute(self._product.right, {**at, self._product.column: column})

    def new_panels(self, count: Size, *, is_lasting: bool = False) -> Buffer:
        shape = [count, *map(extent_of, self._product.total.axes), self.lane.width]
        return (self._nest.lasting if is_lasting else self._nest.scratch)(shape, self.dtype)

    def decode(self, panels: Buffer, slot: Size, right: Scalar, ahead: Load) -> None:
        """Store a panel of narrow weights in full, and prefetch one element of `ahead` a step."""
        nest, axes = self._nest, self._product.total.axes
        evaluator, value = Evaluator(nest, self._processor), right.astype(self.dtype)
        with ExitStack() as loops:
            for number, axis in enumerate(axes):
                (value,) = evaluator.hoist([value], axes[number:])
                copies = unrolling(extent_of(axis)) if axis is axes[-1] else 1
                loops.enter_context(nest.loop(extent_of(axis), index=axis, unroll=copies))
            nest.prefetch(ahead.buffer, ahead.offset, self.lane.width)
            nest.store(panels, (slot, *axes, self.lane), value)

    def pack(self, panels: Buffer, slot: Size, panel: Size, at: Mapping[Symbol, Size]) -> None:
        """Copy a panel of the right operand, in the order that tiles read it."""
        nest, axes = self._nest, self._product.total.axes
        right = self.right(panel, at).astype(self.dtype)
        for is_active in self._active_lanes(panel):
            with nest.loops_over(axes):
                nest.store(panels, (slot, *axes, self.lane), guard(is_active, right, 0))

    def packed(self, panels: Buffer, slot: Size) -> Scalar:
        return panels[(slot, *self._product.total.axes, self.lane)]

    def _active_lanes(self, panel: Size) -> Iterator[Size]:
        """Yields which lanes are columns: all in a whole panel, and then only some in the last."""
        is_active = self.lane < self._columns - panel * self.lane.width
        if self._columns % self.lane.width == 0 or self.panels == 1:
            yield 1 if self._columns % self.lane.width == 0 else is_active
            return
        with self._nest.if_((panel + 1) * self.lane.width <= self._columns):
            yield 1
        with self._nest.else_():
            yield is_active

    def multiply(
        self,
        pairs: Sequence[tuple[Scalar, Scalar]],
        ahead: Ahead = (),
        *,
        is_rare: bool = False,
    ) -> list[Scalar]:
        """The sum for each pair of a left and a right operand.

        Each step prefetches so many elements from each place in `ahead`.
        """
        nest, last = self._nest, self._product.total.axes[-1]
        copies = _UNROLL if self.dtype in dtypes.FLOATS else _UNROLL // 2
        if unrolling(extent_of(last)) > 1:
            copies = unrolling(extent_of(last))
        is_short = len(pairs) < self.height - 1 and len({left for left, _ in pairs}) > 1
        if is_rare or (is_short and not self._sums_in_halves):
            copies = 1  # Those, and short tiles, are not worth the code.
        sums = [nest.variable(0, self.dtype, self.lane) for _ in pairs]
        with self.steps(sums, self._product.total.axes, copies):
            for load, length in ahead:
                nest.prefetch(load.buffer, load.offset, length * copies)
            loaded = {
                right: nest.let(right.astype(self.dtype))
                for right in dict.fromkeys(r for _, r in pairs)
            }
            for partial, (left, right) in zip(sums, pairs, strict=True):
                term = self._product.term(left.astype(self.dtype), loaded[right])
                if self._sums_in_halves:
                    assert isinstance(term, Apply)
                    nest.assign(partial, idioms.add_pairs(partial, idioms.byte_pairs(*term.args)))
                else:
                    nest.assign(partial, combine("add", partial, term))
        ones = as_scalar(0x10001, "int32")
        return [DOT2_INT16(each, ones) if self._sums_in_halves else each for each in sums]

    @contextmanager
    def steps(
        self, sums: Sequence[Variable], axes: Sequence[Symbol], copies: int, terms: int = 1
    ) -> Iterator[None]:
        """The loops of a sum, with `copies` of the innermost one's body, which adds `terms` terms.

        A large float32 total would round most of each term away. So a long sum is cut into parts
        along one axis, and those are added up in float64.
        """
        nest, longest = self._nest, _PART if terms == 1 else 2 * _PART // terms
        if sums[0].dtype != "float32" or sizes.prove(volume(axes) * terms <= 2 * _PART):
            with self._loops(axes, 0, extent_of(axes[0]), copies):
                yield
            return
        cut = max(n for n in range(len(axes)) if not sizes.prove(volume(axes[n:]) <= longest))
        extent = extent_of(axes[cut])
        length = longest // int(max(sizes.bounds(volume(axes[cut + 1 :]))[1], 1))
        count = sizes.ceil_divide(extent, length)
        has_parts = volume(axes[:cut]) * count > 1
        totals = nest.scratch([len(sums), self.lane.width], "float64")
        with nest.if_(has_parts), nest.loop(len(sums)) as row:
            nest.store(totals, (row, self.lane), 0)
        with nest.loops_over(axes[:cut]), nest.loop(count) as part:
            is_even = sizes.divide_exactly(extent, length) is not None
            rest = length if is_even else nest.define(sizes.minimum(length, extent - part * length))
            with self._loops(axes[cut:], part * length, rest, copies):
                yield
            with nest.if_(has_parts):
                self._move_into(totals, sums)
        with nest.if_(has_parts):
            for number, partial in enumerate(sums):
                nest.assign(partial, totals[number, self.lane].astype(self.dtype))

    @contextmanager
    def _loops(
        self, axes: Sequence[Symbol], start: Size, length: Size, copies: int
    ) -> Iterator[None]:
        """Visits a range of the first axis, and all of the others."""
        axis, *inner = axes
        with (
            self._nest.loop(start + length, start=start, index=axis, unroll=1 if inner else copies),
            self._loops(inner, 0, extent_of(inner[0]), copies) if inner else nullcontext(),
        ):
            yield

    def _move_into(self, totals: Buffer, sums: Sequence[Variable]) -> None:
        nest = self._nest
        self.keep(sums, tile := nest.scratch(totals.shape, self.dtype))
        with nest.loop(len(sums)) as row:
            at = row, self.lane
            nest.store(totals, at, totals[at] + tile[at].astype(totals.dtype))
        for partial in sums:
            nest.assign(partial, 0)

    def keep(self, sums: Sequence[Scalar], tile: Buffer) -> None:
        """Put a tile in memory, so that one short loop can finish its rows."""
        for row, partial in enumerate(sums):
            self._nest.store(tile, (row, self.lane), partial)

    def finish(
        self,
        space: Space,
        totals: Mapping[Size, Scalar],
        rows: Sequence[Symbol],
        panel: Size,
        at: Mapping[Symbol, Size],
    ) -> None:
        """Apply what follows the product to some rows' totals in a panel, and store that."""
        product = self._product
        at = {**at, product.column: panel * self.lane.width + self.lane}

        def one(row: Size, total: Scalar) -> Space:
            known: dict[Scalar, Scalar] = {product.result: total.astype(product.result.dtype)}
            each = space.with_values(lambda value: traversal.replace(value, known))
            return each.substitute({**at, **at_row(rows, row, *each.places, *each.values)})

        spaces = [one(row, total) for row, total in totals.items()]
        for is_active in self._active_lanes(panel):
            with self._nest.if_(is_active):
                for each in spaces:
                    Evaluator(self._nest, self._processor).store(each)
