"""Relay's resizing and upsampling operators, all of which are forms of `image.resize`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.core import Array, case, composite
from relayvm.ops.core.operator import Composite
from relayvm.ops.elementwise import floor
from relayvm.ops.image.resizing import NOTHING, resize, resize_reference
from relayvm.ops.nn.composing import expect_rank, in_dtype, in_shape, size_value
from relayvm.ops.nn.windows import PerAxis, per_axis, spatial_letters
from relayvm.sizes import Size, Symbol

_METHODS = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _general_attrs(
    count: int,
    size: PerAxis,
    layout: str,
    method: str,
    coordinate_transformation_mode: str,
    rounding_method: str = "",
    **others: Any,
) -> dict[str, Any]:
    """The attributes of `image.resize` for those of Relay's operators."""
    letters = spatial_letters(count)
    if not set(letters) <= set(layout):
        raise TypeCheckError(f'needs a layout with the axes {letters}, but got "{layout}"')
    usual = "round" if coordinate_transformation_mode == "align_corners" else "floor"
    return (
        resize.python_defaults
        | others
        | {
            "size": per_axis(size, count, "size"),
            "axes": [layout.index(letter) for letter in letters],
            "method": _METHODS.get(method, method),
            "coordinate_transformation_mode": coordinate_transformation_mode,
            "rounding_method": rounding_method or usual,
        }
    )


def _resized(data: Expr, roi: Expr, count: int, out_dtype: str | None = None, **attrs: Any) -> Expr:
    expect_rank(data, len(attrs["layout"]), f"data in layout {attrs['layout']}")
    is_exact = attrs["method"] == "nearest_neighbor" or data.dtype in dtypes.FLOATS
    source = data if is_exact else data.astype("float32")
    return in_dtype(
        resize(source, NOTHING, roi, **_general_attrs(count, **attrs)), out_dtype or data.dtype
    )


def _resized_reference(
    data: Array, roi: Any, count: int, out_dtype: Any = None, **attrs: Any
) -> Array:
    ends = np.zeros(2 * count) if roi is None else np.array(roi)
    return resize_reference(data, NOTHING.data, ends, **_general_attrs(count, **attrs))


