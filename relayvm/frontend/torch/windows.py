"""The window arguments that PyTorch's convolutions and pools share."""

from __future__ import annotations

from collections.abc import Callable

from relayvm.frontend.recipes.windows import Steps
from relayvm.ir.expr import Expr
from relayvm.ops.nn.windows import PerAxis, per_axis
from relayvm.ops.shape import expand_dims, squeeze


def window_steps(count: int, stride: PerAxis, padding: PerAxis, dilation: PerAxis = 1) -> Steps:
    return Steps(
        strides=per_axis(stride, count, "stride"),
        dilation=per_axis(dilation, count, "dilation"),
        padding=per_axis(padding, count, "padding"),
    )


def batched(function: Callable[[Expr], Expr], x: Expr, count: int) -> Expr:
    """`function` of a batch of images with `count` axes, or of one image with no batch axis."""
    return squeeze(function(expand_dims(x, 0)), [0]) if x.rank == count + 1 else function(x)
