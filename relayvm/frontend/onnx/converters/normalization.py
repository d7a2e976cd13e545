"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.errors import UnsupportedError
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.recipes.reductions import inverse_rms, lp_norm, moments
from relayvm.frontend.recipes.reshaping import flat, merge_axes
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.ops import elementwise, reduction
from relayvm.ops.core import normalize_axis, require_rank
from relayvm.ops.helpers import in_dtype, in_shape, widened
from relayvm.ops.nn import normalization
from relayvm.ops.nn.normalization import standardize
from relayvm.ops.shape import broadcast_to, expand_dims


def _normalized(
    x: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr, epsilon: float
) -> Expr:
    """The axes that the parameters cover count as one axis of channels."""
    wide = widened(x)
    merged = merge_axes(wide, 1, 1 + scale.rank)
    vectors = [flat(in_dtype(v, wide.dtype)) for v in (scale, bias, mean, variance)]
    result = TupleGetItem(normalization.batch_norm(merged, *vectors, epsilon=epsilon), 0)
    return in_dtype(in_shape(result, x.shape), x.dtype)


@converts("BatchNormalization")
def batch_normalization(
    node: Node,
    /,
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float,
    momentum: float,
    spatial: bool = True,
    training_mode: bool = False,
) -> Expr | list[Expr]:
    """Without `spatial`, the parameters have a value for each element, as their shapes show."""
    # Before there was an attribute for it, naming more outputs than one asked for training.
    if not (training_mode if node.opset >= 14 else node.named_outputs > 1):
        return _normalized(x, scale, bias, mean, variance, epsilon)
    if not spatial:
        raise UnsupportedError("training needs spatial=1; export the model in evaluation mode")
    require_rank(x, 2, "data", or_more=True)
    current = [in_shape(m, x.shape[1:2]) for m in moments(widened(x), [0, *range(2, x.rank)])]
    running = [
        old * momentum + in_dtype(new, old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), current, strict=True)
    ]
    # What ONNX Runtime gives as the saved variance is the inverse of the standard deviation.
    saved = [in_dtype(m, x.dtype) for m in (current[0], elementwise.rsqrt(current[1] + epsilon))]
    return [_normalized(x, scale, bias, current[0], current[1], epsilon), *running, *saved]


@converts("InstanceNormalization")
def instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float) -> Expr:
    return normalization.instance_norm(x, scale, bias, epsilon=epsilon)


@converts("GroupNormalization")
def group_normalization(
    node: Node,
    /,
    x: Expr,
    scale: Expr,
    bias: Expr,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
) -> Expr:
    """Statistics are never less precise than float32, whatever `stash_type` allows."""
    require_rank(x, 2, "data", or_more=True)
    if node.opset < 21:  # The scale and the bias had one value for each group.
        shape = (num_groups, x.shape[1] // max(num_groups, 1))
        scale, bias = (
            in_shape(broadcast_to(expand_dims(v, 1), shape), x.shape[1:2]) for v in (scale, bias)
        )
    return normalization.group_norm(x, scale, bias, num_groups, epsilon=epsilon)


@converts("LayerNormalization")
def layer_normalization(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr]:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    result = standardize(x, axes, epsilon) * scale
    mean, variance = moments(in_dtype(x, dtype_of(stash_type)), axes)
    return [result if bias is None else result + bias, mean, elementwise.rsqrt(variance + epsilon)]


@converts("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Expr]:
    """The second name and the second output are ONNX Runtime's."""
    wide = widened(x)
    axes = range(normalize_axis(axis, x.rank), x.rank)
    factor = inverse_rms(wide, axes, epsilon)
    return [in_dtype(wide * factor, scale.dtype) * scale, in_dtype(factor, dtype_of(stash_type))]


@converts("LpNormalization")
def lp_normalization(x: Expr, *, axis: int, p: int) -> Expr:
    wide = widened(x)
    norm = lp_norm(wide, p, lambda terms: reduction.sum_(terms, axis, keepdims=True))
    return in_dtype(elementwise.where(elementwise.equal(norm, 0), 0, wide / norm), x.dtype)


@converts("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Expr, *, axes: Sequence[int], epsilon: float = 1e-9) -> Expr:
    wide = widened(x)
    mean, variance = moments(wide, axes)
    return in_dtype((wide - mean) / (elementwise.sqrt(variance) + epsilon), x.dtype)


@converts("LRN")
def lrn(x: Expr, *, alpha: float, beta: float, bias: float, size: int) -> Expr:
    return normalization.lrn(x, size, 1, bias, alpha, beta, before=(size - 1) // 2)
