"""The schedule for a product that may be paired or rounded.

A thread prepares a block of rows once, for all the spans of panels that it takes. A tile with a row
that does not suit the method gets the plain sum, as does a product with too few rows to repay it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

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

    def _keep_thin(self, cells: Sequence[tuple[int, Size]], kept: Buffer) -> None:
        nest, prepared, rows = self._nest, self._prepared, cells[-1][0] + 1
        if self._min_rows > 1:
            super()._keep_thin(cells, kept)
            return
        with nest.once_for(self._task.rows_key):
            prepared.prepare_group(0, rows, self._left)
        with nest.if_(prepared.all_suit(0, rows)):
            self._tiles.keep(prepared.sums([(row, self._stored(x)) for row, x in cells]), kept)
        with nest.else_():
            super()._keep_thin(cells, kept)

    def _multiplier(self, block: Block) -> Callable[[Tile], None]:
        nest, prepared, plain = self._nest, self._prepared, super()._multiplier(block)
        if not (block.copies or self._is_stored):
            return plain
        is_allowed = nest.variable(0, "bool")
        with nest.if_(self._rows >= self._min_rows):
            with nest.once_for(self._task.rows_key):
                prepared.prepare(block.rows, lambda slot: self._left(block.top + slot))
            columns, is_sound = self._columns(block)
            nest.assign(is_allowed, is_sound)
        min_height = max(block.min_height, self._blocking.shortest(self._min_rows))

        def multiply(tile: Tile) -> None:
            def sums_of(rows: Sequence[Size]) -> list[Scalar]:
                return prepared.sums([(row - block.top, columns) for row in rows], tile.ahead)

            with nest.if_(is_allowed & prepared.all_suit(tile.top - block.top, tile.height)):
                self._in_each_height(tile, block.panel, min_height, sums_of)
            with nest.else_():
                if self._min_rows > 1:
                    plain(tile)
                    return
                with nest.loop(tile.height) as row:  # Only for rows that are tiny or not finite.
                    (total,) = self._sums([(tile.top + row, block.panel, block.right)])
                    self._finish(total, tile.top + row, block.panel)

        return multiply

    def _columns(self, block: Block) -> tuple[Columns, Operand]:
        """The block's panel as the method needs it, and whether all its panels suit that."""
        if block.copies is None:
            return self._stored(block.panel), 1
        slot = 0 if self._packed is None else block.panel - block.leftmost
        if isinstance(self._prepared, RoundedRows):
            columns, is_sound = self._prepared.round_panels(block.copies, block.panels)
            return columns(slot), is_sound
        return self._stored(block.panel, self._tiles.packed(block.copies, slot)), 1

    def _stored(self, panel: Size, copy: Scalar | None = None) -> Columns:
        shortcut, axes = self._found.product.shortcut, self._found.product.total.axes
        assert shortcut is not None
        weight = self._in_panel(shortcut.stored, panel) if copy is None else copy
        first = traversal.substitute(weight, dict.fromkeys(axes, 0))
        assert isinstance(first, Load)
        return Columns(
            first, self._in_panel(shortcut.scale, panel), self._in_panel(shortcut.term, panel)
        )
