"""The vectors that lie wholly inside an image, which need none of its padding's masks."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from relayvm import sizes
from relayvm.compiler.analysis.space import Space, reductions_in, stride_of
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Guard, Lane, Literal, Scalar, SizeValue, extent_of, guard
from relayvm.sizes import Compound, Size, Symbol

# A test that is the same for all lanes is cheap, so only many of them pay for a second copy.
_MAX_CHEAP_GUARDS = 24


def interior(space: Space, lane: Lane) -> tuple[Size, Space] | None:
    """Whether every lane passes the tests of its position, and the space without those."""
    taps = {axis for total in reductions_in(*space.values) for axis in total.axes}
    return _without_tests(space, lambda test: _for_all(test, lane, taps))


def inner_window(space: Space) -> tuple[Size, Space] | None:
    """The same for a large stencil, of the tests that do not change along the space's axes."""
    if sum(isinstance(node, Guard) for node in traversal.walk(*space.values)) <= _MAX_CHEAP_GUARDS:
        return None
    varying = {*space.axes, *(x for total in reductions_in(*space.values) for x in total.axes)}
    return _without_tests(space, lambda x: x if sizes.symbols(x).isdisjoint(varying) else None)


def _without_tests(
    space: Space, for_all: Callable[[Size], Size | None]
) -> tuple[Size, Space] | None:
    needed: dict[Size, None] = {}

    def untested(node: Scalar) -> Scalar:
        if not (isinstance(node, Guard) and isinstance(node.condition, SizeValue)):
            return node
        tests = {test: for_all(test) for test in _conjuncts(node.condition.size)}
        dropped = [always for always in tests.values() if always is not None]
        if not dropped or (len(dropped) == 1 and not isinstance(node.otherwise, Literal)):
            return node  # As between the parts of a concatenation, neither side is the usual one.
        needed.update(dict.fromkeys(dropped))
        rest = (test for test, always in tests.items() if always is None)
        return guard(reduce(operator.and_, rest, 1), node.then, node.otherwise)

    values = tuple(traversal.transform(value, untested) for value in space.values)
    return (reduce(operator.and_, needed), replace(space, values=values)) if needed else None


def _conjuncts(condition: Size) -> list[Size]:
    if isinstance(condition, Compound) and condition.operation == "minimum":
        return [test for arg in condition.args for test in _conjuncts(arg)]
    return [condition]


def _for_all(test: Size, lane: Lane, taps: set[Symbol]) -> Size | None:
    """Whether a comparison that is linear in the lane holds for all lanes and taps."""
    for comparison, sign in ((test, -1), (1 - test, 1)):
        if isinstance(comparison, Compound) and comparison.operation == "is_negative":
            (gap,), symbols = comparison.args, sizes.symbols(comparison)
            if lane not in symbols or traversal.lookups(gap):
                return None
            worst: dict[Symbol, Size] = {}
            for axis in (lane, *(taps & symbols)):
                if not isinstance(stride := stride_of(gap, axis), int):
                    return None
                worst[axis] = 0 if stride * sign > 0 else extent_of(axis) - 1
            return sizes.substitute(test, worst)
    return None
