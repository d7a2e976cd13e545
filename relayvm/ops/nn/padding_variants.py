"""Mirrored padding, padding between elements, and padding by widths that come at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, const
from relayvm.ops.core import (
    Array,
    Index,
    Scalar,
    Tensor,
    case,
    composite,
    compute,
    guard,
    op,
    require,
)
from relayvm.ops.nn.composing import checked_shape, expect_choice
from relayvm.ops.nn.padding import pad
from relayvm.ops.nn.windows import per_axis
from relayvm.sizes import Size


@composite(
    "nn.mirror_pad",
    reference=lambda data, pad_width, mode: np.pad(data, pad_width, mode.lower()),
    samples=[
        case("f32[n, 3]", pad_width=((1, 0), (2, 3))),
        case("i8[n, 4]", pad_width=((0, 0), (3, 1)), mode="REFLECT"),
    ],
)
def mirror_pad(
    block: BlockBuilder,
    /,
    data: Expr,
    *,
    pad_width: Sequence[Sequence[Size]],
    mode: str = "SYMMETRIC",
) -> Expr:
    """`data` extended by its mirror image. Only mode "SYMMETRIC" repeats the edge."""
    expect_choice(mode, ("SYMMETRIC", "REFLECT"), "mode")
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
    result = np.full(
        np.maximum((np.array(data.shape) - 1) * steps + 1, 0), dilation_value, data.dtype
    )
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
