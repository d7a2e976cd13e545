"""The schedule for a product that may be paired or rounded.

A thread prepares a block of rows once, for all the spans of panels that it takes. A tile with a row
that does not suit the method gets the plain sum, as does a product with too few rows to repay it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from relayvm.compiler.analysis.patterns import Contraction, Product, packed_panels
from relayvm.compiler.analysis.space import Space
from relayvm.compiler.kernels.cpu.contraction import Block, ContractionSchedule, Tile
from relayvm.compiler.kernels.cpu.prepared import Columns, PairedRows, RoundedRows, may_round
from relayvm.kernel import traversal
from relayvm.kernel.dots import DOT2_INT16
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Load, Operand, Scalar
from relayvm.kernel.shortcuts import MIN_ROWS_TO_PAIR, PAIRED
from relayvm.sizes import Size
from relayvm.target import Processor

_MIN_ROWS_TO_ROUND_WEIGHTS = 24


def has_shortcut(product: Product, processor: Processor) -> bool:
    if product.shortcut:
        packed = packed_panels(product)
        if packed is None or packed.buffer.shape[-1] not in processor.panel_widths:
            return False  # Each task packs the weights themselves, and not their stored form.
        if product.shortcut.method == PAIRED:
            return processor.has_spare_adders
    return may_round(product, processor)


class ShortcutSchedule(ContractionSchedule):
    def __init__(
        self, nest: NestBuilder, space: Space, found: Contraction, processor: Processor
    ) -> None:
        rounds = may_round(found.product, processor)
        super().__init__(nest, space, found, processor, *((DOT2_INT16, 2) if rounds else (None, 4)))
        product, method = self._found.product, RoundedRows if rounds else PairedRows
        self._prepared = method(nest, product, self._tiles, processor, self._blocking.max_rows)
        self._is_stored = product.shortcut is not None and isinstance(product.shortcut.stored, Load)
        to_round = 1 if self._is_stored else _MIN_ROWS_TO_ROUND_WEIGHTS
        self._min_rows = to_round if rounds else MIN_ROWS_TO_PAIR

    def _needs_decoding(self) -> bool:
        return not self._is_stored

    def _decoded(self) -> Scalar:
        product = self._found.product
        return product.shortcut.stored if product.shortcut else product.right

    def _keep_thin(self, cells: Sequence[tuple[int, Size]], kept: Buffer) -> None:
        nest, prepared, rows = self._nest, self._prepared, cells[-1][0] + 1
        if self._min_rows > 1:
            super()._keep_thin(cells, kept)
            return
        with nest.once_for(self._task.rows_key):
            prepared.prepare_group(0, rows, self._left)
        with nest.if_(prepared.all_suit(0, rows)):
            self._tiles.keep(prepared.sums([(row, self._columns(x)) for row, x in cells]), kept)
        with nest.else_():
            super()._keep_thin(cells, kept)

    def _multiplier(self, block: Block) -> Callable[[Tile], None]:
        nest, prepared, plain = self._nest, self._prepared, super()._multiplier(block)
        if not (block.copies or self._is_stored):
            return plain
        if self._found.product.shortcut:
            self._prepare(block)
            return partial(self._by_prepared_weights, block)
        assert isinstance(prepared, RoundedRows) and block.copies
        is_allowed = nest.variable(0, "bool")
        with nest.if_(self._rows >= self._min_rows):
            self._prepare(block)
            columns, is_sound = prepared.round_panels(block.copies, block.panels)
            nest.assign(is_allowed, is_sound)
        slot = 0 if self._packed is None else block.panel - block.leftmost

        def multiply(tile: Tile) -> None:
            self._if_suited(block, tile, columns(slot), is_allowed)
            with nest.else_():
                plain(tile)

        return multiply

    def _prepare(self, block: Block) -> None:
        with self._nest.once_for(self._task.rows_key):
            self._prepared.prepare(block.rows, lambda slot: self._left(block.top + slot))

    def _if_suited(self, block: Block, tile: Tile, columns: Columns, is_allowed: Operand) -> None:
        def sums_of(rows: Sequence[Size]) -> list[Scalar]:
            return self._prepared.sums([(row - block.top, columns) for row in rows], tile.ahead)

        min_height = max(block.min_height, self._blocking.shortest(self._min_rows))
        with self._nest.if_(
            self._prepared.all_suit(tile.top - block.top, tile.height) & is_allowed
        ):
            self._in_each_height(tile, block.panel, min_height, sums_of)

    def _by_prepared_weights(self, block: Block, tile: Tile) -> None:
        nest, panel, shortcut = self._nest, block.panel, self._found.product.shortcut
        assert shortcut is not None
        stored = block.right if block.copies else self._in_panel(shortcut.stored, panel)
        columns = self._columns(panel, stored)

        def sums_of(rows: Sequence[Size]) -> list[Scalar]:
            sums = self._sums([(row, panel, stored) for row in rows], tile.ahead)
            return [total * columns.scale for total in sums]

        self._if_suited(block, tile, columns, self._rows >= self._min_rows)
        with nest.else_():
            is_uneven = isinstance(self._prepared, PairedRows)
            # With ordinary magnitudes, a column's scale can wait until after the sum.
            with nest.if_(
                is_uneven and self._prepared.are_in_range(tile.top - block.top, tile.height)
            ):
                if is_uneven:
                    self._in_each_height(tile, panel, block.min_height, sums_of)
            with nest.else_(), nest.loop(tile.height) as row:
                pair = self._left(tile.top + row), self._tiles.right(panel, self._batch)
                (total,) = self._tiles.multiply([pair], is_rare=True)
                self._finish(total, tile.top + row, panel)

    def _columns(self, panel: Size, stored: Scalar | None = None) -> Columns:
        shortcut, axes = self._found.product.shortcut, self._found.product.total.axes
        assert shortcut is not None
        weight = self._in_panel(shortcut.stored, panel) if stored is None else stored
        first = traversal.substitute(weight, dict.fromkeys(axes, 0))
        assert isinstance(first, Load)
        return Columns(first, *(self._in_panel(x, panel) for x in (shortcut.scale, shortcut.term)))
