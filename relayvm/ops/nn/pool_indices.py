"""Where max pooling finds its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.kernel.scalar import flat_index, is_nan
from relayvm.ops.core import (
    Array,
    NestBuilder,
    Tensor,
    as_scalar,
    case,
    op,
    require_rank,
    unflatten,
)
from relayvm.ops.nn.windows import PerAxis, is_inside, make_windows, positions, reference_views
from relayvm.sizes import Size


def _reference(
    data: Array, pool_size: Sequence[int], ceil_mode: bool, column_major: bool, **steps: Any
) -> Any:
    windows, spatial = make_windows(pool_size, **steps), range(2, data.ndim)
    order = [0, 1, *(reversed(spatial) if column_major else spatial)]
    numbers = np.arange(data.size).reshape(data.transpose(order).shape).transpose(order)
    values, places = (
        np.stack([view for _, view in reference_views(array, windows, fill, ceil_mode=ceil_mode)])
        for array, fill in ((data.astype(float), -np.inf), (numbers, -1))
    )
    # Padding ranks below every element, even one that is minus infinity.
    best = np.where(places < 0, -np.inf, np.maximum(values, np.finfo(float).min)).argmax(0)
    return np.take_along_axis(places, best[None], 0)[0]


@op(
    "nn.max_pool_indices",
    reference=_reference,
    samples=[
        case("f32[n, 2, m]", pool_size=(3,), strides=2, padding=1),
        case(
            "i8[2, 2, h, 5] in 0..3", pool_size=(2, 2), strides=2, ceil_mode=True, column_major=True
        ),
    ],
)
def max_pool_indices(
    data: Tensor,
    *,
    pool_size: Sequence[Size],
    strides: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    column_major: bool = False,
) -> Tensor:
    """The flat position in channel-first `data` of each window's first greatest element.

    With `column_major`, the first axis of an image varies fastest. An empty window gives -1.
    """
    require_rank(data, 2 + len(pool_size), "data")
    windows, lengths = make_windows(pool_size, strides, dilation, padding), data.shape[2:]
    counts = [w.count(n, ceil_mode=ceil_mode) for w, n in zip(windows, lengths, strict=True)]
    order = slice(None, None, -1 if column_major else 1)

    nest = NestBuilder()
    found = nest.output((*data.shape[:2], *counts), "int64")
    task = nest.tasks(sizes.product(data.shape[:2]), 4 * sizes.product([*counts, *pool_size]))
    image = unflatten(task, data.shape[:2])
    with nest.loops(counts) as place:
        best, chosen = nest.variable(0, data.dtype), nest.variable(-1)
        with nest.loops(pool_size) as offset:
            at = positions(windows, place, offset)
            with nest.if_(is_inside(at, lengths)):
                value = nest.let(data[image + at])
                with nest.if_((chosen < 0) | ~(is_nan(best) | (value <= best))):
                    position = task * sizes.product(lengths) + flat_index(at[order], lengths[order])
                    nest.assign(best, value)
                    nest.assign(chosen, as_scalar(position, "int64"))
        nest.store(found, image + place, chosen)
    return nest.result(found)
