"""Softmax and the normalisations, which rescale a tensor by statistics or norms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, apply, guard
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Floats, composite, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import (
    Array,
    elementwise,
    normalize_axes,
    normalize_axis,
    reduce,
    replaced,
    require_rank,
)
from relayvm.ops.elementwise import maximum, rsqrt
from relayvm.ops.helpers import in_dtype, in_shape, on_axis, on_axis_reference, widened
from relayvm.ops.nn import weights
from relayvm.ops.nn.windows import is_inside
from relayvm.ops.reduction import Axes, mean_along, reduced_axes, sum_

_ROW_SAMPLES = [
    case("f32[n, m] in -50..50"),
    case("f32[2, m, n]", axis=1),
    case("f64[n, 3]", axis=0),
]


_decay = scalar.function("decay")


def _below_peak(data: Tensor, axis: int) -> Tensor:
    """`data` less its maximum along an axis, which `exp` cannot overflow on."""
    return elementwise(lambda x, peak: x - peak, data, reduce("maximum", data, [axis]))


def _log_softmax_reference(data: Array, axis: int) -> Any:
    shifted = data.astype(float) - data.astype(float).max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)


@op(
    "nn.softmax",
    reference=lambda data, axis: np.exp(_log_softmax_reference(data, axis)),
    samples=_ROW_SAMPLES,
)
def softmax(data: Floats, *, axis: int = -1) -> Tensor:
    """`exp(data)`, scaled to sum to 1 along an axis."""
    axis = normalize_axis(axis, data.rank)
    shifted = _below_peak(data, axis)
    total = reduce("add", elementwise(_decay, shifted), [axis])
    return elementwise(lambda x, total: _decay(x) * (1 / total), shifted, total)


@op("nn.log_softmax", reference=_log_softmax_reference, samples=_ROW_SAMPLES)
def log_softmax(data: Floats, *, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""
    axis = normalize_axis(axis, data.rank)
    shifted = _below_peak(data, axis)

    def total(term: Callable[[Scalar], Scalar]) -> Tensor:
        return reduce("add", elementwise(term, shifted), [axis])

    # The peak's own 1 is kept out of the sum, where it would swallow the loss of a sure answer.
    peaks = total(lambda x: scalar.equal(x, 0).astype(x.dtype))
    others = total(lambda x: scalar.select(scalar.equal(x, 0), 0, _decay(x)))
    return elementwise(
        lambda x, count, rest: x - scalar.apply("log1p", count - 1 + rest), shifted, peaks, others
    )


def _along(vector: Tensor, data: Tensor, axis: int, what: str) -> Tensor:
    """A vector with one value for each position on an axis of `data`, in the shape of `data`."""
    require_rank(vector, 1, what)
    same_size(vector.shape[0], data.shape[axis], f"sizes for {what} and axis {axis}")
    return compute(data.shape, lambda i: vector[i[axis]])


def _standardize_reference(data: Array, axes: Sequence[int], epsilon: float) -> Any:
    def mean(x: Array) -> Any:
        return x.sum(tuple(axes), keepdims=True) / np.prod([x.shape[axis] for axis in axes])

    centered = data.astype(float) - mean(data.astype(float))
    return centered / np.sqrt(mean(centered**2) + epsilon)


@op(
    "nn.standardize",
    reference=_standardize_reference,
    samples=[
        case("f32[n, m]"),
        case("f32[2, n, 9]", axes=(1, 2)),
        case("f16[n, 9]", axes=(0,), epsilon=0.1),
    ],
)
def standardize(data: Floats, *, axes: Sequence[int] = (-1,), epsilon: float = 1e-5) -> Tensor:
    """`data` at mean 0 and variance 1 over several axes: a normalisation without its weights."""
    axes = normalize_axes(axes, data.rank)
    wide = elementwise(lambda x: x.astype("float32"), data) if data.dtype in dtypes.HALVES else data
    centered = elementwise(lambda x, mean: x - mean, wide, mean_along(wide, axes))
    variance = mean_along(elementwise(lambda x: x * x, centered), axes)
    factor = elementwise(lambda v: 1 / scalar.sqrt(v + epsilon), variance)
    return elementwise(lambda x, factor: (x * factor).astype(data.dtype), centered, factor)


def _layer_norm_reference(data: Array, gamma: Array, beta: Array, **attrs: Any) -> Any:
    standard = _standardize_reference(data, [attrs["axis"]], attrs.pop("epsilon"))
    return _affine_reference(standard, gamma, beta, **attrs)


@op(
    "nn.layer_norm",
    reference=_layer_norm_reference,
    samples=[
        case("f32[n, m]", "f32[m]", "f32[m]"),
        case("f32[2, 5, n]", "f32[5]", "f32[5]", axis=1, center=False),
    ],
    weight_shapes=weights.per_channel,
)
def layer_norm(
    data: Floats,
    gamma: Floats,
    beta: Floats,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    """`data` standardised along one axis, then scaled by `gamma` and shifted by `beta`."""
    axis = normalize_axis(axis, data.rank)
    result: Tensor = standardize.define(data, axes=[axis], epsilon=epsilon)
    if scale:
        result = elementwise(lambda x, g: x * g, result, _along(gamma, data, axis, "gamma"))
    if center:
        result = elementwise(lambda x, b: x + b, result, _along(beta, data, axis, "beta"))
    return result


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


def _instance_norm_reference(data: Array, gamma: Array, beta: Array, **attrs: Any) -> Any:
    axes = [axis for axis in range(1, data.ndim) if axis != attrs["axis"] % data.ndim]
    standard = _standardize_reference(data, axes, attrs.pop("epsilon"))
    return _affine_reference(standard, gamma, beta, **attrs)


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
    standard = [_standardize_reference(group, range(1, data.ndim), epsilon) for group in groups]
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


def _lrn_reference(
    data: Array, size: int, axis: int, bias: float, alpha: float, beta: float, before: int | None
) -> Any:
    rows = np.moveaxis(data.astype(float), axis, -1)
    early = size // 2 if before is None else before
    distance = np.subtract.outer(*[np.arange(rows.shape[-1])] * 2) + early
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
    squares = (data.astype(float) ** 2).sum(reduced_axes(axis, False, data.ndim), keepdims=True)
    return data.astype(float) / np.sqrt(np.maximum(squares, eps))


@composite(
    "nn.l2_normalize",
    reference=_l2_reference,
    samples=[case("f32[n, m]", eps=1e-6, axis=[1]), case("f16[n, 3]", eps=9.0)],
)
def l2_normalize(data: Expr, *, eps: float, axis: Axes = None) -> Expr:
    """`data / sqrt(max(sum of squares, eps))`."""
    wide = widened(data)
    return in_dtype(wide * rsqrt(maximum(sum_(wide * wide, axis, keepdims=True), eps)), data.dtype)


@composite("nn.fast_softmax", reference=softmax.reference, samples=[case("f32[n, m]")])
def fast_softmax(data: Expr, *, axis: int = -1) -> Expr:
    """Another name for `nn.softmax`."""
    return softmax(data, axis)
