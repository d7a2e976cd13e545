"""The schedule for maps, reductions and row normalisations, which can run any definition.

The axes that reductions depend on are the outer loops, so that no reduction runs twice. Vectors lie
along the last axis, or else along the reductions' own axes, whichever reads memory in order.
"""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.compiler.schedule.evaluate import (
    Evaluator,
    contiguous_loads,
    cost_of,
    unrolling,
    vector_steps,
    vector_width,
)
from relayvm.compiler.schedule.rows import reduce_rows
from relayvm.compiler.schedule.space import Space, reductions_in, volume
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Lane, extent_of
from relayvm.kernel.tensor import unflatten
from relayvm.sizes import Size, Symbol
from relayvm.target import Processor

# A task is about this many instructions: enough to hide the divisions that find its place.
_TASK_SIZE = 8192


def schedule_loops(nest: NestBuilder, space: Space, processor: Processor) -> None:
    space = space.without_divisions()
    reductions = reductions_in(*space.values)
    outer = [a for a in space.axes if not reductions or any(a in r.symbols for r in reductions)]
    is_last_outer = bool(outer) and outer[-1] is space.axes[-1]
    space, (outer, inner) = space.merged([outer, [a for a in space.axes if a not in outer]])

    if is_last_outer:
        vector_axis = outer[-1] if _reads_best_along(space, outer[-1]) else None
    else:
        vector_axis = inner[-1] if inner else None
    width = 1 if vector_axis is None else vector_width(space.values, vector_axis, processor)
    cost = cost_of(*space.values) if not inner else volume(inner) * _cost_of_pass(space)
    ranges = _share_out(nest, outer, sizes.maximum(cost, 1), width if is_last_outer else 1)
    loops = _Loops(Evaluator(nest, processor), ranges, vector_axis if width > 1 else None, width)
    loops.row_axis = inner[0] if len(inner) == 1 and not is_last_outer else None
    loops.emit(space)


def _cost_of_pass(space: Space) -> Size:
    bodies = [*space.values, *(r.body for r in reductions_in(*space.values))]
    return 4 * len(bodies) + 8


def _reads_best_along(space: Space, axis: Symbol) -> bool:
    for reduction in reductions_in(*space.values):
        is_long = not sizes.prove(volume(reduction.axes) < 8)
        scattered = min(contiguous_loads([reduction.body], own)[1] for own in reduction.axes)
        if is_long and scattered < contiguous_loads([reduction.body], axis)[1]:
            return False
    return True


def _share_out(
    nest: NestBuilder, axes: Sequence[Symbol], cost: Size, width: int
) -> dict[Symbol, tuple[Size, Size]]:
    """Cut the axes into tasks. Returns the start and length of each axis in the running task.

    `cost` is for one step of the last axis, which covers `width` elements.
    """
    lengths: dict[Symbol, Size] = {}
    for axis in reversed(axes):
        extent = extent_of(axis)
        steps = sizes.maximum(_TASK_SIZE // sizes.maximum(cost, 1), 1)
        is_full = len([a for a in lengths if lengths[a] != extent_of(a)]) == 2 or steps == 1
        length = width * (1 if is_full else steps)
        lengths[axis] = extent if sizes.prove(extent <= length) else length
        cost, width = cost * sizes.ceil_divide(sizes.minimum(extent, length), width), 1

    extents = [extent_of(axis) for axis in axes]
    counts = [
        1 if lengths[a] == n else sizes.ceil_divide(n, lengths[a])
        for a, n in zip(axes, extents, strict=True)
    ]
    blocks = unflatten(nest.tasks(sizes.product(counts), sizes.ceil_divide(cost, 2)), counts)
    ranges: dict[Symbol, tuple[Size, Size]] = {}
    for axis, extent, count, block in zip(axes, extents, counts, blocks, strict=True):
        start, length = nest.define(block, count) * lengths[axis], lengths[axis]
        if length != extent and sizes.divide_exactly(extent, length) is None:
            length = nest.define(sizes.minimum(length, extent - start))
        ranges[axis] = start, length
    return ranges


class _Loops:
    def __init__(
        self,
        evaluator: Evaluator,
        ranges: dict[Symbol, tuple[Size, Size]],
        vector_axis: Symbol | None,
        width: int,
    ) -> None:
        self._evaluator, self._ranges = evaluator, ranges
        self._vector_axis, self._width = vector_axis, width
        self.row_axis: Symbol | None = None

    def emit(self, space: Space) -> None:
        evaluator, nest = self._evaluator, self._evaluator.nest
        if not space.axes:
            evaluator.store(space)
            return
        axis, *inner = space.axes
        values = (
            reduce_rows(evaluator, space.values, axis) if axis is self.row_axis else space.values
        )
        space = Space(tuple(inner), space.places, evaluator.hoist(values, space.axes))
        start, length = self._ranges.get(axis, (0, extent_of(axis)))
        if axis is self._vector_axis:
            with evaluator.in_vector():
                for position in vector_steps(nest, Lane(self._width), start, length):
                    self.emit(space.substitute({axis: position}, inner))
            return
        is_small = length == 1 or (not inner and sizes.prove(cost_of(*space.values) < 16))
        with nest.loop(
            start + length, start=start, index=axis, unroll=unrolling(length) if is_small else 1
        ):
            self.emit(space)
