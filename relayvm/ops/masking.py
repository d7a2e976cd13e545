"""Operators that replace the elements in some region."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.ops.core import (
    Array,
    Index,
    Integers,
    Numbers,
    Scalar,
    Tensor,
    case,
    compute,
    guard,
    op,
    require,
    require_rank,
    same_size,
    select,
)
from relayvm.sizes import Size


def _sequence_mask_reference(
    data: Array, valid_length: Array, mask_value: float, axis: int
) -> Array:
    result = data.copy()
    for sequence, length in zip(result.swapaxes(0, 1 - axis), valid_length, strict=True):
        sequence[max(int(np.ceil(length)), 0) :] = np.array(mask_value).astype(data.dtype)
    return result


@op(
    reference=_sequence_mask_reference,
    samples=[
        case("f32[n, m, 2]", "i32[m] in -1..22", mask_value=-1.5),
        case("i32[n, m]", "f32[n] in 0..m", axis=1),
    ],
)
def sequence_mask(
    data: Tensor, valid_length: Numbers, *, mask_value: float = 0, axis: int = 0
) -> Tensor:
    """`data` with `mask_value` past the end of each sequence. `axis` is time's, 0 or 1."""
    require(axis in (0, 1), f"needs axis 0 or 1, but got {axis}")
    require_rank(data, 2, "data", or_more=True)
    require_rank(valid_length, 1, "lengths")
    same_size(valid_length.shape[0], data.shape[1 - axis], "numbers of lengths and sequences")
    return compute(
        data.shape,
        lambda i: select(
            valid_length[i[1 - axis]].astype("float64") > i[axis], data[i], mask_value
        ),
    )


def _trilu_reference(data: Array, k: Array, upper: bool) -> Array:
    reach = sum(data.shape[-2:])
    return (np.triu if upper else np.tril)(data, min(max(k.item(), -reach), reach))


@op(
    reference=_trilu_reference,
    samples=[
        case("f32[n, m]", "i64[] in -3..3"),
        case("bool[2, n, 4]", np.array([-1], "int32"), upper=False),
    ],
)
def trilu(data: Tensor, k: Integers, *, upper: bool = True) -> Tensor:
    """Each matrix with 0 below its diagonal `k`, or else above it."""
    require_rank(data, 2, "data", or_more=True)
    same_size(k.size, 1, "numbers of diagonals")
    edge = k[(0,) * k.rank].astype("int64")
    return compute(
        data.shape,
        lambda i: select(edge <= i[-1] - i[-2] if upper else edge >= i[-1] - i[-2], data[i], 0),
    )


def _set_diag_reference(
    data: Array,
    diagonal: Array,
    k1: int,
    k2: int,
    super_diag_right_align: bool,
    sub_diag_right_align: bool,
) -> Any:
    result = data.copy()
    for k in range(k1, k2 + 1):
        rows, columns = np.nonzero(np.eye(data.shape[-2], data.shape[-1], k))
        values = diagonal if k1 == k2 else diagonal[..., k2 - k, :]
        is_right = super_diag_right_align if k >= 0 else sub_diag_right_align
        start = values.shape[-1] - len(rows) if is_right else 0
        result[..., rows, columns] = values[..., start : start + len(rows)]
    return result


@op(
    reference=_set_diag_reference,
    samples=[
        case("f32[m, n, n]", "f32[m, n]"),
        case("f32[n, 4, 5]", "f32[n, 5, 4]", k1=-2, k2=2),
        case(
            *("i8[5, 3]", "i8[4, 3]"),
            k1=-3,
            k2=0,
            super_diag_right_align=False,
            sub_diag_right_align=True,
        ),
    ],
    text_defaults={"super_diag_right_align": False},
)
def matrix_set_diag(
    data: Tensor,
    diagonal: Tensor,
    *,
    k1: int = 0,
    k2: int = 0,
    super_diag_right_align: bool = True,
    sub_diag_right_align: bool = False,
) -> Tensor:
    """Each matrix with its diagonals `k2` down to `k1` replaced by the rows of `diagonal`.

    A diagonal that is shorter than the longest lies at the right or the left end of its row.
    """
    require_rank(data, 2, "data", or_more=True)
    require(k1 <= k2, f"needs k1 <= k2, but got {k1} and {k2}")
    *batch, rows, columns = data.shape
    longest = sizes.minimum(rows + min(k2, 0), columns - max(k1, 0))
    wanted = [*batch, *([k2 - k1 + 1] if k1 < k2 else []), longest]
    require_rank(diagonal, len(wanted), "diagonals")
    for axis, (found, length) in enumerate(zip(diagonal.shape, wanted, strict=True)):
        same_size(found, length, f"sizes for the diagonals and their places on axis {axis}")

    def element(i: Index) -> Scalar:
        k = i[-1] - i[-2]
        length = sizes.minimum(rows + sizes.minimum(k, 0), columns - sizes.maximum(k, 0))
        is_right = sizes.select(k < 0, int(sub_diag_right_align), int(super_diag_right_align))
        along = sizes.minimum(i[-1], i[-2]) + is_right * (longest - length)
        which: list[Size] = [k2 - k] if k1 < k2 else []
        return guard((k >= k1) & (k <= k2), diagonal[(*i[:-2], *which, along)], data[i])

    return compute(data.shape, element)
