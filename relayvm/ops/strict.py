"""Operators that fail the run where others would clamp a position or count it from the end."""

from __future__ import annotations

import numpy as np

from relayvm.ops.core import (
    Array,
    Index,
    Integers,
    Scalar,
    Tensor,
    case,
    checked,
    compute,
    normalize_axis,
    op,
    require,
)
from relayvm.ops.shape import sliced
from relayvm.sizes import Size, Symbol

_N = Symbol.named("n")


def _non_negative_reference(indices: Array) -> Array:
    if (indices < 0).any():
        raise IndexError(f"index {indices.min()} is negative")
    return indices


@op(
    reference=_non_negative_reference,
    samples=[case("i32[n, m] in 0..9"), case("i64[n] in -9..0"), case("u8[]")],
)
def non_negative(indices: Integers) -> Tensor:
    """`indices` as they are. A negative one fails the run."""

    def element(i: Index) -> Scalar:
        return checked(indices[i], indices[i] >= 0, "index {} is negative", indices[i])

    return compute(indices.shape, element)


@op(
    reference=lambda data, axis, start, length: np.take(data, start + np.arange(length), axis),
    samples=[
        case("f32[m, 3]", axis=0, start=1, length=_N),
        case("i8[2, 30]", axis=-1, start=_N - 1, length=2),
    ],
)
def narrow(data: Tensor, *, axis: int, start: Size, length: Size) -> Tensor:
    """`length` slices along an axis from `start` on, all of which must exist."""
    at = normalize_axis(axis, data.rank)
    extent = data.shape[at]
    # Each is bounded by itself too, since their sum could wrap around.
    fits = (start >= 0) & (start <= extent) & (length <= extent) & (start + length <= extent)
    require(fits, "cannot take {} elements from position {} of {}", length, start, extent)
    return sliced(data, at, start, length)
