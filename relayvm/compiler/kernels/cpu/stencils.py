"""Small windows, as in depthwise convolution and pooling. Neighbours share their loads."""

from __future__ import annotations

import itertools
from functools import partial, reduce

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, direct_loads, reductions_in, values_of, volume
from relayvm.compiler.kernels.evaluate import combine
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Load, Reduce, Scalar, extent_of, identity_of
from relayvm.sizes import Size, Symbol

NEIGHBOURS = 4
_LARGEST_WINDOW = 49


def is_stencil(space: Space, axis: Symbol) -> bool:
    """Whether the space has one small window, which slides along `axis`."""
    match reductions_in(*space.values):
        case [window] if (
            isinstance(size := volume(window.axes), int) and 0 < size <= _LARGEST_WINDOW
        ):
            is_short = sizes.prove(extent_of(axis) < NEIGHBOURS)
            return axis in window.symbols and not is_short
    return False


def written_out(value: Scalar) -> Scalar:
    """`value`, with each term of its reductions spelled out."""

    def spell(node: Scalar) -> Scalar:
        if not isinstance(node, Reduce):
            return node
        indices = itertools.product(*map(values_of, node.axes))
        terms = [
            traversal.substitute(node.body, dict(zip(node.axes, k, strict=True))) for k in indices
        ]
        return reduce(
            partial(combine, node.operation), terms, identity_of(node.operation, node.dtype)
        )

    return traversal.transform(value, spell)


def side_by_side(space: Space, axis: Symbol, start: Size) -> Space:
    """The space for several neighbours along `axis` at once."""
    copies = [space.substitute({axis: start + step}) for step in range(NEIGHBOURS)]
    places = tuple(place for copy in copies for place in copy.places)
    values = tuple(value for copy in copies for value in copy.values)
    # The next neighbours are the first to touch their places, and their windows' last corners.
    last = {load.buffer: load for load in traversal.loads(*space.values) if axis in load.symbols}
    edge = direct_loads(*space.places, *last.values())
    ahead = tuple(
        Load(load.buffer, sizes.substitute(load.offset, {axis: start + NEIGHBOURS + step}))
        for load in edge
        for step in range(NEIGHBOURS)
    )
    return Space(space.axes, places, values, ahead=ahead)
