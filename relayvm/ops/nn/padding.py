"""Padding around the elements of a tensor, or between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, const
from relayvm.kernel.scalar import Scalar, guard
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import composite, op
from relayvm.ops.core.requirements import require, require_choice, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, replaced, require_rank
from relayvm.ops.helpers import checked_shape
from relayvm.ops.nn.windows import is_inside, per_axis
from relayvm.ops.slices import sliced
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


def _fold_once(position: Size, length: Size, mode: str) -> tuple[Size, Size]:
    """`fold_inside` for a position less than `length` before the start, and for one past the end.

    Both are linear, so a vector of them is one load.
    """
    if mode == "edge":
        return 0, length - 1
    if mode == "wrap":
        return position + length, position - length
    gap = int(mode == "symmetric")
    return -position - gap, 2 * length - 2 + gap - position


def _pad_reference(
    data: Array, pad_value: Array, pad_width: Sequence[Sequence[int]], pad_mode: Any
) -> Array:
    if not pad_width:
        return data
    widths = np.maximum(pad_width, 0)
    kept = tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pad_width)
    if pad_mode == "constant":
        return np.asarray(np.pad(data, widths, constant_values=pad_value.astype(data.dtype))[kept])
    return np.asarray(np.pad(data[kept], widths, pad_mode))


@op(
    "nn.pad",
    reference=_pad_reference,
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
    require_choice(pad_mode, PAD_MODES, "pad_mode")
    require_rank(pad_value, 0, "a pad value")
    same_size(len(pad_width), data.rank, "numbers of widths and axes")
    shape = [before + n + after for n, (before, after) in zip(data.shape, pad_width, strict=True)]
    widened = [axis for axis, width in enumerate(pad_width) if tuple(width) != (0, 0)]
    starts = [before for before, _ in pad_width]
    for axis in widened if pad_mode != "constant" else ():
        front, back = (sizes.maximum(-width, 0) for width in pad_width[axis])
        data = sliced(data, axis, front, data.shape[axis] - front - back)
        starts[axis] += front
        has_source = (data.shape[axis] > 0) | sizes.equal(shape[axis], 0)
        require(has_source, f"cannot extend the empty axis {axis}")

    def element(i: Index) -> Scalar:
        at = [position - start for position, start in zip(i, starts, strict=True)]
        if pad_mode == "constant":
            return guard(
                is_inside(tuple(at), data.shape), data[at], pad_value[()].astype(data.dtype)
            )
        if not widened:
            return data[at]
        folded = list(at)
        for axis in widened:
            folded[axis] = fold_inside(at[axis], data.shape[axis], pad_mode)
        # Only the last padded axis can run along vectors, so the others fold with no branch.
        axis = widened[-1]
        last, length = at[axis], data.shape[axis]
        before, after, inside = (
            data[replaced(folded, axis, x)] for x in (*_fold_once(last, length, pad_mode), last)
        )
        is_narrow = sizes.product(width < length for width in pad_width[axis])
        outside = guard(is_narrow, guard(last < 0, before, after), data[folded])
        return guard(is_inside((last,), (length,)), inside, outside)

    return compute(shape, element)


@composite(
    "nn.mirror_pad",
    reference=lambda data, pad_width, mode: np.pad(data, pad_width, mode.lower()),
    samples=[
        case("f32[n, 3]", pad_width=((1, 0), (2, 3))),
        case("i8[n, 4]", pad_width=((0, 0), (3, 1)), mode="REFLECT"),
    ],
)
def mirror_pad(data: Expr, *, pad_width: Sequence[Sequence[Size]], mode: str = "SYMMETRIC") -> Expr:
    """`data` extended by its mirror image. Only mode "SYMMETRIC" repeats the edge."""
    require_choice(mode, ("SYMMETRIC", "REFLECT"), "mode")
    return pad(data, const(0, data.dtype), pad_width, mode.lower())


@composite(
    "dyn.nn.pad",
    reference=lambda data, pad_width, pad_value, pad_mode: pad.reference(
        data, pad_value, pad_width.tolist(), pad_mode
    ),
    samples=[
        case("f32[n, 3]", "i64[2, 2] in 0..4", "f32[]"),
        case("i8[5]", "i32[1, 2] in 0..4", np.int8(0), pad_mode="reflect"),
    ],
)
def dynamic_pad(
    block: BlockBuilder,
    /,
    data: Expr,
    pad_width: Expr,
    pad_value: Expr,
    *,
    pad_mode: str = "constant",
) -> Expr:
    """`nn.pad`, with the widths as a tensor of shape (rank, 2)."""
    widths = block.read_sizes(checked_shape(pad_width, (data.rank, 2), "pad_width"), "pad")
    return pad(data, pad_value, list(zip(widths[::2], widths[1::2], strict=True)), pad_mode)


def _dilate_reference(data: Array, strides: Any, dilation_value: float) -> Array:
    steps = np.broadcast_to(strides, data.ndim)
    shape = np.maximum((np.array(data.shape) - 1) * steps + 1, 0)
    result = np.full(shape, dilation_value, data.dtype)
    result[tuple(slice(None, None, step) for step in steps)] = data
    return result


@op(
    "nn.dilate",
    reference=_dilate_reference,
    samples=[case("f32[n, m]", strides=(2, 3)), case("i8[2, n]", strides=(1, 2), dilation_value=7)],
)
def dilate(data: Tensor, *, strides: Sequence[Size], dilation_value: float = 0.0) -> Tensor:
    """The elements of `data` moved `strides` apart, with `dilation_value` between them."""
    steps = per_axis(strides, data.rank, "strides")
    for step in steps:
        require(step > 0, "needs positive strides, but got {}", step)

    def element(i: Index) -> Scalar:
        pairs = list(zip(i, steps, strict=True))
        is_kept = sizes.product(sizes.equal(at % step, 0) for at, step in pairs)
        return guard(is_kept, data[[at // step for at, step in pairs]], dilation_value)

    shape = [
        sizes.maximum((n - 1) * step + 1, 0) for n, step in zip(data.shape, steps, strict=True)
    ]
    return compute(shape, element)


def padded(data: Expr, widths: Sequence[tuple[Size, Size]], value: float = 0) -> Expr:
    """`data` with `value` added around each axis. A negative width crops."""
    if all(width == (0, 0) for width in widths):
        return data
    return pad(data, const(value, data.dtype), widths)
