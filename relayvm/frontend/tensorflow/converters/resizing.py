"""Resizing and cropping images. As in TensorFlow, positions are worked out in float32."""

from __future__ import annotations

from collections.abc import Iterator

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes import resampling
from relayvm.frontend.recipes.resampling import Filter, filtered
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.core import require_choice, require_rank
from relayvm.ops.creation import iota
from relayvm.ops.helpers import checked_shape, in_dtype, on_axis, size_value
from relayvm.ops.image import regions
from relayvm.ops.reduction import all_
from relayvm.sizes import Size

_CUBIC_STEPS = 1024  # TensorFlow looks its cubic weights up in a table of this length.


def _new_sizes(block: Builder, x: Expr, size: Expr) -> tuple[Size, ...]:
    require_rank(x, 4, "images")
    return block.read_sizes(checked_shape(size, [2], "the size"), "size", signed=False)


def _axes(
    block: Builder, x: Expr, size: Expr, align_corners: bool, half_pixel_centers: bool = False
) -> Iterator[tuple[int, Expr, Expr]]:
    """For the height and the width: the axis, the numbers of the new pixels, and their step."""
    if align_corners and half_pixel_centers:
        raise ParseError("align_corners and half_pixel_centers exclude each other")
    for axis, new in enumerate(_new_sizes(block, x, size), 1):
        less = sizes.less(1, new) if align_corners else 0
        step = size_value(x.shape[axis] - less, "float32") / size_value(new - less, "float32")
        yield axis, iota(new, "float32"), step


@converts("ResizeNearestNeighbor")
def resize_nearest(
    block: Builder, /, x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool
) -> Expr:
    for axis, pixel, step in _axes(block, x, size, align_corners, half_pixel_centers):
        at = (pixel + 0.5 if half_pixel_centers else pixel) * step
        at = ops.round_(at) if align_corners else at
        x = resampling.nearest(x, axis, at, is_even=not align_corners)
    return x


@converts("ResizeBilinear")
def resize_bilinear(
    block: Builder, /, x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool
) -> Expr:
    x, (weight, _) = in_dtype(x, "float32"), resampling.TRIANGLE
    for axis, pixel, step in _axes(block, x, size, align_corners, half_pixel_centers):
        if pixel.shape[0] != x.shape[axis]:
            at = (pixel + 0.5) * step - 0.5 if half_pixel_centers else pixel * step
            x = filtered(x, axis, at, weight, 1, repeats_edges=True)
    return x


@converts("ResizeBicubic")
def resize_bicubic(
    block: Builder, /, x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool
) -> Expr:
    x, kind = in_dtype(x, "float32"), resampling.cubic(-0.5 if half_pixel_centers else -0.75)
    for axis, pixel, step in _axes(block, x, size, align_corners, half_pixel_centers):
        at = (pixel + 0.5) * step - 0.5 if half_pixel_centers else pixel * step
        at = ops.floor(at) + ops.round_even((at - ops.floor(at)) * _CUBIC_STEPS) / _CUBIC_STEPS
        x = filtered(x, axis, at, kind.weight, 2, repeats_edges=not half_pixel_centers)
    return x


@converts("ResizeArea")
def resize_area(block: Builder, /, x: Expr, size: Expr, *, align_corners: bool) -> Expr:
    x = in_dtype(x, "float32")
    for axis, pixel, step in _axes(block, x, size, align_corners):
        x = _by_area(x, axis, pixel, step)
    return x


def _by_area(x: Expr, axis: int, pixel: Expr, step: Expr) -> Expr:
    def overlap(distance: Expr) -> Expr:
        return ops.minimum(ops.clip((step + 1) / 2 - distance, 0, 1), step)

    reach = x.shape[axis] // (2 * sizes.maximum(pixel.shape[0] - 1, 1)) + 2
    return filtered(x, axis, (pixel + 0.5) * step - 0.5, overlap, reach, repeats_edges=True)


def _mitchell(x: Expr) -> Expr:
    near, far = (7 / 6 * x - 2) * x * x + 8 / 9, ((2 - 7 / 18 * x) * x - 10 / 3) * x + 16 / 9
    return ops.where(x < 1, near, ops.where(x < 2, far, 0))


_FILTERS = {
    **{f"lanczos{radius}": resampling.lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": Filter(lambda x: ops.where(x < 1.5, ops.exp(-2 * x * x), 0), 1.5),
    "box": Filter(lambda x: (ops.sign(0.5 - x) + 1) / 2, 1),
    "triangle": resampling.TRIANGLE,
    "keyscubic": resampling.cubic(-0.5),
    "mitchellcubic": Filter(_mitchell, 2),
}


@converts("ScaleAndTranslate")
def scale_and_translate(
    block: Builder,
    /,
    x: Expr,
    size: Expr,
    scale: Expr,
    translation: Expr,
    *,
    kernel_type: str,
    antialias: bool,
) -> Expr:
    require_choice(kernel_type.lower(), list(_FILTERS), "kernel_type")
    weight, radius = _FILTERS[kernel_type.lower()]
    scale = block.checked(scale, all_(scale > 0), "the scales must be positive")

    def along(x: Expr, axis: int, new: Size) -> Expr:
        step = 1 / take_one(scale, axis - 1)
        centres = (iota(new, "float32") + 0.5) * step - step * take_one(translation, axis - 1)
        stretch = ops.maximum(step, 1) if antialias else size_value(1, "float32")
        length = size_value(x.shape[axis], "float32")
        farthest = ops.minimum(ops.ceil(stretch * radius), length + 1)
        reach = block.read_size(farthest.astype("int64"), "reach", signed=False)
        result = filtered(x, axis, centres - 0.5, lambda d: weight(d * (1 / stretch)), reach)
        is_inside = ops.logical_and(centres >= 0, centres <= length)
        return ops.where(on_axis(is_inside, result, axis, "the size"), result, 0)

    height, width = _new_sizes(block, x, size)
    return along(along(in_dtype(x, "float32"), 1, height), 2, width)


@converts("CropAndResize")
def crop_and_resize(
    block: Builder,
    /,
    x: Expr,
    boxes: Expr,
    box_indices: Expr,
    size: Expr,
    *,
    method: str,
    extrapolation_value: float,
) -> Expr:
    return regions.crop_and_resize(
        x,
        boxes,
        box_indices,
        crop_size=_new_sizes(block, x, size),
        layout="NHWC",
        method="nearest_neighbor" if method == "nearest" else method,
        extrapolation_value=extrapolation_value,
        out_dtype="float32",
    )
