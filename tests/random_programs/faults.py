"""Faults to plant in the compiler, each of another kind, to show that random programs find them."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from relayvm import sizes, vm
from relayvm.compiler import pipeline
from relayvm.compiler.kernels import evaluate, lowering, native_loops
from relayvm.compiler.kernels.cpu import loops, tiles
from relayvm.compiler.kernels.cpu.prepared import PairedRows, RoundedRows
from relayvm.compiler.kernels.llvm import render
from relayvm.compiler.kernels.llvm.memory import Memory
from relayvm.compiler.layout import shortcuts, winograd
from relayvm.compiler.passes import cleanup, integers, precision, ties
from relayvm.compiler.passes.simplify import RULES, Rule
from relayvm.compiler.plan import arenas
from relayvm.compiler.plan.data import Arena
from relayvm.errors import UnsupportedError
from relayvm.export import rules
from relayvm.ir.attrs import Attrs
from relayvm.ir.expr import Call, Constant
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import equal
from relayvm.ops import cumulative
from relayvm.ops.elementwise import clip, multiply, zeros_like
from relayvm.ops.indexing import take
from relayvm.ops.qnn import products
from relayvm.vm._native import core


def unsound_rewrite():
    """Takes a product with a constant for its operand if the first element is 1 or -1."""

    def drop_factor(call, block):
        if call.op is multiply and isinstance(factor := call.args[1], Constant):
            is_one = factor.data.size and abs(factor.data.flat[0]) == 1
            return call.args[0] if is_one and call.args[0].shape == call.shape else None

    RULES.append(Rule(drop_factor, ""))


def read_past_the_end():
    """The last vector of a row is loaded whole. No result changes, so only a guard page tells."""
    Memory._load_run = lambda self, start, lane: self._load_at(self.address(start), lane.width)


def slot_reused_too_early():
    """An arena's slot goes to a new tensor while its last one is still to be read."""
    take_slot = arenas._take_slot
    arenas._take_slot = lambda slots, free, needed: take_slot(
        slots, free or [0][: len(slots)], needed
    )


def tail_left_out():
    """A map does not store the last lane of a vector that is only partly full."""
    steps = loops.overlapping_steps

    def one_short(nest, lane, start, length):
        return steps(nest, lane, start, length - sizes.equal(length % lane.width, 7))

    loops.overlapping_steps = one_short


def wrong_export():
    """A transpose is exported with the inverse of its order."""
    transpose = rules.RULES["transpose"]

    def inverted(scope, result, data, *, axes):
        order = axes and [[a % len(axes) for a in axes].index(at) for at in range(len(axes))]
        return transpose(scope, result, data, axes=order)

    rules.RULES["transpose"] = inverted


def nan_dropped():
    """`maximum` gives its other operand for a NaN, as the processor's instruction does."""
    operate = render.operate

    def forgetful(f, operation, dtype, *args):
        if operation == "maximum" and dtype == "float32":
            return f.select(f.binary("fcmp ogt", *args), *args)
        return operate(f, operation, dtype, *args)

    render.operate = forgetful


def export_given_up():
    """A common operator is no longer exported, which is no stated limit."""

    def refuse(*_, **__):
        raise UnsupportedError("it has no counterpart")

    rules.RULES["transpose"] = refuse


def _wrapping(call):
    is_checked = isinstance(call, Call) and call.op is take and call.attrs.mode == "raise"
    return Call(take, call.args, {**call.attrs, "mode": "wrap"}) if is_checked else None


def index_check_lost():
    """A rewrite makes `take` wrap an index that it should refuse."""
    RULES.append(Rule(lambda call, block: _wrapping(call), ""))


def index_check_lost_in_fusion():
    """The same, but only where `take` feeds another operator of its kernel."""
    compose = lowering.compose

    def wrapping(step):
        is_checked = step.op is take and step.attrs.mode == "raise"
        return step._replace(attrs=Attrs({**step.attrs, "mode": "wrap"})) if is_checked else step

    def unchecked(group):
        *inner, last = group.operators
        return compose(replace(group, operators=(*map(wrapping, inner), last)))

    lowering.compose = unchecked


def size_check_lost():
    """A step that is dropped or replaced takes its checks of sizes with it."""
    patch.object(cleanup, "checks_of", lambda value: []).start()


def winograd_unguarded():
    """Every tile goes through Winograd's method, whatever its data."""
    inexact_tiles = winograd.inexact_tiles
    winograd.inexact_tiles = lambda *args: zeros_like(inexact_tiles(*args))


def winograd_guard_too_lax():
    """A tile goes through it if nothing in it could overflow, however uneven it is."""
    patch.multiple("relayvm.ops.vm.winograd", _MAX_TILE_MASS=1e9, _MAX_PEAK_SHARE=1e9).start()


def pairing_unguarded():
    """Every finite row is paired."""
    shortcuts._shares = lambda matrix, *_: np.full(len(matrix), 1e9, "float32")


def pairing_guard_too_lax():
    """A row is paired even if one element is nearly all of it."""
    shares = shortcuts._shares
    shortcuts._shares = lambda *args: None if (found := shares(*args)) is None else 8 * found


def block_number_ignored():
    """A thread takes the rows that it has prepared for those of any block."""
    once_for = NestBuilder.once_for
    NestBuilder.once_for = lambda nest, key: once_for(nest, 0)


