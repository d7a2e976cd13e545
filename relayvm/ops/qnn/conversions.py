"""Conversions to, from and between quantised tensors.

An integer `q` stands for `scale * (q - zero_point)`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.kernel import idioms
from relayvm.kernel.narrow import convert
from relayvm.kernel.scalar import Literal, Scalar, apply, minimum, select
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Floats, composite, op
from relayvm.ops.core.requirements import require, require_choice
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, broadcast_index, normalize_axis, replaced, require_rank
from relayvm.ops.elementwise import cast, floor, round_, round_away
from relayvm.ops.helpers import in_dtype, in_shape, on_axis_reference

WHOLE = (*dtypes.INTEGERS, *dtypes.NARROW_INTEGERS)


def per_channel(values: Expr, data: Expr, axis: int) -> Expr:
    """One value for all of `data`, or one for each position on an axis, shaped to broadcast."""
    if is_single(values):
        return in_shape(values, ())
    require_rank(values, 1, "a scale or zero point")
    later_axes = data.rank - normalize_axis(axis, data.rank) - 1
    return in_shape(values, (*values.shape, *[1] * later_axes))


def per_channel_reference(values: Array, data: Array, axis: int) -> Array:
    return values.reshape(()) if values.size == 1 else on_axis_reference(values, data, axis)


def is_single(values: Expr | Tensor) -> bool:
    return all(size == 1 for size in values.shape)


def _parameter(
    values: Tensor, what: str, data: Tensor, axis: int, block_size: int
) -> Callable[[Index], Scalar]:
    """The scale or zero point for each element of `data`."""
    require(block_size >= 0, "cannot have blocks of {} elements", block_size)
    if is_single(values):
        return lambda i: values[(0,) * values.rank]
    axis = normalize_axis(axis, data.rank)
    if values.rank == 1 and not block_size:
        axes: Sequence[int] = [axis]
    else:
        require_rank(values, data.rank, what)
        axes = range(data.rank)
    steps = replaced([1] * data.rank, axis, block_size or 1)
    counts = [sizes.ceil_divide(data.shape[each], steps[each]) for each in axes]
    for each, count, given in zip(axes, counts, values.shape, strict=True):
        fits = sizes.equal(given, count) | sizes.equal(given, 1)
        require(fits, f"needs {{}} {what} along axis {each}, but got {{}}", count, given)
    return lambda i: values[
        broadcast_index(tuple(i[each] // steps[each] for each in axes), values.shape, counts)
    ]


def spread_parameter(values: Array, data: Array, axis: int, block_size: int) -> Array:
    """A scale or zero point as an array that broadcasts to `data`."""
    if values.size == 1:
        return values.reshape(())
    if not block_size or values.shape[axis] == 1:
        return values if values.ndim > 1 else on_axis_reference(values, data, axis)
    return values.take(np.arange(data.shape[axis]) // block_size, axis)


def _real_dtype(*given: str) -> str:
    return "float64" if "float64" in given else "float32"


def _quantize_reference(
    data: Array,
    scale: Array,
    zero: Array,
    axis: int,
    out_dtype: str,
    block_size: int,
    rounding: str,
) -> Any:
    scale, zero = (spread_parameter(x, data, axis, block_size) for x in (scale, zero))
    real = _real_dtype(data.dtype.name)
    steps = data.astype(real) / scale.astype(real)
    whole = round_.reference(steps) if rounding == "TONEAREST" else np.rint(steps)
    low, high = dtypes.limits(out_dtype)
    held = np.minimum(np.fmax(whole.astype(float) + zero.astype(float), low), high)
    return cast.reference(np.asarray(held), out_dtype)


@op(
    "qnn.quantize",
    reference=_quantize_reference,
    samples=[
        case("f32[n, 9]", "f32[] in 0.01..0.02", "i32[]"),
        case("f32[3, n]", "f32[3] in 0.01..0.1", "i32[3] in 100..140", axis=0, out_dtype="uint8"),
        case("f32[n, 7]", "f32[n, 2] in 0.1..1", "i8[]", block_size=4, rounding="TOEVEN"),
        case("f64[n]", "f32[] in 0.01..0.02", "i32[]", out_dtype="int32"),
    ],
)
def quantize(
    data: Floats,
    output_scale: Floats,
    output_zero_point: Tensor,
    *,
    axis: int = -1,
    out_dtype: str = "int8",
    block_size: int = 0,
    rounding: str = "TONEAREST",
) -> Tensor:
    """`round(data / scale) + zero_point`, saturated. NaN gives the least value.

    Halves go away from zero, or with "TOEVEN" to the even number. The scale and the zero point are
    shaped as for `qnn.dequantize`.
    """
    require(out_dtype in WHOLE, f"needs an integer out_dtype, but got {out_dtype}")
    require_choice(rounding, ("TONEAREST", "TOEVEN"), "rounding")
    scale = _parameter(output_scale, "scales", data, axis, block_size)
    zero = _parameter(output_zero_point, "zero points", data, axis, block_size)
    real = _real_dtype(data.dtype)

    def element(i: Index) -> Scalar:
        steps = data[i].astype(real) / scale(i).astype(real)
        return _saturated(
            round_away(steps) if rounding == "TONEAREST" else steps, zero(i), out_dtype
        )

    return compute(data.shape, element)


def _saturated(steps: Scalar, zero: Scalar, dtype: str) -> Scalar:
    """`steps`, rounded to even, plus `zero`, as the nearest value of `dtype`."""
    low, high = dtypes.limits(dtype)
    # float32 must hold the distance from the zero point to either limit exactly.
    is_near = zero.dtype in WHOLE and (
        low <= zero.value <= high if isinstance(zero, Literal) else zero.dtype == dtype
    )
    if not (is_near and steps.dtype == "float32" and dtypes.bits(dtype) <= 16):
        shifted = apply("round_even", steps).astype("float64") + convert(zero, "float64")
        return convert(minimum(select(shifted > low, shifted, low), high), dtype)
    origin, offset = convert(zero, "float32"), convert(zero, "int32")
    steps = select(steps > low - origin, steps, low - origin)
    if dtype in dtypes.UNSIGNED:
        # One instruction both saturates and shortens. As unsigned, either end of int32 is too high.
        return minimum((idioms.nearest(steps) + offset).astype("uint32"), high).astype(dtype)
    whole = idioms.nearest(select(steps < high - origin, steps, high - origin)) + offset
    return convert(whole, dtype) if dtype in dtypes.NARROW else idioms.shortened(whole, dtype)


def _difference_dtype(code: str, zero: str, real: str) -> str:
    """What a zero point is subtracted in. A float holds a short code, but may not a long one."""
    if not {code, zero} <= set(WHOLE) - {"uint64"}:
        return real
    return "int64" if dtypes.bits(code) > 16 else "int32" if dtypes.bits(zero) <= 16 else real


def _dequantize_reference(
    data: Array, scale: Array, zero: Array, axis: int, block_size: int, **attrs: Any
) -> Any:
    real = _real_dtype(scale.dtype.name)
    scale, zero = (spread_parameter(x, data, axis, block_size) for x in (scale, zero))
    if attrs["levels"] is not None:
        data = np.array(attrs["levels"], "float32")[data.astype(int)]
    exact = _difference_dtype(data.dtype.name, zero.dtype.name, real)
    return (data.astype(exact) - zero.astype(exact)).astype(real) * scale.astype(real)


@op(
    "qnn.dequantize",
    reference=_dequantize_reference,
    samples=[
        case("u8[n, 9]", "f32[]", "i32[]"),
        case("i32[3, n]", "f32[3]", "i32[1]", axis=0, out_dtype="float16"),
        case("i8[7, n]", "f16[3, n]", "i8[3, 1]", axis=0, block_size=3),
        case(
            *("u4[2, 35] in 0..16", "f32[2, 1]", np.float32(0)),
            levels=tuple(n * n / 8 - 9 for n in range(16)),
        ),
    ],
)
def dequantize(
    data: Tensor,
    input_scale: Floats,
    input_zero_point: Tensor,
    *,
    axis: int = -1,
    out_dtype: str = "float32",
    block_size: int = 0,
    levels: Sequence[float] | None = None,
) -> Tensor:
    """`(data - zero_point) * scale`. With 16 `levels`, each uint4 of `data` stands for one of them.

    A scale or zero point is one value, a vector along `axis`, or a tensor of the data's rank that
    broadcasts. With a `block_size`, that tensor has one value for so many positions on `axis`.
    """
    require(out_dtype in dtypes.FLOATS, f"needs a float out_dtype, but got {out_dtype}")
    require(
        levels is None or (len(levels), data.dtype) == (16, "uint4"), "needs 16 levels of uint4"
    )
    scale = _parameter(input_scale, "scales", data, axis, block_size)
    zero = _parameter(input_zero_point, "zero points", data, axis, block_size)
    real = _real_dtype(input_scale.dtype)

    def element(i: Index) -> Scalar:
        code = data[i] if levels is None else idioms.table_entry(convert(data[i], "int32"), levels)
        return (_less(code, zero(i), real) * scale(i).astype(real)).astype(out_dtype)

    return compute(data.shape, element)


def _less(code: Scalar, zero: Scalar, real: str) -> Scalar:
    """The difference as a float."""
    if isinstance(zero, Literal) and not any(zero.bits):
        return convert(code, real)
    exact = _difference_dtype(code.dtype, zero.dtype, real)
    return (convert(code, exact) - convert(zero, exact)).astype(real)


def _require_floats(*reals: Expr) -> None:
    if found := [each.dtype for each in reals if each.dtype not in dtypes.FLOATS]:
        raise TypeCheckError(f"needs floats for scales and real values, but got {found[0]}")


def _requantize_reference(data: Array, *parameters: Array, **attrs: Any) -> Any:
    old, old_zero, new, zero = (per_channel_reference(x, data, attrs["axis"]) for x in parameters)
    steps = (data.astype(float) - old_zero) * old / new
    rounded = round_.reference(steps) if attrs["rounding"] == "TONEAREST" else np.floor(steps + 0.5)
    return np.clip(np.nan_to_num(rounded + zero), *dtypes.limits(attrs["out_dtype"]))


@composite(
    "qnn.requantize",
    reference=_requantize_reference,
    samples=[
        case("i32[n, 3] in -999..999", "f32[3] in 0..1", "i32[]", "f32[] in 2..3", "i32[]"),
        *(
            case("i8[n]", np.float32(1), np.int32(0), np.float32(2), np.int32(1), rounding=rounding)
            for rounding in ("UPWARD", "TONEAREST")
        ),
    ],
)
def requantize(
    data: Expr,
    input_scale: Expr,
    input_zero_point: Expr,
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int = -1,
    rounding: str = "None",
    compute_dtype: str = "None",
    out_dtype: str = "int8",
) -> Expr:
    """The same real values under another scale and zero point.

    Halves round up, or with "TONEAREST" away from zero. The arithmetic is in float64 unless
    `compute_dtype` is "float32".
    """
    _require_floats(input_scale, output_scale)
    require_choice(rounding, ("None", "UPWARD", "TONEAREST"), "rounding")
    require_choice(compute_dtype, ("None", "int64", "float32", "float64"), "compute_dtype")
    if out_dtype not in dtypes.INTEGERS:
        raise TypeCheckError(f"needs an integer out_dtype, but got {out_dtype}")
    dtype = "float32" if compute_dtype == "float32" else "float64"
    old, new, zero = (
        in_dtype(per_channel(x, data, axis), dtype)
        for x in (input_scale, output_scale, output_zero_point)
    )
    wide = "int64" if dtypes.itemsize(data.dtype) > 2 else "int32"
    steps = in_dtype(data, wide) - in_dtype(per_channel(input_zero_point, data, axis), wide)
    exact = steps.astype(dtype) * (old / new)
    whole = round_(exact) if rounding == "TONEAREST" else floor(exact + 0.5)
    return (whole + zero).astype(out_dtype)
