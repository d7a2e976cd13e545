"""Maps whose last axis suits vectors badly: it is only a few long, or is joined from parts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, direct_loads, stride_of, values_of
from relayvm.compiler.kernels.evaluate import contiguous_loads, cost_of
from relayvm.kernel import idioms, traversal
from relayvm.kernel.nest import NestBuilder, overlapping_start
from relayvm.kernel.scalar import Guard, Lane, Load, Lookup, SizeValue, extent_of
from relayvm.sizes import Compound, Size, Symbol

_MIN_ROWS, _MAX_PARTS = 8, 64
_MAX_COST = 600  # Of all the copies of a map's code.


class Part(NamedTuple):
    space: Space
    axis: Symbol  # It counts from `start` on the whole one.
    start: Size


def interleaves(space: Space) -> bool:
    """Whether rows are so short, as a pixel's colours are, that vectors should lie across them."""
    if len(space.axes) < 2 or (length := extent_of(space.axes[-1])) not in (2, 3, 4):
        return False
    *_, rows, columns = space.axes
    loads = traversal.loads(*space.values)
    is_one_vector = length == 4 and contiguous_loads(space.values, columns)[1] == 0
    if (is_one_vector and not parts_of(space, columns)) or sizes.prove(extent_of(rows) < _MIN_ROWS):
        return False
    return (
        direct_loads(*loads) == loads
        and all(stride_of(place.offset, rows) == length for place in space.places)
        and bool(sizes.prove(length * cost_of(*space.values) <= _MAX_COST))
    )


def interleaved_rows(
    nest: NestBuilder, space: Space, rows: Symbol, lane: Lane, start: Size, length: Size
) -> Iterator[Space]:
    """Yields each vector of the result, in a loop over at least a vector's number of rows.

    `space` has only its last axis left. The last step goes back over the one before it.
    """
    (columns,) = space.axes
    with nest.loop(sizes.ceil_divide(length, lane.width)) as step:
        top = overlapping_start(nest, step, lane.width, start, length)
        each = [space.substitute({rows: top + lane, columns: n}) for n in values_of(columns)]
        results = [list(map(nest.let, x)) for x in zip(*(x.values for x in each), strict=True)]
        firsts = space.substitute({rows: top, columns: 0}).places
        for n in values_of(columns):
            places = (Load(x.buffer, x.offset + n * lane.width + lane) for x in firsts)
            yield Space((), tuple(places), tuple(idioms.interleaved(x, n, lane) for x in results))


def parts_of(space: Space, axis: Symbol) -> list[Part]:
    """The stretches of an axis in each of which the same guards hold, if there are several.

    `space` no longer lists the axis.
    """
    cuts: list[Size] = [0, extent_of(axis)]
    for cut in _cuts(space, axis):
        places = (
            n for n in range(1, len(cuts)) if sizes.prove((cuts[n - 1] <= cut) & (cut <= cuts[n]))
        )
        if cut not in cuts and len(cuts) <= _MAX_PARTS and (place := next(places, 0)):
            cuts.insert(place, cut)
    parts = []
    for start, stop in itertools.pairwise(cuts if len(cuts) > 2 else ()):
        within = Symbol("i", extent=stop - start)
        parts.append(Part(space.substitute({axis: start + within}, space.axes), within, start))
    return parts if sizes.prove(sum(cost_of(*x.space.values) for x in parts) <= _MAX_COST) else []


def _cuts(space: Space, axis: Symbol) -> Iterator[Size]:
    """Each size for which some guard tests `axis < size`."""
    for node in traversal.walk(*space.values):
        if isinstance(node, Guard) and isinstance(node.condition, SizeValue):
            for atom in sizes.atoms(node.condition.size):
                match atom:
                    case Compound(operation="is_negative", args=(gap,)):
                        if all(map(_is_a_size, sizes.symbols(cut := axis - gap))):
                            yield cut


def _is_a_size(symbol: Symbol) -> bool:
    return symbol.extent is None and not isinstance(symbol, Lookup)
