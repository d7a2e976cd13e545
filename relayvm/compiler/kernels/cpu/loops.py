"""The schedule for maps, reductions and row normalisations, which can run any definition.

The axes that reductions depend on are the outer loops, so that no reduction runs twice. Vectors lie
along the last axis, or else along the reductions' own axes, whichever reads memory in order.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, reductions_in, values_of, volume
from relayvm.compiler.kernels.cpu.interiors import inner_window, interior
from relayvm.compiler.kernels.cpu.rows import needed_next, reduce_rows
from relayvm.compiler.kernels.cpu.short_rows import interleaved_rows, interleaves, parts_of
from relayvm.compiler.kernels.cpu.stencils import (
    NEIGHBOURS,
    is_stencil,
    leading_edge,
    row_by_row,
    shares_vectors_among_groups,
    side_by_side,
    written_out,
)
from relayvm.compiler.kernels.cpu.tasks import Tasks
from relayvm.compiler.kernels.cpu.transposes import SIDE, TURNED_RUNS, turned_blocks, turned_loads
from relayvm.compiler.kernels.evaluate import Evaluator, contiguous_loads, cost_of, vector_width
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder, overlapping_start, overlapping_steps, unrolling
from relayvm.kernel.scalar import Apply, Choice, Guard, Lane, Scalar, extent_of, lane_of
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

# A task is about this many instructions: enough to hide the divisions that find its place.
_TASK_SIZE = 8192
# So many cache lines stay in the first-level cache until all their elements have been read.
_TRANSPOSED_RUN = 32
_TURNING_COST = 8  # Times that of a copy, for its narrow vectors and its shuffles.
_COSTLY_PLACES, _SHARED_RUN = 12, 16
_STENCIL_RUN = 16 * NEIGHBOURS  # The positions of a stencil in one task.
# Roughly the instructions for each element of a row: in one pass along it, and to finish it.
_PASS_COST, _FINISH_COST = 4, 12


class LoopSchedule:
    def __init__(self, nest: NestBuilder, space: Space, processor: Processor) -> None:
        self._evaluator, self._processor = Evaluator(nest, processor), processor
        space, self._chosen = space.with_choices_apart()  # Those axes are unrolled, innermost.
        has_groups = shares_vectors_among_groups(space)
        space = space if has_groups else space.without_divisions()
        reductions = reductions_in(*space.values)
        outer = [a for a in space.axes if not reductions or any(a in r.symbols for r in reductions)]
        is_last_outer = bool(outer) and outer[-1] is space.axes[-1]
        space, (outer, inner) = space.merged([outer, [a for a in space.axes if a not in outer]])

        # The axis in lanes, the one that reductions pass along, and the one that windows slide on.
        self._vector_axis = self._row_axis = self._stencil_axis = None
        if is_last_outer and (has_groups or _reads_best_along(space, outer[-1])):
            self._vector_axis = outer[-1]
        elif inner and not is_last_outer:
            self._vector_axis, self._row_axis = inner[-1], inner[0] if len(inner) == 1 else None
        self._width = 1
        if self._vector_axis is not None:
            self._width = vector_width(space.values, self._vector_axis, processor)
            if is_last_outer and _sums_columns(space, self._vector_axis):
                self._width *= 4  # Each step down then reads whole cache lines, and several.
        row_cost = volume(inner) * (_PASS_COST * len(reductions) + _FINISH_COST)
        cost = row_cost if inner else cost_of(*space.values)
        is_map = len(outer) > 1 and self._vector_axis is outer[-1] and not inner
        if is_map and is_stencil(space, outer[-2]):
            self._stencil_axis, self._edge = outer[-2], leading_edge(space, outer[-2])
            space = space.with_values(written_out)
        if self._chosen or self._stencil_axis is not None:
            # These hold many values at once, so each gets only one register.
            self._width = min(self._width, processor.vector_bytes // 4)

        fixed = {} if self._stencil_axis is None else {self._stencil_axis: _STENCIL_RUN}
        is_plain = bool(space.axes) and not (reductions or self._chosen)
        self._turned = turned_loads(space) if is_plain else []
        self._across = None  # The lane that lies across short rows.
        if is_plain and interleaves(space):
            self._across = Lane(processor.vector_bytes // 4)
            cost = sizes.ceil_divide(cost, self._across.width // 2)
        if not reductions and self._across is None and _transposes(space):
            fixed[space.axes[-1]] = _TRANSPOSED_RUN
        if self._turned:
            fixed = dict(zip(space.axes[-2:], TURNED_RUNS, strict=True))
            cost *= _TURNING_COST
        shared = _sharing_axis(space) if is_map and is_plain else None
        self._parted_axis = None  # Each of its joined or padded parts gets a loop of its own.
        if is_plain and shared is None and not self._turned:
            self._parted_axis = space.axes[-1 if self._across is None else -2]
        if shared is not None:
            fixed[shared] = _SHARED_RUN
            space = replace(space, axes=(*(x for x in space.axes if x is not shared), shared))
        lengths, cost = _task_lengths(outer, cost, self._width if is_last_outer else 1, fixed)
        self._space, self._lengths = space, {axis: lengths[axis] for axis in outer}
        counts = [
            1 if length == extent_of(axis) else sizes.ceil_divide(extent_of(axis), length)
            for axis, length in self._lengths.items()
        ]
        self.tasks = Tasks(counts, sizes.ceil_divide(cost, 2))
        self._ranges: dict[Symbol, tuple[Size, Size]] = {}  # The start and length, in the task.

    def emit(self, index: Sequence[Size]) -> None:
        nest, pieces = self._evaluator.nest, zip(self.tasks.counts, index, strict=True)
        for (axis, length), (count, piece) in zip(self._lengths.items(), pieces, strict=True):
            extent, start = extent_of(axis), nest.define(piece, count) * length
            if length != extent and sizes.divide_exactly(extent, length) is None:
                length = nest.define(sizes.minimum(length, extent - start))
            self._ranges[axis] = start, length
        self._loops(self._space)

    def _loops(self, space: Space) -> None:
        evaluator, nest = self._evaluator, self._evaluator.nest
        if not space.axes:
            self._store(space)
            return
        axis, *inner = space.axes
        values: Sequence[Scalar] = space.values
        if axis is self._row_axis:
            values = reduce_rows(evaluator, values, axis, needed_next(space, axis))
        values = evaluator.hoist(values, [*space.axes, *self._chosen])
        space = replace(space, axes=tuple(inner), values=values)
        start, length = self._ranges.get(axis, (0, extent_of(axis)))
        parts = parts_of(space, axis) if axis is self._parted_axis else []
        if not parts:
            self._along(space, axis, start, length, self._width if axis is self._vector_axis else 1)
        for part in parts:
            width = 1 if inner else vector_width(part.space.values, part.axis, self._processor)
            low, high = (
                sizes.clamp(end - part.start, 0, extent_of(part.axis))
                for end in (start, start + length)
            )
            self._along(part.space, part.axis, nest.define(low), nest.define(high - low), width)

    def _along(self, space: Space, axis: Symbol, start: Size, length: Size, width: int) -> None:
        """The loop over one axis, which `space` no longer lists.

        Blocks, short rows and neighbours each need a least length. Where they have covered the
        range, the plain loop after them is left a length of 0.
        """
        evaluator, nest, inner = self._evaluator, self._evaluator.nest, space.axes
        if self._turned and len(inner) == 1:
            across = self._ranges[inner[0]]
            is_whole = (length >= SIDE) & (across[1] >= SIDE)
            with nest.if_(is_whole):
                for row in turned_blocks(nest, space, axis, (start, length), across):
                    evaluator.store(row)
            length = sizes.select(is_whole, 0, length)
        lane = self._across
        if lane is not None and len(inner) == 1 and (is_long := length >= lane.width) != 0:
            with nest.if_(is_long):
                for vector in interleaved_rows(nest, space, axis, lane, start, length):
                    evaluator.store(vector)
            length = sizes.select(is_long, 0, length)
        if width > 1:
            with evaluator.in_vector():
                lane = Lane(width)
                for position, is_whole in overlapping_steps(nest, lane, start, length):
                    vector = space.substitute({axis: position}, inner)
                    may_be_inside = is_whole and not (inner or self._chosen)
                    inside = interior(vector, lane) if may_be_inside else None
                    self._inside_or_at_edge(vector, inside)
            return
        if axis is self._stencil_axis:
            # The last neighbours step back over those before them, as one alone is slow.
            is_long = length >= NEIGHBOURS
            with nest.loop(sizes.select(is_long, sizes.ceil_divide(length, NEIGHBOURS), 0)) as step:
                first = overlapping_start(nest, step, NEIGHBOURS, start, length)
                block = side_by_side(space, axis, first, self._edge)
                self._inside_or_at_edge(block, inner_window(block))
            length = sizes.select(is_long, 0, length)
        is_small = length == 1 or (not inner and sizes.prove(cost_of(*space.values) < 16))
        copies = unrolling(length) if is_small else 1
        with nest.loop(start + length, start=start, index=axis, unroll=copies):
            self._loops(space)

    def _inside_or_at_edge(self, space: Space, inside: tuple[Size, Space] | None) -> None:
        """`inside` is a condition, and the space without the tests that it makes needless."""
        if inside is None:
            self._loops(space)
            return
        nest, (is_inside, untested) = self._evaluator.nest, inside
        with nest.if_(is_inside):
            self._loops(untested)
        with nest.else_():
            self._loops(space)

    def _store(self, space: Space) -> None:
        nest = self._evaluator.nest
        if not self._chosen:
            self._evaluator.store(space if self._stencil_axis is None else row_by_row(nest, space))
            return
        if (around := _select_around_choices(space, self._chosen)) is not None:
            # One branch serves the whole block, and the arm with no choice needs no unrolling.
            then, otherwise = (
                space.with_values(partial(traversal.replace, nodes={around: arm}))
                for arm in around.args[1:]
            )
            with nest.if_(around.args[0]), nest.loops_over(self._chosen), nest.if_(space.exists):
                self._evaluator.store(then)
            with nest.else_():
                self._store(otherwise)
            return
        space = replace(space, values=self._evaluator.hoist(space.values, self._chosen))
        for index in itertools.product(*map(values_of, self._chosen)):
            each = space.substitute(dict(zip(self._chosen, index, strict=True)))
            with nest.if_(each.exists):
                self._evaluator.store(each)


def _reads_best_along(space: Space, axis: Symbol) -> bool:
    for reduction in reductions_in(*space.values):
        long = [own for own in reduction.axes if not sizes.prove(extent_of(own) < 8)]
        scattered = [contiguous_loads([reduction.body], own)[1] for own in (*long, axis)]
        if min(scattered) < scattered[-1]:
            return False
    return True


def _sums_columns(space: Space, axis: Symbol) -> bool:
    """Whether one cheap, long reduction reads a run along `axis` at each step."""
    match reductions_in(*space.values):
        case [total] if not sizes.prove(volume(total.axes) < 64):
            is_wide = not sizes.prove(extent_of(axis) < 128)
            is_cheap = sizes.prove(cost_of(total.body) <= 2) and sizes.prove(
                cost_of(*(traversal.replace(x, {total: total.body}) for x in space.values)) < 16
            )
            return bool(is_wide and is_cheap) and contiguous_loads([total.body], axis) == (1, 0)
    return False


def _sharing_axis(space: Space) -> Symbol | None:
    """An outer axis along which costly positions repeat, as when all channels are sampled alike."""
    loads = traversal.loads(*space.values)
    places = [each.value for load in loads for each in traversal.lookups(load.offset)]
    if not sizes.prove(cost_of(*places) >= _COSTLY_PLACES):
        return None
    used = {symbol for place in places for symbol in place.symbols}
    free = [axis for axis in space.axes[:-1] if axis not in used]
    return free[-1] if free and space.axes[-1] in used else None


def _transposes(space: Space) -> bool:
    """Whether a load jumps along the last axis, and steps to a neighbour along the one before."""
    if len(space.axes) < 2:
        return False
    *_, before, last = space.axes
    return any(
        contiguous_loads([load], last) == (0, 1) and contiguous_loads([load], before) == (1, 0)
        for load in traversal.loads(*space.values)
    )


def _task_lengths(
    axes: Sequence[Symbol], cost: Size, width: int, fixed: Mapping[Symbol, int]
) -> tuple[dict[Symbol, Size], Size]:
    """How much of each axis one task covers, and what that costs.

    `cost` is for one step of the last axis, which covers `width` elements. `fixed` has the lengths
    that are already chosen.
    """
    lengths: dict[Symbol, Size] = {}
    for axis in reversed(axes):
        extent, cost = extent_of(axis), sizes.maximum(cost, 1)
        # Once two inner axes have been cut, a task is large enough.
        is_full = sum(length != extent_of(inner) for inner, length in lengths.items()) == 2
        length = width * (1 if is_full else sizes.maximum(_TASK_SIZE // cost, 1))
        length = fixed.get(axis, length)
        lengths[axis] = extent if sizes.prove(extent <= length) else length
        cost, width = cost * sizes.ceil_divide(sizes.minimum(extent, length), width), 1
    return lengths, cost


def _select_around_choices(space: Space, chosen: Sequence[Symbol]) -> Apply | None:
    """A selection whose test is the same for the whole block, and whose choices are in its else."""

    def has_choices(value: Scalar) -> bool:
        return any(isinstance(node, Choice) for node in traversal.walk(value))

    for node in traversal.walk(*space.values, enter=lambda node: not isinstance(node, Guard)):
        match node:
            case Apply("select", (test, then, otherwise)) if test.symbols.isdisjoint(chosen):
                is_uniform = lane_of(test) is None and not reductions_in(test)
                if is_uniform and has_choices(otherwise) and not has_choices(then):
                    return node
    return None
