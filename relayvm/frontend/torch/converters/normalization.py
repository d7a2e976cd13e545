"""Normalisations. Half precision computes in float32, and is rounded once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from relayvm.errors import UnsupportedError
from relayvm.frontend.recipes.reductions import inverse_rms, moments
from relayvm.frontend.torch.registry import converts
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.ops.creation import zeros
from relayvm.ops.elementwise import rsqrt
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape, widened
from relayvm.ops.nn import normalization
from relayvm.ops.nn.normalization import standardize
from relayvm.sizes import Size


def _affine(x: Expr, weight: Expr | None, bias: Expr | None) -> Expr:
    scaled = x if weight is None else x * in_dtype(weight, x.dtype)
    return scaled if bias is None else scaled + in_dtype(bias, x.dtype)


def _weighted(
    operator: Callable[..., Expr], x: Expr, weight: Expr | None, bias: Expr | None, **rest: object
) -> Expr:
    """`x` stands in for a missing weight or bias, which the operator is told not to read."""
    gamma, beta = (x if vector is None else vector for vector in (weight, bias))
    return operator(x, gamma, beta, scale=weight is not None, center=bias is not None, **rest)


def _rows(x: Expr, shape: Sequence[Size]) -> tuple[Expr, range]:
    """`x`, whose last axes must have this shape, and those axes."""
    first = x.rank - len(shape)
    return widened(checked_shape(x, (*x.shape[:first], *shape), "the input")), range(first, x.rank)


@converts("layer_norm", "native_layer_norm")
def layer_norm(
    x: Expr,
    shape: Sequence[Size],
    weight: Expr | None,
    bias: Expr | None,
    eps: float,
    cudnn_enable: bool = False,
) -> list[Expr]:
    wide, axes = _rows(x, shape)
    mean, variance = moments(wide, axes)
    return [_affine(standardize(wide, axes, eps), weight, bias), mean, rsqrt(variance + eps)]


@converts("rms_norm", "_fused_rms_norm")
def rms_norm(x: Expr, shape: Sequence[Size], weight: Expr | None, eps: float | None) -> list[Expr]:
    wide, axes = _rows(x, shape)
    factor = inverse_rms(wide, axes, float(np.finfo(wide.dtype).eps) if eps is None else eps)
    return [_affine(wide * factor, weight, None), factor]


@converts("group_norm")
def group_norm(
    x: Expr,
    groups: int,
    weight: Expr | None,
    bias: Expr | None,
    eps: float,
    cudnn_enabled: bool = False,
) -> Expr:
    norm = normalization.group_norm
    return _weighted(norm, x, weight, bias, num_groups=groups, epsilon=eps)


@converts("native_group_norm")
def native_group_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
) -> list[Expr]:
    grouped = in_shape(widened(x), (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    mean, variance = moments(grouped, range(2, x.rank + 1), keepdims=False)
    return [group_norm(x, groups, weight, bias, eps), mean, rsqrt(variance + eps)]


def _with_statistics(
    x: Expr, weight: Expr | None, bias: Expr | None, mean: Expr, variance: Expr, eps: float
) -> Expr:
    norm = normalization.batch_norm
    result = _weighted(norm, x, weight, bias, moving_mean=mean, moving_var=variance, epsilon=eps)
    return TupleGetItem(result, 0)


def _refuse_updates(*running: Expr | None) -> None:
    if any(statistic is not None for statistic in running):
        raise UnsupportedError(
            "a normalisation in training mode changes its running statistics in place; "
            "put the module in eval mode"
        )


@converts("batch_norm", "native_batch_norm")
def batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr | None,
    variance: Expr | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> list[Expr]:
    if not training and mean is not None and variance is not None:
        nothing = zeros([0], x.dtype)
        return [_with_statistics(x, weight, bias, mean, variance, eps), nothing, nothing]
    _refuse_updates(mean, variance)
    mean, variance = moments(widened(x), [0, *range(2, x.rank)], keepdims=False)
    return [_with_statistics(x, weight, bias, mean, variance, eps), mean, rsqrt(variance + eps)]


@converts("_native_batch_norm_legit_no_training")
def batch_norm_no_training(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr,
    variance: Expr,
    momentum: float,
    eps: float,
) -> list[Expr]:
    return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_no_stats(
    x: Expr, weight: Expr | None, bias: Expr | None, training: bool, momentum: float, eps: float
) -> list[Expr]:
    return batch_norm(x, weight, bias, None, None, training, momentum, eps)


@converts("instance_norm")
def instance_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    mean: Expr | None,
    variance: Expr | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Expr:
    if not use_input_stats and mean is not None and variance is not None:
        return _with_statistics(x, weight, bias, mean, variance, eps)
    _refuse_updates(mean, variance)
    return _weighted(normalization.instance_norm, x, weight, bias, epsilon=eps)
