"""Operators that divide by a norm of the neighbouring elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel.scalar import apply
from relayvm.ops.core import (
    Array,
    Floats,
    Index,
    Scalar,
    Tensor,
    case,
    composite,
    compute,
    guard,
    normalize_axis,
    op,
    reduce_over,
    replaced,
    require,
)
from relayvm.ops.elementwise import maximum, rsqrt
from relayvm.ops.nn.composing import in_dtype, widened
from relayvm.ops.nn.normalization import softmax
from relayvm.ops.nn.windows import is_inside
from relayvm.ops.reduction import Axes, reduced_axes, sum_


def _lrn_reference(
    data: Array, size: int, axis: int, bias: float, alpha: float, beta: float, before: int | None
) -> Any:
    rows = np.moveaxis(data.astype(float), axis, -1)
    distance = np.subtract.outer(*[np.arange(rows.shape[-1])] * 2) + (
        size // 2 if before is None else before
    )
    squares = rows**2 @ ((distance >= 0) & (distance < size))
    return np.moveaxis(rows / (bias + alpha * squares / size) ** beta, -1, axis)


@op(
    "nn.lrn",
    reference=_lrn_reference,
    samples=[
        case("f32[2, n, m]", alpha=0.5),
        case("f32[n, 9]", size=4, axis=-1, alpha=1.0, before=1),
    ],
    text_defaults={"alpha": 1e-4},
)
def lrn(
    data: Floats,
    *,
    size: int = 5,
    axis: int = 1,
    bias: float = 2,
    alpha: float = 1e-5,
    beta: float = 0.75,
    before: int | None = None,
) -> Tensor:
    """`data / (bias + alpha * mean square of a window) ** beta`.

    The window starts `before` elements early, by default `size // 2`.
    """
    axis, early = normalize_axis(axis, data.rank), size // 2 if before is None else before
    require(size > 0, "needs a positive size, but got {}", size)
    wide = "float32" if data.dtype in dtypes.HALVES else data.dtype

    def element(i: Index) -> Scalar:
        def square(k: Index) -> Scalar:
            at = i[axis] + k[0] - early
            value = guard(is_inside((at,), [data.shape[axis]]), data[replaced(i, axis, at)], 0)
            return value.astype(wide) * value.astype(wide)

        base = bias + alpha / size * reduce_over("add", [size], square)
        return (data[i].astype(wide) * apply("pow", base, -beta)).astype(data.dtype)

    return compute(data.shape, element)


def _l2_reference(data: Array, eps: float, axis: Axes) -> Any:
    wide = data.astype(float)
    return wide / np.sqrt(
        np.maximum((wide**2).sum(reduced_axes(axis, False, data.ndim), keepdims=True), eps)
    )


@composite(
    "nn.l2_normalize",
    reference=_l2_reference,
    samples=[case("f32[n, m]", eps=1e-6, axis=[1]), case("f16[n, 3]", eps=9.0)],
)
def l2_normalize(block: BlockBuilder, /, data: Expr, *, eps: float, axis: Axes = None) -> Expr:
    """`data / sqrt(max(sum of squares, eps))`."""
    wide = widened(data)
    return in_dtype(wide * rsqrt(maximum(sum_(wide * wide, axis, keepdims=True), eps)), data.dtype)


@composite("nn.fast_softmax", reference=softmax.reference, samples=[case("f32[n, m]")])
def fast_softmax(block: BlockBuilder, /, data: Expr, *, axis: int = -1) -> Expr:
    """Another name for `nn.softmax`."""
    return softmax(data, axis)
