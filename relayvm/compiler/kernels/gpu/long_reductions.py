"""A few long reductions would keep few blocks busy, so a kernel first reduces their parts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.gpu.grid import Plan, either, wide
from relayvm.compiler.kernels.gpu.reductions import plan_reductions, shareable
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Load, Reduce, Scalar, extent_of, guard, identity_of
from relayvm.sizes import Symbol

_MAX_RESULTS = 64
_MIN_LENGTH = 1 << 16
_PART = 1 << 13


def plan_any_reductions(space: Space) -> list[Plan]:
    lengths = [volume(node.axes) for node in shareable(space.values)]
    # A normalisation has as many results as terms.
    if not lengths or any(extent_of(axis) in lengths for axis in space.axes):
        return plan_reductions(space)
    is_long = reduce(sizes.maximum, lengths) >= _MIN_LENGTH
    are_few = volume(space.axes) <= _MAX_RESULTS
    return either(is_long & are_few, partial(_in_parts, space), partial(plan_reductions, space))


def _in_parts(space: Space) -> list[Plan]:
    plans: list[Plan] = []

    def stored(value: Scalar, axes: Sequence[Symbol]) -> Load:
        """Adds a kernel that computes the value."""
        buffer = Buffer("partial", (1, *map(extent_of, axes)), value.dtype, True)
        place = Load(buffer, buffer.offset((0, *axes)))
        for plan in plan_reductions(Space(tuple(axes), (place,), (value,))):
            plans.append(plan._replace(fills=(buffer,)))
        return place

    while True:
        node, *later = shareable(space.values)
        axes = [axis for axis in space.axes if axis in node.symbols]
        part = Symbol("part", extent=sizes.ceil_divide(volume(node.axes), _PART))
        parts = stored(_of_part(node, part), [*axes, part])
        total: Scalar = Reduce(node.operation, (part,), parts, parts.dtype)
        found: dict[Scalar, Scalar] = {
            node: (stored(total, axes) if later else total).astype(node.dtype)
        }
        space = space.with_values(partial(traversal.replace, nodes=found))
        if not later:
            return plans + plan_reductions(space)


def _of_part(node: Reduce, part: Symbol) -> Reduce:
    k, dtype = Symbol("k", extent=_PART), wide(node.dtype)
    position = part * _PART + k
    term = traversal.substitute(node.body, at_row(node.axes, position, node.body)).astype(dtype)
    term = guard(position < volume(node.axes), term, identity_of(node.operation, dtype))
    return Reduce(node.operation, (k,), term, dtype)