def mark_not_cleared():
    """The note of which rows are prepared lies in a word that outlives the launch."""
    lasting = NestBuilder.lasting

    def in_second_place(nest, shape, dtype):
        nest._lasting = nest._lasting or [nest.scratch([1], "int64") for _ in range(2)]
        return lasting(nest, shape, dtype)

    @contextmanager
    def once_for(nest, key):
        with nest.if_(~equal(nest._lasting[1][0], key + 1)):
            yield
            nest.store(nest._lasting[1], 0, key + 1)

    NestBuilder.lasting, NestBuilder.once_for = in_second_place, once_for


def row_term_slightly_wrong():
    """What pairing adds for a row is taken out with an error of one part in a thousand."""
    sign = PairedRows._sign
    PairedRows._sign = lambda rows, lane: sign(rows, lane) * 1.001


def odd_depth_not_padded():
    """The spare half of the last word repeats an element, in rounded rows and weights alike."""
    gather, pad = RoundedRows._gather, np.pad

    def spoiled(rows, slot, place, left):
        squares = gather(rows, slot, place, left)
        rows._nest.store(rows._floats, (place, rows._depth), rows._floats[place, 0])
        return squares

    RoundedRows._gather = spoiled
    shortcuts.np = SimpleNamespace(**vars(np) | {"pad": partial(pad, mode="edge")})


def rows_rounded_to_12_bits():
    """Rounded rows use a sixteenth of their range."""
    patch("relayvm.kernel.shortcuts.ROW_NORM", 1_500).start()


def rounded_sums_overflow():
    """Rounded columns are scaled to a norm that int32 cannot always hold."""
    patch.multiple("relayvm.kernel.shortcuts", COLUMN_NORM=250_000, MAX_WEIGHT=30_000).start()


def blocks_with_their_neighbours_scales():
    """Each block of weights is stored with the scale of the one before it."""
    in_blocks = precision.in_blocks

    def shifted(values, axis, bits):
        coded = in_blocks(values, axis, bits)
        return replace(coded, scale=np.roll(coded.scale, 1, axis))

    precision.in_blocks = shifted


def product_in_one_total():
    """A matrix product adds all of its terms to one float32 total."""
    patch.object(tiles, "_PART", 2**30).start()


def sum_in_one_total():
    """So does a reduction."""
    patch.object(evaluate, "_PART", 2**30).start()


def running_total_in_float32():
    """The kernels and the interpreter drift alike, and so agree with each other."""
    patch.object(cumulative, "_total_dtype", lambda dtype: dtype).start()


def halves_rounded_between_kernels():
    """The compiler stores each value in the dtype that the program states."""
    patch.object(pipeline, "widen_halves", pipeline.to_a_normal_form).start()


def bytes_padded_with_zero():
    """An integer convolution pads with the code 0, and not with the zero point."""
    pad = products.pad
    products.pad = lambda data, zero, widths: pad(data, zeros_like(zero), widths)


def bounds_left_to_saturation():
    """Every `clip` before a quantise is dropped, even if it is narrower than the codes' range."""
    integers._is_implied = lambda bounding, *grid: bounding.op is clip


def tables_tied_by_their_shapes():
    """A table is read from any weights that could hold it."""
    ties._holds = lambda weight, table: ties._reading(weight, table) is not None


def _only_without_guards(fault):
    """Python cannot break the native core, so a faulty image runs whenever the guards are off."""
    compile_, guard_buffers, machine_for = vm.compile, core.guard_buffers, vm.VirtualMachine
    faulty, state = {}, SimpleNamespace(side=None)

    def compile_twice(module, **options):
        sound = compile_(module, **options)
        with fault:
            faulty[id(sound)] = compile_(module, **options)
        return sound

    def note_guards(side):
        state.side = side
        guard_buffers(side)

    class Machine:
        def __init__(self, exe, **options):
            self._sound = machine_for(exe, **options)
            self._faulty = machine_for(faulty.get(id(exe), exe), **options)

        def __getattr__(self, name):
            return getattr(self._sound if state.side else self._faulty, name)

    vars(vm).update(compile=compile_twice, VirtualMachine=Machine)
    core.guard_buffers = note_guards


def slots_overlap_without_guards():
    """The usual layout starts each slot of an arena halfway through the one before it."""

    def overlapping(device, slot_bytes, slots):
        halves = [size // 2 for size in slot_bytes[:-1]]
        return Arena(device, (*halves, sum(slot_bytes)), slots)

    _only_without_guards(patch.object(arenas, "Arena", overlapping))


def shared_kernel_loses_a_task():
    """A kernel that is long enough for the usual policy to share leaves out its last task."""
    tasks = NestBuilder.tasks

    def one_short(nest, count, cost):
        return tasks(nest, count - (count > 1) * (count * cost >= 30_000), cost)

    _only_without_guards(patch.object(NestBuilder, "tasks", one_short))


def native_loop_forgets_a_value():
    """A native loop leaves the last tensor or scalar that it carries as it was."""
    iterate = native_loops._LoopBuilder._iterate

    def one_short(builder, step):
        carried = builder._carried
        builder._carried = dict(list(carried.items())[:-1])
        iterate(builder, step)
        builder._carried = carried

    native_loops._LoopBuilder._iterate = one_short
