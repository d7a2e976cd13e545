"""Operators that rescale a tensor by statistics of its own rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.kernel import scalar
from relayvm.ops.core import (
    Array,
    Floats,
    Scalar,
    Tensor,
    case,
    compute,
    elementwise,
    normalize_axes,
    normalize_axis,
    op,
    reduce,
    require_rank,
    same_size,
)
from relayvm.ops.nn import weights
from relayvm.ops.reduction import mean_along

_ROW_SAMPLES = [
    case("f32[n, m] in -50..50"),
    case("f32[2, m, n]", axis=1),
    case("f64[n, 3]", axis=0),
]


_decay = scalar.function("decay")


def _below_peak(data: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`data` less its maximum, which `exp` cannot overflow on, and the sum of that `exp`."""
    axes = [normalize_axis(axis, data.rank)]
    shifted = elementwise(lambda x, peak: x - peak, data, reduce("maximum", data, axes))
    return shifted, reduce("add", elementwise(_decay, shifted), axes)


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
    return elementwise(lambda x, total: _decay(x) * (1 / total), *_below_peak(data, axis))


@op("nn.log_softmax", reference=_log_softmax_reference, samples=_ROW_SAMPLES)
def log_softmax(data: Floats, *, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""
    shifted, _ = _below_peak(data, axis)

    def total(term: Callable[[Scalar], Scalar]) -> Tensor:
        return reduce("add", elementwise(term, shifted), [normalize_axis(axis, data.rank)])

    # The peak's own 1 is kept out of the sum, where it would swallow the loss of a sure answer.
    peaks = total(lambda x: scalar.equal(x, 0).astype(x.dtype))
    others = total(lambda x: scalar.select(scalar.equal(x, 0), 0, scalar.exp(x)))
    return elementwise(
        lambda x, count, rest: x - scalar.apply("log1p", count - 1 + rest), shifted, peaks, others
    )


def along(vector: Tensor, data: Tensor, axis: int, what: str) -> Tensor:
    """A vector with one value for each position on an axis of `data`, in the shape of `data`."""
    require_rank(vector, 1, what)
    same_size(vector.shape[0], data.shape[axis], f"sizes for {what} and axis {axis}")
    return compute(data.shape, lambda i: vector[i[axis]])


def standardized(data: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`data` at mean 0 and variance 1 along `axes`."""
    wide = elementwise(lambda x: x.astype("float32"), data) if data.dtype in dtypes.HALVES else data
    centered = elementwise(lambda x, mean: x - mean, wide, mean_along(wide, axes))
    variance = mean_along(elementwise(lambda x: x * x, centered), axes)
    return elementwise(
        lambda x, v: (x * (1 / scalar.sqrt(v + epsilon))).astype(data.dtype), centered, variance
    )


def standardize_reference(data: Array, axes: Sequence[int], epsilon: float) -> Any:
    def mean(x: Array) -> Any:
        return x.sum(tuple(axes), keepdims=True) / np.prod([x.shape[axis] for axis in axes])

    centered = data.astype(float) - mean(data.astype(float))
    return centered / np.sqrt(mean(centered**2) + epsilon)


@op(
    "nn.standardize",
    reference=standardize_reference,
    samples=[
        case("f32[n, m]"),
        case("f32[2, n, 9]", axes=(1, 2)),
        case("f16[n, 9]", axes=(0,), epsilon=0.1),
    ],
)
def standardize(data: Floats, *, axes: Sequence[int] = (-1,), epsilon: float = 1e-5) -> Tensor:
    """`data` at mean 0 and variance 1 over several axes: a normalisation without its weights."""
    return standardized(data, normalize_axes(axes, data.rank), epsilon)


def _layer_norm_reference(
    data: Array, gamma: Array, beta: Array, axis: int, epsilon: float, center: bool, scale: bool
) -> Any:
    rows = standardize_reference(np.moveaxis(data, axis, -1), [-1], epsilon)
    return np.moveaxis(rows * (gamma if scale else 1) + (beta if center else 0), -1, axis)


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
    result = standardized(data, [axis], epsilon)
    if scale:
        result = elementwise(lambda x, g: x * g, result, along(gamma, data, axis, "gamma"))
    if center:
        result = elementwise(lambda x, b: x + b, result, along(beta, data, axis, "beta"))
    return result
