"""A fault for each schedule, format and way to keep state, which shows only if that code runs."""

import operator
from types import SimpleNamespace

import numpy as np

from relayvm import sizes
from relayvm.compiler.emit.assembler import Assembler
from relayvm.compiler.kernels import elementary, native_loops
from relayvm.compiler.kernels.cpu import attention, contraction, loops
from relayvm.compiler.kernels.cpu.few_queries import FewQueries
from relayvm.compiler.kernels.cpu.few_rows import FewRows
from relayvm.compiler.layout import blocks, formats
from relayvm.compiler.passes import caches, decoding, tables
from relayvm.ir.expr import Constant
from relayvm.ir.op import get_op
from relayvm.kernel.scalar import as_scalar, extent_of
from relayvm.ops import trees
from relayvm.ops.vm import stores
from relayvm.serialize import opcodes
from relayvm.sizes import Symbol


def _wrap(owner, name):
    """Puts a function in the place of another, which becomes its first argument."""

    def replace(faulty):
        sound = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: faulty(sound, *args, **options))

    return replace


def dots_start_every_part_at_0():
    @_wrap(FewRows, "_by_dots")
    def _(by_dots, few, first, count, start, length):
        by_dots(few, first, count, 0, length)


def bands_leave_out_the_odd_inputs():
    @_wrap(FewRows, "_band")
    def _(band, few, steps, *columns):
        if len(steps) > 1:
            band(few, steps, *columns)


def few_queries_repeat_the_first():
    """The last query of each tile is scored as if it were the first."""

    @_wrap(FewQueries, "score")
    def _(score, few, queries, scores):
        score(few, [*queries[:-1], queries[0]], scores)


def window_ends_a_key_early():
    """Only where keys after it are skipped."""

    @_wrap(attention, "find_window")
    def _(find_window, evaluator, key, *others):
        found = find_window(evaluator, key, *others)
        length = extent_of(found.key)
        length -= sizes.less(found.first + length, extent_of(key))
        return found._replace(key=Symbol("key", extent=evaluator.nest.define(length)))


def hidden_keys_skipped_whatever_they_hold():
    """A NaN or an infinity under the mask no longer reaches the result."""
    attention.is_moderate = lambda *_: as_scalar(True, "bool")


def _second_part_starts_late(schedule):
    @_wrap(schedule, "share")
    def _(share, nest, count, part, parts):
        first, end = share(nest, count, part, parts)
        return first + sizes.equal(part, 1), end


def part_of_a_product_starts_late():
    _second_part_starts_late(contraction)


def part_of_an_attention_starts_late():
    _second_part_starts_late(attention)


def stencil_starts_a_place_late():
    """Only for its second four neighbours."""

    @_wrap(loops, "side_by_side")
    def _(side_by_side, space, axis, start, *others):
        return side_by_side(space, axis, start + sizes.equal(start, 4), *others)


def stencil_reads_its_padding():
    """A large window takes every place to lie inside the image."""

    @_wrap(loops, "inner_window")
    def _(inner_window, space):
        return (found := inner_window(space)) and (1, found[1])


def last_turned_block_left_out():
    @_wrap(loops, "turned_blocks")
    def _(turned_blocks, nest, space, rows, down, across):
        return turned_blocks(nest, space, rows, down, (across[0], across[1] // 8 * 8))


def last_short_rows_left_out():
    @_wrap(loops, "interleaved_rows")
    def _(interleaved_rows, nest, space, rows, lane, start, length):
        return interleaved_rows(nest, space, rows, lane, start, length // lane.width * lane.width)


def last_part_of_a_row_left_out():
    @_wrap(loops, "parts_of")
    def _(parts_of, space, axis):
        return parts_of(space, axis)[:-1]


def float32_series_short():
    elementary._FORMATS["float32"] = elementary._FORMATS["float32"]._replace(atan=5)


def float64_series_short():
    elementary._FORMATS["float64"] = elementary._FORMATS["float64"]._replace(exp=11)


def angles_reduced_with_too_few_digits():
    @_wrap(elementary, "_reduced")
    def _(reduced, x, step, bits, parts):
        return reduced(x, step, bits, min(parts, 2))


def walks_end_with_the_first():
    """A group of deep trees stops as soon as one of its walks has ended."""
    trees.operator = SimpleNamespace(and_=operator.or_)


def store_takes_its_rows_backwards():
    @_wrap(stores, "extend")
    def _(extend, store, rows, start):
        return extend(store, get_op("reverse")(rows, 0), start)


def update_without_owning():
    """A tensor is written in place even if it has another holder."""

    @_wrap(Assembler, "emit")
    def _(emit, code, opcode, *operands, **options):
        if opcode is not opcodes.OWN:
            emit(code, opcode, *operands, **options)


def cache_halved_through_bfloat16():
    @_wrap(caches._Halver, "_rounded")
    def _(rounded, halver, atom):
        return rounded(halver, atom.astype("bfloat16").astype("float32"))


def native_loop_overwrites_its_rows():
    """Each row that it collects goes to the first place or the second."""

    @_wrap(native_loops._LoopBuilder, "_copy_row")
    def _(copy_row, builder, rows, number, row):
        copy_row(builder, rows, sizes.minimum(number, 1), row)


def native_loop_runs_past_a_failure():
    @_wrap(native_loops._LoopBuilder, "_launch")
    def _(launch, builder, step):
        list(launch(builder, step))
        return ()


def _inputs_reversed_in(faulty):
    @_wrap(formats.WeightFormat, "prepare")
    def _(prepare, format_, weight):
        return prepare(format_, get_op("reverse")(weight, -2) if format_ is faulty else weight)


def int8_fours_reversed():
    _inputs_reversed_in(formats.INT8_FOURS)


def int8_pairs_reversed():
    _inputs_reversed_in(formats.INT8_PAIRS)


def int16_pairs_reversed():
    _inputs_reversed_in(formats.INT16_PAIRS)


def half_rows_lose_digits():
    @_wrap(formats.RowFormat, "prepare")
    def _(prepare, format_, data):
        return prepare(format_, data.astype("bfloat16") if format_ is formats.HALF_ROWS else data)


def last_short_code_lost():
    """The last of the 2-bit or 4-bit weights is stored as 0."""

    @_wrap(decoding, "in_words")
    def _(in_words, codes, axis, count):
        spoiled = codes.data.copy()
        spoiled.flat[-1] = 0
        return in_words(Constant(spoiled), axis, count)


def blocks_ignore_their_zero_points():
    @_wrap(blocks, "sum_")
    def _(sum_, codes, axis):
        return get_op("zeros_like")(sum_(codes, axis))


def table_shifted_by_one():
    @_wrap(tables, "look_up")
    def _(look_up, codes, table):
        return look_up(codes, Constant(np.roll(table.data, 1)))
