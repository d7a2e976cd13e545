"""Sums, elementwise products and concatenation of tensors that each have their own scale.

As in TVM, an operand is rounded to the result's scale before it is added.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.ir.expr import Expr
from relayvm.ops import shape
from relayvm.ops.core.operator import Composite, composite
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array
from relayvm.ops.elementwise import floor
from relayvm.ops.helpers import in_dtype, in_shape
from relayvm.ops.qnn.conversions import per_channel, per_channel_reference, requantize

GRID = ("f32[] in 0.05..0.1", "i32[] in 0..20")  # A sample's scale and zero point.


def _real(data: Expr, scale: Expr, zero: Expr, axis: int) -> Expr:
    if data.dtype not in dtypes.INTEGERS:
        raise TypeCheckError(f"needs quantised operands, but got {data.dtype}")
    scale, zero = (in_dtype(per_channel(x, data, axis), "float64") for x in (scale, zero))
    return (data.astype("float64") - zero) * scale


def _real_reference(data: Array, scale: Array, zero: Array, axis: int) -> Any:
    scale, zero = (per_channel_reference(x, data, axis).astype(float) for x in (scale, zero))
    return (data - zero) * scale


def _binary(name: str, combine: Callable[[Any, Any], Any], meaning: str) -> Composite:
    def steps(left: Any, right: Any, scale: Any, round_down: Callable[[Any], Any]) -> Any:
        if combine is operator.mul:
            return round_down(left * right / scale + 0.5)
        return combine(round_down(left / scale + 0.5), round_down(right / scale + 0.5))

    def definition(
        lhs: Expr,
        rhs: Expr,
        lhs_scale: Expr,
        lhs_zero_point: Expr,
        rhs_scale: Expr,
        rhs_zero_point: Expr,
        output_scale: Expr,
        output_zero_point: Expr,
        *,
        lhs_axis: int = -1,
        rhs_axis: int = -1,
    ) -> Expr:
        left = _real(lhs, lhs_scale, lhs_zero_point, lhs_axis)
        right = _real(rhs, rhs_scale, rhs_zero_point, rhs_axis)
        scale, zero = (
            in_dtype(in_shape(x, ()), "float64") for x in (output_scale, output_zero_point)
        )
        total: Expr = steps(left, right, scale, floor) + zero
        return total.astype(lhs.dtype)

    def reference(lhs: Array, rhs: Array, *grids: Array, lhs_axis: int, rhs_axis: int) -> Any:
        left = _real_reference(lhs, grids[0], grids[1], lhs_axis)
        right = _real_reference(rhs, grids[2], grids[3], rhs_axis)
        total = steps(left, right, grids[4].item(), np.floor) + grids[5].item()
        return np.clip(np.nan_to_num(total), *dtypes.limits(lhs.dtype.name))

    definition.__doc__ = f"The {meaning} of the real values, in the dtype of `lhs`, saturated."
    by_row = ("f32[3] in 0.05..0.1", "i32[3] in 0..20")
    samples = [
        case("u8[n, 9] in 0..256", "u8[9] in 0..256", *GRID * 3),
        case("i8[3, n]", "i8[3, n]", *by_row, *GRID * 2, lhs_axis=0),
    ]
    return composite(f"qnn.{name}", reference=reference, samples=samples)(definition)


add = _binary("add", operator.add, "sum")
subtract = _binary("subtract", operator.sub, "difference")
mul = _binary("mul", operator.mul, "product")


def _concatenate_reference(data: Any, scales: Any, zeros: Any, *grid: Array, axis: int) -> Any:
    attrs = {"axis": -1, "rounding": "None", "out_dtype": data[0].dtype.name}
    operands = zip(data, scales, zeros, strict=True)
    return np.concatenate([requantize.reference(*each, *grid, **attrs) for each in operands], axis)


@composite(
    "qnn.concatenate",
    reference=_concatenate_reference,
    samples=[case(["i8[n, 2]", "i8[n, m]"], [GRID[0]] * 2, [GRID[1]] * 2, *GRID, axis=1)],
)
def concatenate(
    data: Sequence[Expr],
    input_scales: Sequence[Expr],
    input_zero_points: Sequence[Expr],
    output_scale: Expr,
    output_zero_point: Expr,
    *,
    axis: int,
) -> Expr:
    """The tensors, each requantised to the result's scale and zero point, joined along an axis."""
    if not len(data) == len(input_scales) == len(input_zero_points):
        raise TypeCheckError("needs a scale and a zero point for each tensor")
    operands = zip(data, input_scales, input_zero_points, strict=True)
    grid = output_scale, output_zero_point
    return shape.concatenate([requantize(*x, *grid, out_dtype=x[0].dtype) for x in operands], axis)
