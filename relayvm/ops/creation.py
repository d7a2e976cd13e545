"""Operators that make tensors from sizes and scalars."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, as_scalar, flat_index, select
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Integers, composite, op
from relayvm.ops.core.requirements import same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, normalize_axis, replaced, require_rank
from relayvm.ops.vm.checks import check
from relayvm.ops.vm.sequences import count_steps
from relayvm.sizes import Size, Symbol

_N = Symbol.named("n")


@op(reference=lambda shape, dtype: np.zeros(shape), samples=[case(shape=(2, 3), dtype="int8")])
def zeros(*, shape: Sequence[Size], dtype: str) -> Tensor:
    """A tensor of zeros."""
    return compute(shape, lambda i: as_scalar(0, dtype))


@op(reference=lambda shape, dtype: np.ones(shape), samples=[case(shape=(), dtype="float32")])
def ones(*, shape: Sequence[Size], dtype: str) -> Tensor:
    """A tensor of ones."""
    return compute(shape, lambda i: as_scalar(1, dtype))


@op(
    reference=lambda fill_value, shape, dtype: np.full(shape, fill_value),
    samples=[case("f32[]", shape=(_N, 3)), case("i32[]", shape=(2,), dtype="float64")],
)
def full(fill_value: Tensor, *, shape: Sequence[Size] = (), dtype: str = "") -> Tensor:
    """A tensor with one value throughout."""
    require_rank(fill_value, 0, "a fill value")
    return compute(shape, lambda i: fill_value[()].astype(dtype or fill_value.dtype))


@op(reference=np.full_like, samples=[case("f32[n, 2]", "f32[]")])
def full_like(data: Tensor, fill_value: Tensor) -> Tensor:
    """A tensor of `data`'s type with one value throughout."""
    require_rank(fill_value, 0, "a fill value")
    return compute(data.shape, lambda i: fill_value[()].astype(data.dtype))


@op(
    reference=lambda values, shape, dtype: np.reshape(np.array(values, np.int64), shape),
    samples=[
        case(values=(_N, 2 * _N + 1, 7, -_N), shape=(2, 2)),
        case(values=(_N < 2,), dtype="bool"),
    ],
)
def from_sizes(
    *, values: Sequence[Size], shape: Sequence[int] = (), dtype: str = "int64"
) -> Tensor:
    """A short tensor whose elements are sizes."""
    same_size(len(values), sizes.product(shape), "numbers of values and elements")

    def element(i: Index) -> Scalar:
        result = as_scalar(values[-1] if values else 0, dtype)
        for position, value in enumerate(values[:-1]):
            is_here = sizes.equal(flat_index(i, shape), position)
            result = select(is_here, as_scalar(value, dtype), result)
        return result

    return compute(shape, element)


@composite(
    reference=lambda data, dtype: data.shape,
    samples=[case("f32[n, 3]"), case("f32[]", dtype="int64")],
)
def shape_of(block: BlockBuilder, /, data: Expr, *, dtype: str = "int32") -> Expr:
    """The sizes of `data`'s axes."""
    _check_fit(block, data.shape, dtype, "shape_of")
    return from_sizes(data.shape, (data.rank,), dtype)


@composite(reference=lambda data, dtype: data.size, samples=[case("f32[n, 3, m]")])
def ndarray_size(block: BlockBuilder, /, data: Expr, *, dtype: str = "int32") -> Expr:
    """The number of elements in `data`."""
    _check_fit(block, [sizes.product(data.shape)], dtype, "ndarray_size")
    return from_sizes([sizes.product(data.shape)], (), dtype)


def _check_fit(block: BlockBuilder, values: Sequence[Size], dtype: str, asker: str) -> None:
    """Add a check that none of `values` wraps as `dtype`."""
    max_value = int(dtypes.limits(dtype)[1]) if dtype in dtypes.INTEGERS else 2**63
    for value in values if max_value < 2**63 - 1 else ():
        if not sizes.prove(value <= max_value):
            block.emit(check(value <= max_value, asker, f"cannot give {{}} as {dtype}", [value]))


@op(reference=lambda length, dtype: np.arange(length), samples=[case(length=_N, dtype="float32")])
def iota(*, length: Size, dtype: str = "int64") -> Tensor:
    """0, 1, 2 and so on."""
    return compute([length], lambda i: as_scalar(i[0], dtype))


@composite(
    reference=lambda start, stop, step, dtype: (
        start + np.arange(count_steps.reference(start, stop, step)) * step
    ),
    samples=[
        case("f32[]", "f32[] in 5..9", "f32[] in 1..2"),
        case("i64[] in 9..20", "i64[] in -5..5", "i64[] in -3..0", dtype="int64"),
        case(np.int32(2), np.int32(11), np.int32(3), dtype="int32"),
    ],
)
def arange(
    block: BlockBuilder, /, start: Expr, stop: Expr, step: Expr, *, dtype: str = "float32"
) -> Expr:
    """Evenly spaced values from `start` up to `stop`."""
    known = [x.tensor_type.values[0] for x in (start, stop, step) if x.tensor_type.values]
    if len(known) == 3 and isinstance(known[2], int) and known[2] != 0:
        span = known[1] - known[0] if known[2] > 0 else known[0] - known[1]
        length = sizes.maximum(sizes.ceil_divide(span, abs(known[2])), 0)
    else:
        (length,) = block.read_sizes(count_steps(start, stop, step), "length", signed=False)
    return (start + iota(length, start.dtype) * step).astype(dtype)


def _one_hot_reference(
    indices: Array, on_value: Array, off_value: Array, depth: int, axis: int, dtype: str
) -> Array:
    is_on = indices[..., None] == np.arange(depth)
    return np.moveaxis(np.where(is_on, on_value, off_value), -1, axis)


@op(
    reference=_one_hot_reference,
    samples=[
        case("i32[m, 2] in -2..22", "f32[]", "f32[]", depth=_N),
        case("u8[n] in 0..5", np.int32(1), np.int32(0), depth=300, axis=0, dtype="int8"),
    ],
)
def one_hot(
    indices: Integers,
    on_value: Tensor,
    off_value: Tensor,
    *,
    depth: Size,
    axis: int = -1,
    dtype: str = "",
) -> Tensor:
    """A new axis that has `on_value` at each index. An index out of range turns nothing on."""
    require_rank(on_value, 0, "an on value")
    require_rank(off_value, 0, "an off value")
    at = normalize_axis(axis, indices.rank + 1)

    def element(i: Index) -> Scalar:
        is_on = scalar.equal(indices[replaced(i, at)].astype("int64"), i[at])
        return select(is_on, on_value[()], off_value[()]).astype(dtype or on_value.dtype)

    return compute((*indices.shape[:at], depth, *indices.shape[at:]), element)
