"""An attention in three kernels, so that its two products can run on tensor cores.

Their stages leave no shared memory for the scores, which therefore go through the GPU's memory.
"""

from __future__ import annotations

from collections.abc import Callable

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention
from relayvm.compiler.analysis.space import Space, volume
from relayvm.compiler.kernels.gpu.attention import plan_attention
from relayvm.compiler.kernels.gpu.grid import Plan, either
from relayvm.compiler.target import Gpu
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Load, Reduce, Scalar, extent_of, flat_index
from relayvm.kernel.shortcuts import roundable
from relayvm.sizes import Symbol

_MIN_SIDE = 32  # With fewer queries or keys, tiles would be nearly empty.
_MAX_SCORES = 1 << 27  # They and their weights then take a gigabyte.


def plan_rounded_attention(
    space: Space, found: Attention, gpu: Gpu, plan: Callable[[Space], list[Plan]]
) -> list[Plan]:
    """`plan` schedules each stage. Sizes that do not suit them get the one kernel in float32."""
    key, mix = found.scores.column, found.mix.product
    axes = (*found.batch, *found.rows, key)
    side = sizes.minimum(volume(found.rows), extent_of(key))
    suits = sizes.less(_MIN_SIDE - 1, side) * sizes.less(volume(axes), _MAX_SCORES + 1)

    def staged() -> list[Plan]:
        offset = flat_index(axes, list(map(extent_of, axes)))
        scores, weights = (
            Load(Buffer(name, (suits * volume(axes),), "float32", True), offset)
            for name in ("scores", "weights")
        )
        passes = traversal.replace(found.weights, {found.scores.total: scores})
        passes = traversal.transform(passes, _on_its_own_axis).astype("float32")
        plans = [
            each._replace(fills=each.fills or (place.buffer,))
            for place, value in ((scores, found.scores.total), (weights, passes))
            for each in plan(Space(axes, (place,), (value,)))
        ]
        total = Reduce("add", (key,), mix.term(roundable(weights), mix.right), "float32")
        return plans + plan(space.with_values(lambda x: traversal.replace(x, {mix.total: total})))

    return either(suits, staged, lambda: plan_attention(space, found, gpu))


def _on_its_own_axis(node: Scalar) -> Scalar:
    """The passes along a row share their index with the row, which is now an axis of a space."""
    if not isinstance(node, Reduce):
        return node
    fresh = {axis: Symbol("k", extent=extent_of(axis)) for axis in node.axes}
    body = traversal.substitute(node.body, fresh)
    return Reduce(node.operation, tuple(fresh.values()), body, node.dtype)
