"""The nest behind `cumsum` and every operator like it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from relayvm import sizes
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar
from relayvm.kernel.tensor import Tensor, compute, unflatten
from relayvm.ops.core.shapes import normalize_axis


class Scan(NamedTuple):
    data: Tensor
    axis: int
    combine: Callable[[Scalar, Scalar], Scalar]
    start: float
    exclusive: bool


def scan(
    data: Tensor,
    axis: int | None,
    combine: Callable[[Scalar, Scalar], Scalar],
    start: float,
    *,
    exclusive: bool = False,
    dtype: str | None = None,
) -> Tensor:
    """The running total along an axis, or along all of the elements in order if there is none.

    The total begins as `start`, and `combine(total, element)` gives the next. With `exclusive`,
    each result is the total before its own element. `combine` must be associative. Results
    are stored as `dtype`, which may be narrower than the data and the total.
    """
    if axis is None:
        whole = data
        data, axis = compute([whole.size], lambda i: whole[unflatten(i[0], whole.shape)]), 0
    axis = normalize_axis(axis, data.rank)
    before, after = data.shape[:axis], data.shape[axis + 1 :]

    # A task carries one total for each position on the later axes, so it reads memory in order.
    nest = NestBuilder()
    result, totals = nest.output(data.shape, dtype or data.dtype), nest.scratch(after, data.dtype)
    task = nest.tasks(sizes.product(before), cost=4 * sizes.product(data.shape[axis:]))
    with nest.loops(after) as inner:
        nest.store(totals, inner, start)
    total = None if after else nest.variable(start, data.dtype)  # A lone one stays in a register.
    with nest.loop(data.shape[axis]) as step:
        for inner in nest.vectors(after):
            index = (*unflatten(task, before), step, *inner)
            old = nest.let(totals[inner] if total is None else total)
            new = nest.let(combine(old, data[index]))
            if total is None:
                nest.store(totals, inner, new)
            else:
                nest.assign(total, new)
            nest.store(result, index, (old if exclusive else new).astype(result.dtype))
    return nest.result(result, pattern=Scan(data, axis, combine, start, exclusive))
