"""Normalisations with a scale and a shift for each channel."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.ops.core import Array, case, composite, normalize_axis, replaced
from relayvm.ops.elementwise import rsqrt
from relayvm.ops.nn import weights
from relayvm.ops.nn.composing import in_dtype, in_shape, on_axis, on_axis_reference, widened
from relayvm.ops.nn.normalization import standardize, standardize_reference


def _affine_reference(
    data: Array, gamma: Array, beta: Array, axis: int, center: bool, scale: bool
) -> Any:
    scaled = data * on_axis_reference(gamma, data, axis) if scale else data
    return scaled + on_axis_reference(beta, data, axis) if center else scaled


def _affine(data: Expr, gamma: Expr, beta: Expr, axis: int, center: bool, scale: bool) -> Expr:
    scaled = data * on_axis(widened(gamma), data, axis, "gamma") if scale else data
    return scaled + on_axis(widened(beta), data, axis, "beta") if center else scaled


def _batch_norm_reference(
    data: Array, gamma: Array, beta: Array, mean: Array, variance: Array, **attrs: Any
) -> Any:
    shift, spread = (
        on_axis_reference(x.astype(float), data, attrs["axis"]) for x in (mean, variance)
    )
    standard = (data.astype(float) - shift) / np.sqrt(spread + attrs.pop("epsilon"))
    return _affine_reference(standard, gamma, beta, **attrs), mean, variance


@composite(
    "nn.batch_norm",
    reference=_batch_norm_reference,
    samples=[
        case("f32[n, c, 5]", "f32[c]", "f32[c]", "f32[c]", "f32[c] in 1..3"),
        case("f16[n, 3]", *["f16[3] in 1..3"] * 4, axis=-1, center=False, scale=False),
    ],
    weight_shapes=weights.per_channel,
)
def batch_norm(
    block: BlockBuilder,
    /,
    data: Expr,
    gamma: Expr,
    beta: Expr,
    moving_mean: Expr,
    moving_var: Expr,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[Expr, Expr, Expr]:
    """`data` normalised with the given statistics, followed by those statistics.

    Each channel gets one factor and one shift, so an infinite factor may give NaN.
    """

    def per_channel(vector: Expr, what: str) -> Expr:
        return on_axis(widened(vector), data, axis, what)

    # Both fold into the weights of a convolution.
    factor = rsqrt(per_channel(moving_var, "a variance") + epsilon)
    if scale:
        factor = factor * per_channel(gamma, "gamma")
    shift = -(per_channel(moving_mean, "a mean") * factor)
    if center:
        shift = shift + per_channel(beta, "beta")
    return in_dtype(widened(data) * factor + shift, data.dtype), moving_mean, moving_var


def _instance_norm_reference(
    data: Array, gamma: Array, beta: Array, epsilon: float, **attrs: Any
) -> Any:
    axes = [axis for axis in range(1, data.ndim) if axis != attrs["axis"] % data.ndim]
    return _affine_reference(standardize_reference(data, axes, epsilon), gamma, beta, **attrs)


@composite(
    "nn.instance_norm",
    reference=_instance_norm_reference,
    samples=[
        case("f32[n, c, 3, m]", "f32[c]", "f32[c]"),
        case("f32[2, m, 3]", "f32[3]", "f32[3]", axis=-1, scale=False),
    ],
    weight_shapes=weights.per_channel,
)
def instance_norm(
    block: BlockBuilder,
    /,
    data: Expr,
    gamma: Expr,
    beta: Expr,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    """Each channel of each image standardised, then scaled and shifted."""
    axis = normalize_axis(axis, data.rank)
    standard = standardize(widened(data), [a for a in range(1, data.rank) if a != axis], epsilon)
    return in_dtype(_affine(standard, gamma, beta, axis, center, scale), data.dtype)


def _group_norm_reference(
    data: Array, gamma: Array, beta: Array, num_groups: int, epsilon: float, **attrs: Any
) -> Any:
    groups = np.split(data, num_groups, attrs["axis"])
    standard = [standardize_reference(group, range(1, data.ndim), epsilon) for group in groups]
    return _affine_reference(np.concatenate(standard, attrs["axis"]), gamma, beta, **attrs)


@composite(
    "nn.group_norm",
    reference=_group_norm_reference,
    samples=[
        case("f32[n, 6, m]", "f32[6]", "f32[6]", num_groups=2),
        case("f32[2, m, 6]", "f32[6]", "f32[6]", num_groups=3, axis=-1, center=False),
    ],
    weight_shapes=weights.per_channel,
)
def group_norm(
    block: BlockBuilder,
    /,
    data: Expr,
    gamma: Expr,
    beta: Expr,
    *,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Expr:
    """Each group of channels of each image standardised, then scaled and shifted by channel."""
    axis = normalize_axis(axis, data.rank)
    channels = data.shape[axis]
    if num_groups < 1 or sizes.prove(channels % num_groups > 0):
        raise TypeCheckError(f"cannot share {channels} channels among {num_groups} groups")
    groups = in_shape(widened(data), replaced(data.shape, axis, num_groups, channels // num_groups))
    standard = standardize(groups, [a for a in range(1, groups.rank) if a != axis], epsilon)
    result = _affine(in_shape(standard, data.shape), gamma, beta, axis, center, scale)
    return in_dtype(result, data.dtype)
