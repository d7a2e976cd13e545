"""Running totals and extremes. Totals of floats are kept in float64, so that none drifts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, select
from relayvm.kernel.tensor import Tensor
from relayvm.ops.core.operator import Floats, Numbers, op
from relayvm.ops.core.samples import case
from relayvm.ops.core.scans import scan
from relayvm.ops.core.shapes import Array, elementwise

_SAMPLES = [
    case("f32[n, m] in -1..1", axis=1),
    case("i64[n, 3, m]", axis=0, exclusive=True),
    case("f64[n, 2] in -1..1"),
    case("i8[2, n]", axis=-1, dtype="int32"),
    case("f32[]"),
]


def _total_dtype(dtype: str) -> str:
    return "float64" if dtype in dtypes.FLOATS else dtype


def _totals(
    data: Tensor,
    combine: Callable[[Scalar, Scalar], Scalar],
    start: float,
    axis: int | None,
    exclusive: bool | None,
    dtype: str | None = None,
) -> Tensor:
    dtype = dtype or data.dtype
    wide = elementwise(lambda x: x.astype(dtype).astype(_total_dtype(dtype)), data)
    return scan(wide, axis, combine, start, exclusive=bool(exclusive), dtype=dtype)


def _running(combine: np.ufunc) -> Callable[..., Array]:
    def reference(
        data: Array, axis: int | None, exclusive: bool | None, dtype: str | None = None
    ) -> Any:
        rows = data.ravel() if axis is None else np.moveaxis(data, axis, -1)
        dtype = dtype or data.dtype.name
        rows = rows.astype(dtypes.to_numpy(dtype)).astype(_total_dtype(dtype))
        start = np.full((*rows.shape[:-1], 1), combine.identity, rows.dtype)
        totals = combine.accumulate(np.concatenate([start, rows], -1), -1, rows.dtype)
        return np.moveaxis(totals[..., :-1] if exclusive else totals[..., 1:], -1, axis or 0)

    return reference


@op(reference=_running(np.add), samples=[*_SAMPLES, case("bool[n]", dtype="int64")])
def cumsum(
    data: Tensor,
    *,
    axis: int | None = None,
    dtype: str | None = None,
    exclusive: bool | None = None,
) -> Tensor:
    """The running sum in `dtype` along an axis, or along all of the elements if there is none."""
    return _totals(data, operator.add, 0, axis, exclusive, dtype)


@op(reference=_running(np.multiply), samples=_SAMPLES, like=cumsum)
def cumprod(data: Tensor, **attrs: Any) -> Tensor:
    """The running product, with the attributes of `cumsum`."""
    return _totals(data, operator.mul, 1, **attrs)


def _log_add_exp(a: Scalar, b: Scalar) -> Scalar:
    gap = select(scalar.equal(a, b), 0, -abs(a - b))  # Equal infinities have no difference.
    return scalar.maximum(a, b) + scalar.apply("log1p", scalar.exp(gap))


@op(
    reference=_running(np.logaddexp),
    samples=[case("f32[n, m] in -200..200", axis=1), case("f64[n, 2]", axis=0, exclusive=True)],
)
def logcumsumexp(data: Floats, *, axis: int | None = None, exclusive: bool = False) -> Tensor:
    """`log(cumsum(exp(data)))`, without overflow."""
    return _totals(data, _log_add_exp, -np.inf, axis, exclusive)


_EXTREME_SAMPLES = [
    case("f32[n, m]", axis=1),
    case("i64[n, 3, m]", axis=0),
    case("u8[2, n]", axis=-1),
]


@op(reference=lambda data, axis: np.maximum.accumulate(data, axis), samples=_EXTREME_SAMPLES)
def running_max(data: Numbers, *, axis: int) -> Tensor:
    """The greatest element so far along an axis. From a NaN on, it is NaN."""
    return scan(data, axis, scalar.maximum, dtypes.limits(data.dtype)[0])


@op(reference=lambda data, axis: np.minimum.accumulate(data, axis), samples=_EXTREME_SAMPLES)
def running_min(data: Numbers, *, axis: int) -> Tensor:
    """The least element so far along an axis. From a NaN on, it is NaN."""
    return scan(data, axis, scalar.minimum, dtypes.limits(data.dtype)[1])
