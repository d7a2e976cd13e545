"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ops.core import (
    Array,
    Index,
    Scalar,
    Tensor,
    case,
    compute,
    guard,
    op,
    require,
    require_rank,
    same_size,
)
from relayvm.ops.nn.windows import is_inside
from relayvm.ops.shape import sliced
from relayvm.sizes import Size

PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def fold_inside(position: Size, length: Size, mode: str) -> Size:
    """The element of an axis that a position beyond its ends repeats."""
    if mode == "edge":
        return sizes.clamp(position, 0, length - 1)
    if mode == "wrap":
        return position % length
    period = 2 * length if mode == "symmetric" else sizes.maximum(2 * length - 2, 1)
    phase = position % period
    return sizes.minimum(phase, period - phase - (mode == "symmetric"))


def _reference(
    data: Array, pad_value: Array, pad_width: Sequence[Sequence[int]], pad_mode: Any
) -> Array:
    fill = {"constant_values": pad_value.astype(data.dtype)} if pad_mode == "constant" else {}
    if not pad_width:
        return data
    widths, kept = (
        np.maximum(pad_width, 0),
        tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pad_width),
    )
    if pad_mode == "constant":
        return np.asarray(np.pad(data, widths, pad_mode, **fill)[kept])
    return np.asarray(np.pad(data[kept], widths, pad_mode))


@op(
    "nn.pad",
    reference=_reference,
    samples=[
        case("f32[n, m]", "f32[]", pad_width=((1, 0), (2, 9))),
        case("i8[n, 5]", np.int32(7), pad_width=((0, 0), (-2, 1))),
        case("f32[n]", np.float32(0), pad_width=((-1, 3),), pad_mode="wrap"),
        *(
            case("f32[2, n]", np.float32(0), pad_width=((0, 1), (3, 7)), pad_mode=mode)
            for mode in PAD_MODES[1:]
        ),
    ],
)
def pad(
    data: Tensor,
    pad_value: Tensor,
    *,
    pad_width: Sequence[Sequence[Size]],
    pad_mode: str = "constant",
) -> Tensor:
    """`data` with elements added before and after each axis. A negative width removes some.

    What is removed is not repeated in the padding.
    """
    if pad_mode not in PAD_MODES:
        raise TypeCheckError(f'takes a pad_mode among {", ".join(PAD_MODES)}, but got "{pad_mode}"')
    require_rank(pad_value, 0, "a pad value")
    same_size(len(pad_width), data.rank, "numbers of widths and axes")
    shape = [
        before + length + after
        for length, (before, after) in zip(data.shape, pad_width, strict=True)
    ]
    padded = [axis for axis, width in enumerate(pad_width) if tuple(width) != (0, 0)]
    starts = [before for before, _ in pad_width]
    for axis in padded if pad_mode != "constant" else ():
        front, back = (sizes.maximum(-width, 0) for width in pad_width[axis])
        data = sliced(data, axis, front, data.shape[axis] - front - back)
        starts[axis] += front
        require(
            (data.shape[axis] > 0) | sizes.equal(shape[axis], 0),
            f"cannot extend the empty axis {axis}",
        )

    def element(i: Index) -> Scalar:
        at = [position - start for position, start in zip(i, starts, strict=True)]
        if pad_mode == "constant":
            return guard(
                is_inside(tuple(at), data.shape), data[at], pad_value[()].astype(data.dtype)
            )
        folded = [
            fold_inside(p, data.shape[a], pad_mode) if a in padded else p for a, p in enumerate(at)
        ]
        return guard(is_inside(tuple(at), data.shape), data[at], data[folded])

    return compute(shape, element)
