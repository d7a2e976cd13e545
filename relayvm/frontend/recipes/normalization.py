"""The statistics that normalisations divide by."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.ir.expr import Expr
from relayvm.ops import reduction
from relayvm.ops.elementwise import rsqrt


def moments(x: Expr, axes: Sequence[int], *, keepdims: bool = True) -> tuple[Expr, Expr]:
    """The mean and the variance."""
    centered = x - reduction.mean(x, axes, keepdims=True)
    return (
        reduction.mean(x, axes, keepdims=keepdims),
        reduction.mean(centered * centered, axes, keepdims=keepdims),
    )


def inverse_rms(x: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    """One over the root of the mean square, with its axes kept."""
    return rsqrt(reduction.mean(x * x, axes, keepdims=True) + epsilon)
