"""Sliding windows, as in depthwise convolution and pooling. Neighbours share their loads."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce

from relayvm import sizes
from relayvm.compiler.analysis.patterns import LARGEST_WINDOW
from relayvm.compiler.analysis.space import Space, direct_loads, reductions_in, values_of, volume
from relayvm.compiler.kernels.evaluate import combine, contiguous_loads
from relayvm.kernel import traversal
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import (
    Apply,
    Load,
    Reduce,
    Scalar,
    apply,
    extent_of,
    identity_of,
    lane_of,
)
from relayvm.sizes import Size, Symbol

NEIGHBOURS = 4
_LONGEST_ROW = 31
_MAX_CHAIN = 25  # A longer sum goes in two halves, so that its terms wait less for each other.


def is_stencil(space: Space, axis: Symbol) -> bool:
    """Whether the space has one window, small or with rows worth sharing, along `axis`."""
    match reductions_in(*space.values):
        case [window] if isinstance(size := volume(window.axes), int) and size > 0:
            is_short = sizes.prove(extent_of(axis) < NEIGHBOURS)
            is_small = size <= LARGEST_WINDOW or _has_long_rows(window, space.axes[-1], axis)
            return axis in window.symbols and is_small and not is_short
    return False


def _has_long_rows(window: Reduce, lanes: Symbol, axis: Symbol) -> bool:
    """Whether it is a large filter whose last taps slide along `axis`, with channels in lanes."""
    tap = window.axes[-1]
    if len(window.axes) != 2 or not all(len(values_of(x)) <= _LONGEST_ROW for x in window.axes):
        return False
    return contiguous_loads([window.body], lanes) == (2, 0) and any(
        {axis, tap} <= load.symbols for load in traversal.loads(window.body)
    )


def shares_vectors_among_groups(space: Space) -> bool:
    """Whether a stencil's last axis has groups so short that one vector should hold several."""
    if len(space.axes) < 2 or extent_of(last := space.axes[-1]) % 16 != 0:
        return False
    divisions = set(space.divided_axes())
    return divisions in ({(last, 2)}, {(last, 4)}) and is_stencil(space, space.axes[-2])


def written_out(value: Scalar) -> Scalar:
    """`value`, with each term of its reductions spelled out, or of one row of a large one."""

    def spell(node: Scalar) -> Scalar:
        if not isinstance(node, Reduce):
            return node
        if sizes.prove(volume(node.axes) > LARGEST_WINDOW):
            row = Reduce(node.operation, node.axes[1:], node.body, node.dtype)
            return Reduce(node.operation, node.axes[:1], spell(row), node.dtype)
        indices = itertools.product(*map(values_of, node.axes))
        terms = [
            traversal.substitute(node.body, dict(zip(node.axes, k, strict=True))) for k in indices
        ]
        join, start = partial(combine, node.operation), identity_of(node.operation, node.dtype)
        has_weights = isinstance(node.body, Apply) and node.body.operation == "multiply"
        if not has_weights:  # Then neighbours share the totals of their windows' rows.
            width = len(values_of(node.axes[-1]))
            rows = (reduce(join, terms[n : n + width]) for n in range(0, len(terms), width))
            return reduce(join, rows)
        if len(terms) <= _MAX_CHAIN:
            return reduce(join, terms, start)
        half = len(terms) // 2
        return apply(
            node.operation, *(reduce(join, x, start) for x in (terms[:half], terms[half:]))
        )

    return traversal.transform(value, spell)


def row_by_row(nest: NestBuilder, space: Space) -> Space:
    """The space with its large windows summed, all in one loop so that they share their loads."""
    if not (windows := reductions_in(*space.values)):
        return space
    totals = [nest.variable(identity_of(x.operation, x.dtype), lane=lane_of(x)) for x in windows]
    with nest.loops_over(windows[0].axes):
        rows = [nest.let(window.body) for window in windows]
        for window, total, row in zip(windows, totals, rows, strict=True):
            nest.assign(total, combine(window.operation, total, row))
    done = dict[Scalar, Scalar](zip(windows, totals, strict=True))
    return space.with_values(partial(traversal.replace, nodes=done))


def leading_edge(space: Space, axis: Symbol) -> list[Load]:
    """What a position is the first to touch: its places, and the last taps that its step passes."""
    (window,) = reductions_in(*space.values)
    corner: dict[Symbol, Size] = {tap: extent_of(tap) - 1 for tap in window.axes}
    last = {load.buffer: load for load in traversal.loads(*space.values) if axis in load.symbols}
    edge = []
    for load in direct_loads(*space.places, *last.values()):
        following = sizes.substitute(load.offset, {axis: axis + 1})
        passed = [
            {tap: corner[tap] - back}
            for tap, stride in itertools.product(window.axes, (2, 3))
            if tap in load.symbols
            and sizes.substitute(load.offset, {tap: tap + stride}) == following
            for back in range(1, stride)
        ]
        offsets = (sizes.substitute(load.offset, corner | taps) for taps in (*passed, {}))
        edge += [Load(load.buffer, offset) for offset in offsets]
    return edge


def side_by_side(space: Space, axis: Symbol, start: Size, edge: Sequence[Load]) -> Space:
    """The space for several neighbours along `axis` at once, which prefetches for the next ones."""
    copies = [space.substitute({axis: start + step}) for step in range(NEIGHBOURS)]
    places = tuple(place for copy in copies for place in copy.places)
    values = tuple(value for copy in copies for value in copy.values)
    ahead = tuple(
        Load(load.buffer, sizes.substitute(load.offset, {axis: start + NEIGHBOURS + step}))
        for load in edge
        for step in range(NEIGHBOURS)
    )
    return Space(space.axes, places, values, ahead=ahead)
