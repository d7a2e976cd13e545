"""A few rows times a matrix that arrives at run time, as in a step of decoding.

Packing the matrix would take longer than the product. So it is read once, where it lies, in the
order of its memory: as dot products if it is (units, inputs), and else a band of inputs at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import Contraction, stored_operand
from relayvm.compiler.analysis.space import at_row, stride_of, volume
from relayvm.compiler.kernels.evaluate import combine, contiguous_loads
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder, vector_steps
from relayvm.kernel.scalar import Lane, Load, Reduce, Scalar, extent_of
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

_MIN_SIDE = 32  # A smaller matrix is soon packed.
_PART = 4096  # Of a long sum. Lanes or bands share it out, and parts are added up in float64.
_COLUMNS, _ROWS = 4, 3  # The dot products that run together, which fill 16 registers.
_BAND = 8
_MAX_BAND_COLUMNS = 1024
# With more rows, packing is faster. That pays later where it must also transpose the matrix.
_MAX_ROWS_BY_DOTS, _MAX_ROWS_BY_BANDS = 48, 14


def plain_matrix(found: Contraction) -> Load | None:
    """The right operand's load, if it is one large matrix of floats with a contiguous axis."""
    product, right = found.product, stored_operand(found.product.right)
    if len(product.total.axes) != 1 or product.total.dtype not in dtypes.FLOATS:
        return None
    (step,) = product.total.axes
    depth, columns = extent_of(step), extent_of(product.column)
    # A long, narrow matrix would be packed into many times its size.
    is_short = sizes.prove(depth <= _PART) and (found.batch or sizes.prove(columns < _MIN_SIDE))
    if is_short or sizes.prove(depth < _MIN_SIDE) or right is None:
        return None
    down, across = stride_of(right.offset, step), stride_of(right.offset, product.column)
    suits_dots = down == 1 and contiguous_loads([product.left], step)[1] == 0
    return right if None not in (down, across) and (across == 1 or suits_dots) else None


