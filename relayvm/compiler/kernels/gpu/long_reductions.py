"""A few long reductions would keep few blocks busy, so a kernel first reduces their parts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, at_row, volume
from relayvm.compiler.kernels.gpu.grid import Plan, either, wide
from relayvm.compiler.kernels.gpu.reductions import is_spread, plan_reductions, shareable
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Load, Reduce, Scalar, extent_of, guard, identity_of
from relayvm.sizes import Symbol


class _Split(NamedTuple):
    max_results: int
    min_length: int
    part: int


_ALONG_ROWS = _Split(64, 1 << 16, 1 << 13)
# Only 16 threads share a sum here, as in one row's product with a matrix that has its depth first.
_DOWN_COLUMNS = _Split(2048, 1024, 256)


def plan_any_reductions(space: Space) -> list[Plan]:
    found = shareable(space.values)
    lengths = [volume(node.axes) for node in found]
    others = [axis for axis in space.axes if all(axis not in node.symbols for node in found)]
    # A normalisation has as many results as terms.
    if not found or any(extent_of(axis) in lengths for axis in others):
        return plan_reductions(space)
    split = _DOWN_COLUMNS if is_spread(found[-1], space.axes) else _ALONG_ROWS
    is_long = reduce(sizes.maximum, lengths) >= split.min_length
    are_few = volume(space.axes) <= split.max_results
    return either(
        is_long & are_few, partial(_in_parts, space, split.part), partial(plan_reductions, space)
    )


def _in_parts(space: Space, length: int) -> list[Plan]:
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
        part = Symbol("part", extent=sizes.ceil_divide(volume(node.axes), length))
        order = [part, *axes] if is_spread(node, axes) else [*axes, part]
        parts = stored(_of_part(node, part, length), order)
        total: Scalar = Reduce(node.operation, (part,), parts, parts.dtype)
        found: dict[Scalar, Scalar] = {
            node: (stored(total, axes) if later else total).astype(node.dtype)
        }
        space = space.with_values(partial(traversal.replace, nodes=found))
        if not later:
            return plans + plan_reductions(space)


def _of_part(node: Reduce, part: Symbol, length: int) -> Reduce:
    k, dtype = Symbol("k", extent=length), wide(node.dtype)
    position = part * length + k
    term = traversal.substitute(node.body, at_row(node.axes, position, node.body)).astype(dtype)
    term = guard(position < volume(node.axes), term, identity_of(node.operation, dtype))
    return Reduce(node.operation, (k,), term, dtype)
