"""Batch normalisation and local response normalisation."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes.reductions import moments
from relayvm.frontend.tensorflow.converters.windows import spatial
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.ops.helpers import checked_shape, in_dtype, size_value
from relayvm.ops.nn.normalization import batch_norm, lrn


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    block: Builder,
    /,
    x: Expr,
    scale: Expr,
    offset: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Expr]:
    """The arithmetic is in the dtype `U` of the parameters. Outputs for gradients are left out."""
    spatial(x.shape, data_format)
    wide, axis = in_dtype(x, scale.dtype), data_format.index("C")
    own = moments(wide, [a for a in range(x.rank) if a != axis], keepdims=False)
    is_empty = sizes.equal(sizes.product(mean.shape) + sizes.product(variance.shape), 0)

    def chosen(otherwise: Expr, batch: Expr) -> Expr:
        def fitted(vector: Expr) -> Callable[[], Expr]:
            return lambda: checked_shape(vector, scale.shape, "the statistics")

        return block.branch(1 if is_training else is_empty, fitted(batch), fitted(otherwise))

    used = list(map(chosen, (mean, variance), own))
    result = TupleGetItem(batch_norm(wide, scale, offset, *used, axis=axis, epsilon=epsilon), 0)
    if not is_training:
        return [in_dtype(result, x.dtype), *used]

    count = sizes.product(x.shape[:axis] + x.shape[axis + 1 :])
    correction = size_value(count, wide.dtype) / size_value(sizes.maximum(count - 1, 1), wide.dtype)
    running = [used[0], used[1] * correction]
    if exponential_avg_factor != 1:
        running = [
            old * (1 - exponential_avg_factor) + new * exponential_avg_factor
            for old, new in zip((mean, variance), running, strict=True)
        ]
    return [in_dtype(result, x.dtype), *running]


@converts("LRN")
def local_response(x: Expr, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Expr:
    """TensorFlow's `alpha` scales the sum of the squares, and Relay's their mean."""
    size = 2 * depth_radius + 1
    return lrn(x, size, -1, bias, alpha * size, beta)