class FewRows:
    """A task takes `panels` panels, each as wide as `lane`, for at most `max_rows` rows."""

    def __init__(
        self, nest: NestBuilder, found: Contraction, matrix: Load, lane: Lane, processor: Processor
    ) -> None:
        self._nest, self._found, self._matrix, self._lane = nest, found, matrix, lane
        product = found.product
        (self._step,), self._rows = product.total.axes, volume(found.rows)
        self._columns = extent_of(product.column)
        self._dtype = "float64" if product.total.dtype == "float64" else "float32"
        self._vector = Lane(processor.vector_bytes // dtypes.itemsize(self._dtype))
        self._is_by_bands = stride_of(matrix.offset, product.column) == 1
        self.max_rows = _MAX_ROWS_BY_BANDS if self._is_by_bands else _MAX_ROWS_BY_DOTS
        # Memory is read fastest in long runs. Two threads get as many of them each.
        columns = self._columns if isinstance(self._columns, int) else 2 * _MAX_BAND_COLUMNS
        tasks = 2 * math.ceil(columns / (2 * _MAX_BAND_COLUMNS))
        self.panels = (
            math.ceil(columns / tasks / lane.width) if self._is_by_bands and columns else 1
        )
        height = self._rows if isinstance(self._rows, int) else self.max_rows
        self._shape = [min(height, self.max_rows), self.panels * lane.width]

    def emit(
        self,
        batch: dict[Symbol, Size],
        first_panel: Size,
        finish: Callable[[Scalar, Size, Size], None],
    ) -> None:
        """`finish` takes a sum, its row and its panel."""
        self._batch = batch
        nest, lane, depth = self._nest, self._lane, extent_of(self._step)
        first = first_panel * lane.width
        count: Size = self._shape[1]
        if self._columns % count != 0:
            count = nest.define(sizes.minimum(count, self._columns - first))
        panels = sizes.ceil_divide(count, lane.width)
        self._sums = totals = nest.scratch(self._shape, self._dtype)
        multiply = self._by_bands if self._is_by_bands else self._by_dots

        if sizes.prove(depth <= _PART):
            multiply(first, count, 0, depth)
        else:
            totals = nest.scratch(self._shape, "float64")
            with nest.loops([self._rows, panels]) as (row, panel):
                nest.store(totals, (row, panel * lane.width + lane), 0)
            with nest.loop(sizes.ceil_divide(depth, _PART)) as part:
                length = nest.define(sizes.minimum(_PART, depth - part * _PART))
                multiply(first, count, part * _PART, length)
                with nest.loops([self._rows, panels]) as (row, panel):
                    at = row, panel * lane.width + lane
                    nest.store(totals, at, totals[at] + self._sums[at].astype("float64"))
        with nest.loops([self._rows, panels]) as (row, panel):
            total = totals[row, panel * lane.width + lane].astype(self._dtype)
            finish(total, row, first_panel + panel)

    def _by_dots(self, first: Size, count: Size, start: Size, length: Size) -> None:
        nest = self._nest
        groups = [sizes.ceil_divide(count, _COLUMNS), sizes.ceil_divide(self._rows, _ROWS)]
        with nest.loops(groups) as (group, tile):
            height = sizes.minimum(self._rows - tile * _ROWS, _ROWS)
            for option in range(1, min(_ROWS, self._shape[0]) + 1):
                with nest.if_(sizes.equal(height, option)):
                    rows = [tile * _ROWS + row for row in range(option)]
                    self._dots(rows, first, group * _COLUMNS, start, length)

    def _dots(self, rows: list[Size], first: Size, place: Size, start: Size, length: Size) -> None:
        nest, lane = self._nest, self._vector
        columns = [first + place + n for n in range(_COLUMNS)]
        if self._columns % _COLUMNS != 0:  # The last group repeats a column, and drops the copies.
            columns = [nest.define(sizes.minimum(each, self._columns - 1)) for each in columns]
        sums = [[nest.variable(0, self._dtype, lane) for _ in rows] for _ in columns]
        for step in vector_steps(nest, lane, start, length):
            lefts = [nest.let(self._left(row, step)) for row in rows]
            for column, partials in zip(columns, sums, strict=True):
                self._prefetch(step - lane, column + _COLUMNS)
                right = nest.let(self._right(step, column))
                for partial, left in zip(partials, lefts, strict=True):
                    nest.assign(partial, combine("add", partial, left * right))
        for n, partials in enumerate(sums):
            for row, partial in zip(rows, partials, strict=True):
                total = Reduce("add", (lane,), partial, self._dtype)
                nest.store(self._sums, (row, place + n), total)

    def _by_bands(self, first: Size, count: Size, start: Size, length: Size) -> None:
        nest, lane = self._nest, self._lane
        with nest.loops([self._rows, self.panels]) as (row, panel):
            nest.store(self._sums, (row, panel * lane.width + lane), 0)
        with nest.loop(length // _BAND) as band:
            self._band([start + band * _BAND + n for n in range(_BAND)], first, count)
        if extent_of(self._step) % _BAND != 0:
            with nest.loop(length % _BAND) as n:
                self._band([start + length // _BAND * _BAND + n], first, count)

    def _band(self, steps: list[Size], first: Size, count: Size) -> None:
        nest, lane = self._nest, self._lane
        # The rows share out the fetching of the next band, so that memory is busy all the time.
        # One row's loads are never far from the next, and hints would only hold them up.
        share = nest.define(
            sizes.ceil_divide(_BAND, sizes.maximum(self._rows, 1)) * (self._rows > 1)
        )
        with nest.loop(self._rows) as row:
            lefts = [nest.let(self._left(row, step)) for step in steps]
            for place in vector_steps(nest, lane, 0, count):
                with nest.loop(share) as n:
                    ahead = steps[0] + _BAND + row * share + n
                    self._prefetch(ahead, first + place - lane, lane.width)
                rights = (self._right(step, first + place) for step in steps)
                total, *terms = (left * right for left, right in zip(lefts, rights, strict=True))
                for term in terms:
                    total = combine("add", total, term)
                nest.store(self._sums, (row, place), self._sums[row, place] + total)

    def _left(self, row: Size, step: Size) -> Scalar:
        left = self._found.product.left
        at = self._batch | at_row(self._found.rows, row, left) | {self._step: step}
        return traversal.substitute(left, at).astype(self._dtype)

    def _right(self, step: Size, column: Size) -> Scalar:
        product = self._found.product
        at = self._batch | {self._step: step, product.column: column}
        return traversal.substitute(product.right, at).astype(self._dtype)

    def _prefetch(self, step: Size, column: Size, length: int = 1) -> None:
        at = self._batch | {self._step: step, self._found.product.column: column}
        self._nest.prefetch(self._matrix.buffer, sizes.substitute(self._matrix.offset, at), length)
