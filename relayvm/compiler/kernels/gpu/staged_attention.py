"""An attention in three kernels, whose scores go through the GPU's memory.

That lets large products run on tensor cores, whose stages leave no shared memory for the scores.
It also shares the keys of a few queries among many blocks, where one kernel has one for each head.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from relayvm import sizes
from relayvm.compiler.analysis.patterns import Attention
from relayvm.compiler.analysis.space import Space, volume
from relayvm.compiler.kernels.gpu.attention import plan_attention
from relayvm.compiler.kernels.gpu.grid import Plan, either, wide
from relayvm.compiler.kernels.gpu.long_reductions import plan_any_reductions
from relayvm.compiler.target import Gpu
from relayvm.kernel import traversal
from relayvm.kernel.scalar import Buffer, Load, Reduce, Scalar, extent_of, flat_index
from relayvm.kernel.shortcuts import roundable
from relayvm.sizes import Symbol

_MIN_SIDE = 32  # With fewer queries or keys, tiles would be nearly empty.
_MAX_FEW_QUERIES = 8
_MIN_SHARED_KEYS = 129  # One kernel scores fewer in a single step.
_MAX_SCORES = 1 << 27  # They and their weights then take a gigabyte.


def plan_any_attention(
    space: Space, found: Attention, gpu: Gpu, plan_sums: Callable[[Space], list[Plan]]
) -> list[Plan]:
    queries, keys = volume(found.rows), extent_of(found.scores.column)
    fits = volume(found.batch) * queries * keys <= _MAX_SCORES
    products = found.scores, found.mix.product
    may_round = gpu.is_recent and all(
        x.is_roundable and x.total.dtype == "float32" for x in products
    )
    is_large = (sizes.minimum(queries, keys) >= _MIN_SIDE) & fits if may_round else 0
    return either(
        (queries <= _MAX_FEW_QUERIES) & (keys >= _MIN_SHARED_KEYS) & fits,
        partial(_in_stages, space, found, plan_any_reductions, lambda weights: weights),
        lambda: either(
            is_large,
            partial(_in_stages, space, found, plan_sums, roundable),
            partial(plan_attention, space, found, gpu),
        ),
    )


def _in_stages(
    space: Space,
    found: Attention,
    plan: Callable[[Space], list[Plan]],
    mark: Callable[[Scalar], Scalar],
) -> list[Plan]:
    """`plan` schedules each stage, and `mark` says how the weights may be multiplied."""
    key, mix, dtype = found.scores.column, found.mix.product, found.scores.total.dtype
    axes = (*found.batch, *found.rows, key)
    offset = flat_index(axes, list(map(extent_of, axes)))
    scores, weights = (
        Load(Buffer(name, (volume(axes),), wide(dtype), True), offset)
        for name in ("scores", "weights")
    )
    passes = traversal.replace(found.weights, {found.scores.total: scores.astype(dtype)})
    passes = traversal.transform(passes, _on_its_own_axis)
    plans = [
        each._replace(fills=each.fills or (place.buffer,))
        for place, value in ((scores, found.scores.total), (weights, passes))
        for each in plan(Space(axes, (place,), (value.astype(place.dtype),)))
    ]
    total = Reduce("add", (key,), mix.term(mark(weights.astype(dtype)), mix.right), dtype)
    return plans + plan(space.with_values(lambda x: traversal.replace(x, {mix.total: total})))


def _on_its_own_axis(node: Scalar) -> Scalar:
    """The passes along a row share their index with the row, which is now an axis of a space."""
    if not isinstance(node, Reduce):
        return node
    fresh = {axis: Symbol("k", extent=extent_of(axis)) for axis in node.axes}
    body = traversal.substitute(node.body, fresh)
    return Reduce(node.operation, tuple(fresh.values()), body, node.dtype)