def _resize(count: int) -> Composite:
    letters, others = spatial_letters(count), ", 3" * (count - 1)

    def definition(
        block: BlockBuilder,
        /,
        data: Expr,
        *,
        size: PerAxis,
        roi: Sequence[float] | None = None,
        layout: str = f"NC{letters}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        cubic_alpha: float = -0.5,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Expr:
        """Images resized by method "nearest_neighbor", "linear" or "cubic".

        With no `rounding_method`, positions are rounded under "align_corners", and else floored.
        """
        return _resized(
            data,
            Constant(np.zeros(2 * count) if roi is None else np.array(roi, float)),
            count,
            out_dtype,
            size=size,
            layout=layout,
            method=method,
            coordinate_transformation_mode=coordinate_transformation_mode,
            rounding_method=rounding_method,
            cubic_alpha=cubic_alpha,
            cubic_exclude=cubic_exclude,
            extrapolation_value=extrapolation_value,
        )

    samples = [
        case(f"f32[b, 2, m{others}]", size=(Symbol.named("n"), 5, 2)[:count]),
        case(
            f"u8[1, m{others}, 2]",
            size=4,
            layout=f"N{letters}C",
            method="cubic",
            cubic_exclude=1,
            out_dtype="float32",
        ),
        case(
            f"i8[1, 2, m{others}]",
            size=6,
            method="nearest_neighbor",
            coordinate_transformation_mode="align_corners",
        ),
        case(
            f"f32[1, 1, m{others}]",
            size=3,
            roi=[0.25] * count + [1.5] * count,
            coordinate_transformation_mode="tf_crop_and_resize",
        ),
    ]
    return composite(
        f"image.resize{count}d",
        reference=lambda data, roi, **attrs: _resized_reference(data, roi, count, **attrs),
        samples=samples,
        text_defaults={"rounding_method": "round"},
    )(definition)


resize1d, resize2d, resize3d = map(_resize, (1, 2, 3))


@composite(
    "dyn.image.resize2d",
    reference=lambda data, size, roi, **attrs: _resized_reference(
        data, roi, 2, size=size.tolist(), **attrs
    ),
    samples=[case("f32[n, 2, h, 4]", "i64[2] in 1..9", "f32[4]")],
    text_defaults={"rounding_method": "round"},
)
def dynamic_resize2d(
    block: BlockBuilder,
    /,
    data: Expr,
    size: Expr,
    roi: Expr,
    *,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
) -> Expr:
    """`image.resize2d`, with `size` and `roi` as tensors."""
    return _resized(
        data,
        roi,
        2,
        out_dtype,
        size=block.read_sizes(size, "size", signed=False),
        layout=layout,
        method=method,
        coordinate_transformation_mode=coordinate_transformation_mode,
        rounding_method=rounding_method,
        cubic_alpha=cubic_alpha,
        cubic_exclude=cubic_exclude,
        extrapolation_value=extrapolation_value,
    )


def _scaled_size(block: BlockBuilder, length: Size, scale: Expr | float) -> Size:
    """`length * scale`, rounded to the nearest whole number."""
    if isinstance(scale, Expr):
        exact = size_value(length, "float64") * in_shape(scale, ()).astype("float64")
        return block.read_sizes(floor(exact + 0.5).astype("int64"), "size", signed=False)[0]
    if not 0 < scale < math.inf:
        raise TypeCheckError(f"needs a positive scale, but got {scale}")
    ratio = _as_ratio(scale)
    return (2 * length * ratio.numerator + ratio.denominator) // (2 * ratio.denominator)


def _as_ratio(scale: float) -> Fraction:
    """The fraction that a scale stands for, in terms small enough for arithmetic on sizes."""
    return Fraction(scale).limit_denominator(1 << 20)


def _upsampled(
    block: BlockBuilder,
    data: Expr,
    scales: Sequence[Expr | float],
    layout: str,
    method: str,
    transform: str,
) -> Expr:
    expect_rank(data, len(layout), f"data in layout {layout}")
    axes = _general_attrs(len(scales), 0, layout, method, transform)["axes"]
    size = [
        _scaled_size(block, data.shape[a], scale) for a, scale in zip(axes, scales, strict=True)
    ]
    return _resized(
        data,
        NOTHING,
        len(scales),
        size=size,
        layout=layout,
        method=method,
        coordinate_transformation_mode=transform,
    )


def _upsampling_reference(data: Array, *scales: Any, **attrs: Any) -> Array:
    scales = scales or tuple(
        attrs.pop(f"scale_{axis}") for axis in "dhw" if f"scale_{axis}" in attrs
    )
    if "align_corners" in attrs:
        attrs["coordinate_transformation_mode"] = _transform(attrs.pop("align_corners"))
    lengths = [data.shape[attrs["layout"].index(axis)] for axis in spatial_letters(len(scales))]
    size = [
        math.floor(length * float(scale) + 0.5)
        for length, scale in zip(lengths, scales, strict=True)
    ]
    return _resized_reference(data, None, len(scales), size=size, **attrs)


def _transform(align_corners: bool) -> str:
    return "align_corners" if align_corners else "asymmetric"


@composite(
    "nn.upsampling",
    reference=_upsampling_reference,
    samples=[
        case("f32[n, 2, h, 3]", scale_h=2, scale_w=3),
        case("f32[1, h, 4, 2]", scale_h=1.5, scale_w=0.7, layout="NHWC", method="bilinear"),
        case("f32[1, 1, h, 4]", scale_h=2.0, method="bicubic", align_corners=True),
    ],
)
def upsampling(
    block: BlockBuilder,
    /,
    data: Expr,
    *,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Expr:
    """Images scaled by method "nearest_neighbor", "bilinear" or "bicubic"."""
    return _upsampled(block, data, (scale_h, scale_w), layout, method, _transform(align_corners))


@composite(
    "dyn.nn.upsampling",
    reference=_upsampling_reference,
    samples=[case("f32[1, 2, h, 3]", "f32[] in 1..3", "f64[] in 1..3", method="bilinear")],
)
def dynamic_upsampling(
    block: BlockBuilder,
    /,
    data: Expr,
    scale_h: Expr,
    scale_w: Expr,
    *,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> Expr:
    """`nn.upsampling`, with the scales as tensors."""
    return _upsampled(block, data, (scale_h, scale_w), layout, method, _transform(align_corners))


@composite(
    "nn.upsampling3d",
    reference=_upsampling_reference,
    samples=[
        case("f32[1, 2, d, 2, 3]", scale_d=2, scale_w=3),
        case("f32[1, 2, h, 3, 2]", scale_d=2, scale_h=0.5, layout="NDHWC", method="trilinear"),
    ],
)
def upsampling3d(
    block: BlockBuilder,
    /,
    data: Expr,
    *,
    scale_d: float = 1,
    scale_h: float = 1,
    scale_w: float = 1,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Expr:
    """Volumes scaled by method "nearest_neighbor" or "trilinear"."""
    scales = (scale_d, scale_h, scale_w)
    return _upsampled(block, data, scales, layout, method, coordinate_transformation_mode)


@composite(
    "dyn.nn.upsampling3d",
    reference=_upsampling_reference,
    samples=[case("f32[1, 2, d, 2, 3]", *["f32[] in 1..3"] * 3)],
)
def dynamic_upsampling3d(
    block: BlockBuilder,
    /,
    data: Expr,
    scale_d: Expr,
    scale_h: Expr,
    scale_w: Expr,
    *,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
) -> Expr:
    """`nn.upsampling3d`, with the scales as tensors."""
    scales = (scale_d, scale_h, scale_w)
    return _upsampled(block, data, scales, layout, method, coordinate_transformation_mode)
