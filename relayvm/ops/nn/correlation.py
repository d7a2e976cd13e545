"""The comparison of two images at many displacements, as optical flow uses it."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.kernel.scalar import Scalar, apply
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over, unflatten
from relayvm.ops.core.operator import Floats, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array
from relayvm.ops.nn.windows import (
    PerAxis,
    layout_order,
    make_windows,
    positions,
    read_padded,
    relayout,
)


def _reference(data1: Array, data2: Array, **attrs: Any) -> Any:
    size, reach, step = attrs["kernel_size"], attrs["max_displacement"], attrs["stride2"]
    pads: Any = [(w.before, w.after) for w in make_windows([size] * 2, 1, 1, attrs["padding"])]
    first, second = (
        np.pad(x.transpose(layout_order(attrs["layout"], "NCHW")), [(0, 0), (0, 0), *pads]).astype(
            float
        )
        for x in (data1, data2)
    )
    rows, columns = (
        np.arange(reach, n - reach - size + 1, attrs["stride1"]) for n in first.shape[2:]
    )

    def patches(image: Array, down: int, across: int) -> Array:
        taps = np.ndindex(size, size)
        views = [image.take(rows + down + y, 2).take(columns + across + x, 3) for y, x in taps]
        return np.concatenate(views, 1)

    moves = range(-(reach // step) * step, reach + 1, step)
    own, others = patches(first, 0, 0), [patches(second, y, x) for y in moves for x in moves]
    scores = [own * other if attrs["is_multiply"] else abs(own - other) for other in others]
    result = np.stack([each.sum(1) / each.shape[1] for each in scores], 1)
    return result.transpose(layout_order("NCHW", attrs["layout"]))


_STEPS = {"max_displacement": 2, "stride1": 2, "stride2": 2, "layout": "NCHW"}


@op(
    "nn.correlation",
    reference=_reference,
    samples=[
        case(
            "f32[n, 3, h, 9]",
            "f32[n, 3, h, 9]",
            kernel_size=3,
            padding=3,
            is_multiply=True,
            **_STEPS,
        ),
        case(
            "f32[1, c, 6, 7]",
            "f32[1, c, 6, 7]",
            kernel_size=1,
            padding=0,
            is_multiply=False,
            **_STEPS,
        ),
    ],
)
def correlation(
    data1: Floats,
    data2: Floats,
    *,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
    padding: PerAxis,
    is_multiply: bool,
    layout: str,
) -> Tensor:
    """A channel for each displacement of `data2`: the mean product, or distance, over each patch.

    Patches are `stride1` apart, and displacements `stride2`.
    """
    require(min(kernel_size, stride2) > 0 <= max_displacement, "needs positive sizes and strides")
    first, second = relayout(data1, layout, "NCHW"), relayout(data2, layout, "NCHW")
    pairs = zip(first.shape, second.shape, strict=True)
    batch, channels, *lengths = (same_size(*pair, "sizes in the images") for pair in pairs)
    windows = make_windows([kernel_size + 2 * max_displacement] * 2, stride1, 1, padding)
    radius, patch = max_displacement // stride2, (channels, kernel_size, kernel_size)

    def element(i: Index) -> Scalar:
        moves = [(n - radius) * stride2 for n in unflatten(i[1], [2 * radius + 1] * 2)]

        def term(k: Index) -> Scalar:
            at = positions(windows, i[2:], tuple(tap + max_displacement for tap in k[1:]))
            moved = [position + move for position, move in zip(at, moves, strict=True)]
            own = read_padded(first, (i[0], k[0], *at), 2, 2, 0)
            other = read_padded(second, (i[0], k[0], *moved), 2, 2, 0)
            return own * other if is_multiply else apply("abs", own - other)

        return reduce_over("add", patch, term) / sizes.product(patch)

    counts = [window.count(length) for window, length in zip(windows, lengths, strict=True)]
    return relayout(compute((batch, (2 * radius + 1) ** 2, *counts), element), "NCHW", layout)
