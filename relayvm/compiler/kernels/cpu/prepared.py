"""The operands and tiles of paired and rounded products, which `kernel.shortcuts` describes.

Both first copy a block of rows into scratch, each scaled by its own norm. A convolution's rows are
its windows. A row that needs the plain sum is marked in its scale: with NaN if it is tiny, huge or
not finite, and with -1 if it is only too uneven to pair.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.patterns import Product
from relayvm.compiler.analysis.space import merge_axes, volume
from relayvm.compiler.kernels.cpu.tiles import MAX_HEIGHT, Ahead, Tiles
from relayvm.compiler.kernels.evaluate import combine
from relayvm.kernel import idioms, shortcuts, traversal
from relayvm.kernel.dots import DOT2_INT16
from relayvm.kernel.nest import NestBuilder, vector_steps
from relayvm.kernel.scalar import (
    Buffer,
    Lane,
    Load,
    Reduce,
    Scalar,
    apply,
    as_scalar,
    equal,
    extent_of,
    flat_index,
    guard,
    is_nan,
    maximum,
    minimum,
    reinterpret,
    select,
    sqrt,
)
from relayvm.kernel.shortcuts import PARTS
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

GROUP = 16  # Each pass takes so many rows, so that their latencies overlap.
_GROUP_FLOATS = 4096
_LINE = 16  # Rows are this much further apart than they must be, lest they share the cache's sets.
_MIN_SQUARES = 2.0**-100  # A smaller sum of squares has lost digits.
_UNEVEN = -1
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in a float's low bits.
_MIN_PAIRED_HEIGHT = 4  # A shorter tile waits for its loads.
_MIN_PAIRED_WORDS, _MIN_PAIRED_PANELS = 32, 2
_STRETCH = 64  # Pairs. A pile that comes and goes within so few is not rounded often.


class Columns(NamedTuple):
    """A panel of the right operand."""

    first: Load  # Its first row. The others follow.
    scale: Scalar
    term: Scalar


class Panels(NamedTuple):
    """Panels that a task has rounded."""

    columns: Callable[[Size], Columns]
    is_sound: Scalar  # Whether none of them needs the plain sum.


def group_size(length: Size) -> Size:
    """The rows of this length that stay in the first-level cache from pass to pass."""
    return sizes.maximum(sizes.minimum(_GROUP_FLOATS // sizes.maximum(length, 1), GROUP), 1)


def may_round(product: Product, processor: Processor) -> bool:
    is_float32 = product.total.dtype == "float32" and product.blocks is None
    is_allowed = (
        product.shortcut.method == shortcuts.ROUNDED if product.shortcut else product.is_roundable
    )
    return is_float32 and is_allowed and DOT2_INT16.instruction(processor.features) is not None


class PreparedRows(ABC):
    """Up to `capacity` rows of a product's left operand, in numbered slots."""

    dtype: str
    _pairs_per_step: int
    _depths_per_word: int

    def __init__(
        self,
        nest: NestBuilder,
        product: Product,
        tiles: Tiles,
        processor: Processor,
        capacity: Size,
    ) -> None:
        self._nest, self._product, self._tiles, self._processor = nest, product, tiles, processor
        self._vector, self._depth = Lane(processor.vector_bytes // 4), volume(product.total.axes)
        self._words = sizes.ceil_divide(self._depth, self._depths_per_word)
        self._rows = nest.lasting([capacity + 1, _whole_lines(self._words) + _LINE], self.dtype)
        self._scales = nest.lasting([capacity + GROUP], "float32")
        self._terms = nest.lasting([capacity], self.dtype)
        self._pairs = self._count_pairs()

    @abstractmethod
    def _count_pairs(self) -> Size: ...

    @abstractmethod
    def _gather(self, slot: Size, place: Size, left: Scalar) -> Scalar:
        """Copy a row, which has this `place` in its group. Returns its sum of squares, or NaN."""

    @abstractmethod
    def _scale(self, squares: Scalar) -> Scalar: ...

    @abstractmethod
    def _encode(self, slot: Size, place: Size, inverse: Scalar) -> None: ...

    @abstractmethod
    def _times(self, a: Scalar, b: Scalar) -> Scalar: ...

    @abstractmethod
    def _paired(self, number: int, a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar: ...

    @abstractmethod
    def _store_term(self, slot: Size) -> None: ...

    def prepare(self, count: Size, left_of: Callable[[Size], Scalar]) -> None:
        size = self._nest.define(group_size(self._depth))
        with self._nest.loop(sizes.ceil_divide(count, size)) as group:
            first = self._nest.define(group * size)
            self.prepare_group(
                first, self._nest.define(sizes.minimum(size, count - first)), left_of
            )

    def prepare_group(self, first: Size, count: Size, left_of: Callable[[Size], Scalar]) -> None:
        """At most `GROUP` slots. This spoils the later ones."""
        nest, inverses = self._nest, self._nest.scratch([GROUP], "float32")
        with nest.loop(count) as place:
            squares = self._gather(first + place, place, left_of(first + place))
            nest.store(self._scales, first + place, squares)
        for places in vector_steps(nest, self._vector, 0, GROUP):
            squares = nest.let(self._scales[first + places])
            scale = nest.let(select(equal(squares, 0), 0, self._scale(squares)))
            marked = select(squares < 0, _UNEVEN, select(squares < math.inf, scale, math.nan))
            nest.store(self._scales, first + places, marked)
            nest.store(inverses, places, select(equal(squares, 0), 0, 1 / scale))
        with nest.loop(count) as place:
            self._encode(first + place, place, nest.let(inverses[place]))
        if self._pairs != 0:
            with nest.loop(count) as place:
                self._store_term(first + place)

    def _copy(self, row: Load, value: Scalar, *weights: Scalar) -> list[Scalar]:
        """Store `value` for each depth. Returns its sum of squares, and its weighted magnitudes.

        Zeros may spill over the row's end, and into the next row.
        """
        nest, given = self._nest, self._product.total.axes
        (*outer, inner), merged = merge_axes(given, traversal.index_expressions(value))
        length = extent_of(inner)
        lane = self._vector if isinstance(length, int) else Lane(2 * self._vector.width)
        while lane.width < 4 * self._vector.width and sizes.prove(length < 4 * lane.width) is False:
            lane = Lane(2 * lane.width)  # One sum would wait for its own additions.
        sums = [nest.variable(0, "float32", lane) for _ in range(1 + len(weights))]
        with nest.loops_over(outer):
            for position, exists in _whole_vectors(nest, lane, length):
                at = {a: sizes.substitute(merged.get(a, a), {inner: position}) for a in given}
                x = nest.let(guard(exists, traversal.substitute(value, at), 0))
                step = flat_index([*outer, position], [*map(extent_of, outer), length])
                nest.store_flat(row.buffer, row.offset + step, x)
                masses = (abs(x) * guard(exists, traversal.substitute(w, at), 0) for w in weights)
                for total, term in zip(sums, [x * x, *masses], strict=True):
                    nest.assign(total, combine("add", total, term))
        first, *others = (nest.let(Reduce("add", (lane,), each, "float32")) for each in sums)
        squares = nest.variable(first)
        with nest.if_(first < _MIN_SQUARES):  # Only zeros are allowed to come to so little.
            found = nest.variable(0, "float32", self._vector)
            for step in vector_steps(nest, self._vector, 0, self._depth):
                nest.assign(found, found + abs(Load(row.buffer, row.offset + step)))
            mass = Reduce("add", (self._vector,), found, "float32")
            nest.assign(squares, select(equal(mass, 0), mass, math.nan))
        return [nest.let(squares), *others]

    def _own_products(self, slot: Size, start: Size, length: Size) -> Scalar:
        """In lanes, the sum of what pairing adds for a stretch of a row."""
        nest, lane = self._nest, self._vector
        total = nest.variable(0, self.dtype, lane)
        for step in vector_steps(nest, lane, start, length):
            term = self._times(self._rows[slot, step], self._rows[slot, self._pairs + step])
            nest.assign(total, combine("add", total, term))
        return total

    def suits(self, slot: Size) -> Scalar:
        return self._scales[slot] >= 0

    def all_suit(self, first: Size, count: Size) -> Scalar:
        return self._for_all(first, count, lambda scale: scale >= 0)

    def are_in_range(self, first: Size, count: Size) -> Scalar:
        return self._for_all(first, count, lambda scale: ~is_nan(scale))

    def _for_all(self, first: Size, count: Size, holds: Callable[[Scalar], Scalar]) -> Scalar:
        nest, lane = self._nest, Lane(MAX_HEIGHT)
        result = nest.variable(1, "bool")
        with nest.if_(~holds(guard(lane < count, self._scales[first + lane], 0))):
            nest.assign(result, 0)
        return result

    def sums(self, cells: Sequence[tuple[Size, Columns]], ahead: Ahead = ()) -> list[Scalar]:
        """The float32 sum for each slot and panel. `ahead` is as for `Tiles.multiply`."""
        nest, tiles, rows = self._nest, self._tiles, self._rows
        panels = list(dict.fromkeys(columns for _, columns in cells))
        is_paired = self._pairs != 0 and len(cells) >= _MIN_PAIRED_HEIGHT * len(panels)
        pairs = self._pairs if is_paired else 0
        sums = [
            nest.variable(-x.term - self._terms[slot] if is_paired else 0, self.dtype, tiles.lane)
            for slot, x in cells
        ]

        def add(
            steps: Sequence[Size], term: Callable[[list[Scalar], list[Scalar]], Scalar]
        ) -> None:
            right = {
                x: [nest.let(_below(x.first, step * tiles.lane.width)) for step in steps]
                for x in panels
            }
            for total, (slot, x) in zip(sums, cells, strict=True):
                left = [nest.let(rows[slot, step]) for step in steps]
                nest.assign(total, combine("add", total, term(left, right[x])))

        def single(step: Size) -> None:
            add([step], lambda a, b: self._times(*a, *b))

        if is_paired:
            per_step = self._pairs_per_step
            step = Symbol("step", extent=pairs // per_step)
            with tiles.steps(sums, [step], 1, per_step * (PARTS - 1)):
                self._prefetch(ahead, step, per_step * PARTS)
                for number in range(per_step):
                    first, second, third = (
                        step * per_step + number + part * pairs for part in range(PARTS)
                    )
                    add([first, second], partial(self._paired, number))
                    single(third)
        done = PARTS * pairs
        if not is_paired and self._words != 1:
            with nest.loop(self._words // 2) as step:
                self._prefetch(ahead, step, 2)
                single(2 * step)
                single(2 * step + 1)
            done = self._words // 2 * 2
        if done != self._words:
            with nest.loop(self._words - done) as step:
                single(done + step)
        return [
            total.astype("float32") * self._scales[slot] * x.scale
            for total, (slot, x) in zip(sums, cells, strict=True)
        ]

    def _prefetch(self, ahead: Ahead, step: Size, words: int) -> None:
        """Each hint takes the turn of a load, so give just as many as this tile's share needs."""
        *outer, last = self._product.total.axes
        depths = words * self._depths_per_word
        for load, _ in ahead:
            start, end = (
                sizes.substitute(load.offset, {**dict.fromkeys(outer, 0), last: n * depths})
                for n in (step, step + 1)
            )
            line = _LINE * 4 // dtypes.itemsize(load.dtype)
            self._nest.prefetch(load.buffer, start)
            with self._nest.loop(sizes.ceil_divide(end - start, line), start=1) as number:
                self._nest.prefetch(load.buffer, start + number * line)


class PairedRows(PreparedRows):
    """Scales are powers of two, so they lose nothing."""

    dtype, _pairs_per_step, _depths_per_word = "float32", 2, 1

    def _count_pairs(self) -> Size:
        return shortcuts.float_pairs(self._depth)

    def _gather(self, slot: Size, place: Size, left: Scalar) -> Scalar:
        shortcut = self._product.shortcut
        assert shortcut is not None
        squares, mass = self._copy(
            Load(self._rows, self._rows.offset((slot, 0))),
            left.astype("float32"),
            shortcut.by_depth,
        )
        return select((mass * mass < squares) & (squares < math.inf), _UNEVEN, squares)

    def _scale(self, squares: Scalar) -> Scalar:
        return reinterpret(((reinterpret(squares, "int32") >> 23) + 128) >> 1 << 23, "float32")

    def _encode(self, slot: Size, place: Size, inverse: Scalar) -> None:
        lane = Lane(2 * self._vector.width)
        for step, _ in _whole_vectors(self._nest, lane, self._depth):
            self._nest.store(self._rows, (slot, step), self._rows[slot, step] * inverse)

    def _times(self, a: Scalar, b: Scalar) -> Scalar:
        return a * b

    def _paired(self, number: int, a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
        return (a[0] - b[1]) * (b[0] - a[1]) if number else (a[0] + b[1]) * (a[1] + b[0])

    def _store_term(self, slot: Size) -> None:
        """A pile that cancels later has still been rounded at each step, so its peak counts."""
        nest, lane = self._nest, self._vector
        pile, peak = nest.variable(0, "float64"), nest.variable(0, "float64")
        with nest.loop(sizes.ceil_divide(self._pairs, _STRETCH)) as number:
            length = nest.define(sizes.minimum(_STRETCH, self._pairs - number * _STRETCH))
            signed = self._own_products(slot, number * _STRETCH, length) * self._sign(lane)
            nest.assign(pile, pile + Reduce("add", (lane,), signed, "float32").astype("float64"))
            nest.assign(peak, select(abs(pile) > peak, abs(pile), peak))
        nest.store(self._terms, slot, pile.astype("float32"))
        with nest.if_(peak * peak * as_scalar(self._depth, "float64") > shortcuts.MAX_PILE**2):
            nest.store(self._scales, slot, minimum(self._scales[slot], _UNEVEN))

    def _sign(self, lane: Lane) -> Scalar:
        return select(lane % 2, as_scalar(-1, "float32"), 1)


class RoundedRows(PreparedRows):
    dtype, _pairs_per_step, _depths_per_word = "int32", 1, 2

    @cached_property
    def _floats(self) -> Buffer:
        return self._nest.scratch([GROUP + 1, _whole_lines(2 * self._words) + _LINE], "float32")

    def _count_pairs(self) -> Size:
        tiles = self._tiles
        is_small = sizes.prove(self._words < _MIN_PAIRED_WORDS) or sizes.prove(
            tiles.panels < _MIN_PAIRED_PANELS
        )
        pays = self._processor.has_spare_adders and tiles.lane.width > 16 and not is_small
        return shortcuts.word_pairs(self._words) if pays else 0

    def _gather(self, slot: Size, place: Size, left: Scalar) -> Scalar:
        shortcut, value = self._product.shortcut, left.astype("float32")
        row = Load(self._floats, self._floats.offset((place, 0)))
        (squares,) = self._copy(row, value * shortcut.by_depth if shortcut else value)
        if self._depth % 2 != 0:
            self._nest.store(self._floats, (place, self._depth), 0)
        return select(self._depth <= shortcuts.MAX_ROUNDED_DEPTH, squares, math.nan)

    def _scale(self, squares: Scalar) -> Scalar:
        return sqrt(squares) * (1 / shortcuts.ROW_NORM)

    def _encode(self, slot: Size, place: Size, inverse: Scalar) -> None:
        for step, _ in _whole_vectors(self._nest, self._vector, self._words):
            halves = self._floats[place, step], self._floats[place, self._words + step]
            self._nest.store(self._rows, (slot, step), _rounded_word(*halves, inverse))

    def _times(self, a: Scalar, b: Scalar) -> Scalar:
        return DOT2_INT16(a, b)

    def _paired(self, number: int, a: Sequence[Scalar], b: Sequence[Scalar]) -> Scalar:
        return DOT2_INT16(idioms.add_pairs(a[0], b[1]), idioms.add_pairs(a[1], b[0]))

    def _store_term(self, slot: Size) -> None:
        total = Reduce("add", (self._vector,), self._own_products(slot, 0, self._pairs), "int32")
        self._nest.store(self._terms, slot, total)

    def round_panels(self, panels: Buffer, count: Size) -> Panels:
        """Round the first `count` packed panels."""
        nest, lane, depth, half = self._nest, self._tiles.lane, self._depth, self._words
        words = nest.lasting([panels.shape[0], half, lane.width], "int32")
        scales, terms = (
            nest.lasting([panels.shape[0], lane.width], x) for x in ("float32", "int32")
        )
        nest.store(is_sound := nest.lasting([1], "bool"), 0, 1)
        with nest.loop(count) as panel:

            def element(step: Size) -> Scalar:
                return Load(panels, (panel * depth + step) * lane.width + lane)

            squares, peak = (nest.variable(0, "float32", lane) for _ in range(2))
            with nest.loop(depth, unroll=2) as step:
                x = nest.let(element(step))
                nest.assign(squares, combine("add", squares, x * x))
                nest.assign(peak, select(peak < abs(x), abs(x), peak))
            is_zero = equal(peak + squares, 0)
            with nest.if_(~(is_zero | ((squares >= _MIN_SQUARES) & (squares < math.inf)))):
                nest.store(is_sound, 0, 0)
            limits = sqrt(squares) / shortcuts.COLUMN_NORM, peak / shortcuts.MAX_WEIGHT
            nest.store(scales, (panel, lane), scale := nest.let(maximum(*limits)))
            inverse = nest.let(select(equal(scale, 0), 0, 1 / scale))
            with nest.loop(half) as step:
                high = guard(half + step < depth, element(half + step), 0)
                nest.store(words, (panel, step, lane), _rounded_word(element(step), high, inverse))
            term = nest.variable(0, "int32", lane)
            with nest.loop(self._pairs) as step:
                pair = words[panel, step, lane], words[panel, self._pairs + step, lane]
                nest.assign(term, term + DOT2_INT16(*pair))
            nest.store(terms, (panel, lane), term)

        def columns(slot: Size) -> Columns:
            first = Load(words, words.offset((slot, 0, lane)))
            return Columns(first, scales[slot, lane], terms[slot, lane])

        return Panels(columns, is_sound[0])


def _whole_vectors(nest: NestBuilder, lane: Lane, length: Size) -> Iterator[tuple[Size, Size]]:
    """Like `vector_steps`, but the last is under no mask. Yields which of its lanes exist too."""
    whole, rest = length // lane.width, length % lane.width
    if whole != 0:
        with nest.loop(whole, unroll=whole if whole in (2, 3, 4) else 1) as step:
            yield step * lane.width + lane, 1
    if rest != 0:
        with nest.if_(rest > 0):
            yield whole * lane.width + lane, sizes.less(lane, rest)


def _rounded_word(low: Scalar, high: Scalar, factor: Scalar) -> Scalar:
    a, b = (reinterpret(apply("multiply_add", x, factor, _ROUNDER), "int32") for x in (low, high))
    return a & 0xFFFF | b << 16


def _below(load: Load, distance: Size) -> Load:
    return Load(load.buffer, load.offset + distance)


def _whole_lines(length: Size) -> Size:
    return sizes.ceil_divide(length, _LINE) * _LINE
