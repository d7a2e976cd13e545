"""Resizing, one axis at a time. All of Relay's forms are calls of `image.resize`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.errors import TypeCheckError
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Constant, Expr, const
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, as_index, select
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Composite, Floats, Integers, composite, op
from relayvm.ops.core.requirements import require, require_choice, same_size
from relayvm.ops.core.samples import Sample, case
from relayvm.ops.core.shapes import Array, normalize_axes, normalize_axis, replaced, require_rank
from relayvm.ops.creation import iota
from relayvm.ops.elementwise import abs_, ceil, floor, logical_and, maximum, minimum, round_, where
from relayvm.ops.helpers import checked_shape, in_dtype, in_shape, on_axis, size_value
from relayvm.ops.image.sampling import cubic_far, cubic_near, filter_reference
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import swapped
from relayvm.ops.nn.windows import PerAxis, per_axis, spatial_letters
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import broadcast_to, expand_dims
from relayvm.ops.vm.checks import check
from relayvm.sizes import Size, Symbol

NOTHING = Constant(np.zeros(0, "float32"))  # Stands for `scales` or `roi` that are not given.

_EMPTY_AXIS = "cannot resize an empty axis to {}"
_RADII = {"nearest_neighbor": 0, "linear": 1, "cubic": 2}
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
    "tf_crop_and_resize",
)
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "floor": floor,
    "ceil": ceil,
    "round": round_,
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
}


def _resample_reference(data: Array, starts: Array, weights: Array, axis: int) -> Any:
    rows = np.moveaxis(data.astype(float), axis, -1)
    pixels = np.clip(starts[:, None] + np.arange(weights.shape[1]), 0, rows.shape[-1] - 1)
    return np.moveaxis(np.where(weights == 0, 0, rows[..., pixels] * weights).sum(-1), -1, axis)


@op(
    "image.resample",
    reference=_resample_reference,
    samples=[
        case("f32[n, 9]", "i64[m] in -3..9", "f32[m, 2]", axis=0),
        case("f32[n, 4]", "i64[8] in -3..5", "f32[8, 4]", axis=1),
        case("f32[2, 5]", "i64[m] in -3..9", "f32[m, k]", axis=1),
    ],
)
def resample(data: Floats, starts: Integers, weights: Floats, *, axis: int) -> Tensor:
    """Weighted sums of the runs that begin at `starts` on an axis, whose edges repeat."""
    axis = normalize_axis(axis, data.rank)
    require_rank(starts, 1, "starts")
    require_rank(weights, 2, "weights")
    length, taps = data.shape[axis], weights.shape[1]
    count = same_size(starts.shape[0], weights.shape[0], "numbers of starts and rows of weights")
    require((length > 0) | sizes.equal(count, 0), _EMPTY_AXIS, count)

    def element(i: Index) -> Scalar:
        def term(k: Index) -> Scalar:
            wanted, weight = starts[i[axis]].astype("int64") + k[0], weights[i[axis], k[0]]
            pixel = as_index(scalar.minimum(scalar.maximum(wanted, 0), length - 1))
            # A pixel with no weight must not pass on an infinity or a NaN.
            return select(scalar.equal(weight, 0), 0, weight * data[replaced(i, axis, pixel)])

        return term((0,)) + term((1,)) if taps == 2 else reduce_over("add", [taps], term)

    return compute(replaced(data.shape, axis, count), element)


@dataclass(frozen=True)
class _Axis:
    """One axis to resize. `scale` and the ends of `crop` are float64 tensors of rank 0."""

    number: int
    length: Size
    size: Size
    scale: Expr | None
    crop: tuple[Expr, Expr] | None

    def unscaled(self, distance: Expr) -> Expr:
        """A distance in the result, in pixels of the input. Whole quotients come out exact."""
        if self.scale is None:
            return distance * _real(self.length) / _real(self.size)
        return distance / self.scale

    def positions(self, transform: str) -> Expr:
        """Where in the input each pixel of the result lies."""
        pixel, last = iota(self.size, "float64"), _real(self.length - 1)
        steps, is_single = _real(sizes.maximum(self.size - 1, 1)), _real(sizes.equal(self.size, 1))
        if self.crop is not None:
            along = pixel / steps + is_single * 0.5
            return (self.crop[0] * (1 - along) + self.crop[1] * along) * last
        if transform == "align_corners":
            return pixel * last / steps
        if transform == "asymmetric":
            return self.unscaled(pixel)
        if transform == "half_pixel_symmetric":
            return self.unscaled(pixel - _real(self.size - 1) * 0.5) + last * 0.5
        centre = self.unscaled(pixel + 0.5)
        if transform == "tf_half_pixel_for_nn":
            return centre
        if transform == "pytorch_half_pixel":
            return (centre - 0.5) * (1 - is_single)
        return centre - 0.5

    def reach(self, radius: int) -> Size:
        """A bound on how far a filter reaches once it is stretched against aliasing."""
        # With a scale, the size was rounded, and may stand for half a pixel less.
        halves = 2 * self.size - (self.scale is not None)
        stretched = sizes.ceil_divide(2 * radius * self.length, sizes.maximum(halves, 1))
        return sizes.maximum(stretched, radius)


def _real(size: Size) -> Expr:
    return size_value(size, "float64")


def _repeats(axis: _Axis, method: str, transform: str, rounding: str) -> int | None:
    """How many times each pixel is repeated, if that is all that the resizing does."""
    if axis.scale is not None or transform.startswith("tf_"):
        return None
    if axis.size == axis.length:
        return 1
    factor = sizes.divide_exactly(axis.size, axis.length)
    is_centred = "half_pixel" in transform and rounding.startswith("round")
    is_floored = (transform, rounding) == ("asymmetric", "floor")
    is_plain = method == "nearest_neighbor" and (is_centred or is_floored)
    return factor if is_plain and isinstance(factor, int) else None


def _repeated(data: Expr, axis: _Axis, times: int) -> Expr:
    if times == 1:
        return data
    shape = replaced(data.shape, axis.number, axis.length, times)
    copies = broadcast_to(expand_dims(data, axis.number + 1), shape)
    return in_shape(copies, replaced(data.shape, axis.number, axis.size))


def _filtered(
    data: Expr,
    axis: _Axis,
    at: Expr,
    method: str,
    alpha: float,
    exclude_outside: bool,
    antialias: bool,
) -> Expr:
    reach = axis.reach(_RADII[method]) if antialias else _RADII[method]
    starts = floor(at) - _real(reach - 1)
    pixels = expand_dims(starts, 1) + iota(2 * reach, "float64")
    distance = abs_(pixels - expand_dims(at, 1))
    if antialias:
        distance = distance / maximum(axis.unscaled(_real(1)), 1)
    if method == "linear":
        weights = maximum(1 - distance, 0)
    else:
        near, far = cubic_near(distance, alpha), cubic_far(minimum(distance, 2), alpha)
        weights = where(distance < 1, near, far)
    if exclude_outside:
        weights = where(logical_and(pixels >= 0, pixels < _real(axis.length)), weights, 0)
    if exclude_outside or antialias:
        weights = weights / sum_(weights, 1, keepdims=True)
    taps = starts.astype("int64"), weights.astype(data.dtype)
    if antialias and 0 < axis.number == data.rank - 1:
        # Along the last axis each of the many taps would be a gather.
        return swapped(resample(swapped(data), *taps, axis.number - 1))
    return resample(data, *taps, axis.number)


def _positions_reference(
    length: int, size: int, scale: Fraction, crop: Any, transform: str
) -> list[Any]:
    half = Fraction(1, 2)

    def position(x: int) -> Any:
        along, centre = Fraction(x, size - 1) if size > 1 else half, (x + half) / scale
        return {
            "half_pixel": centre - half,
            "half_pixel_symmetric": centre - half + length * half * (1 - size / (length * scale)),
            "pytorch_half_pixel": centre - half if size > 1 else 0,
            "tf_half_pixel_for_nn": centre,
            "asymmetric": x / scale,
            "align_corners": along * (length - 1) if size > 1 else 0,
            "tf_crop_and_resize": (crop[0] + along * (crop[1] - crop[0])) * (length - 1),
        }[transform]

    return [position(x) for x in range(size)]


def _nearest_reference(at: Any, rounding: str) -> int:
    low = math.floor(at)
    thresholds = {"floor": False, "ceil": at > low, "round_prefer_floor": at - low > 0.5}
    return int(low + thresholds.get(rounding, at - low >= 0.5))


def _resize_reference(data: Array, scales: Array, roi: Array, **attrs: Any) -> Array:
    method, transform = attrs["method"], attrs["coordinate_transformation_mode"]
    result = data if method == "nearest_neighbor" else data.astype(float)
    outside = []
    for number, (axis, size) in enumerate(zip(attrs["axes"], attrs["size"], strict=True)):
        rows, length = np.moveaxis(result, axis, 0), result.shape[axis]
        if size and not length:
            raise ValueError("cannot resize an empty axis")
        scale = Fraction(float(scales[number])) if len(scales) else Fraction(size, length or 1)
        ends = roi.reshape(2, -1)[:, number] if len(roi) else (0, 1)
        crop = [Fraction(float(end)) for end in ends]
        resized = np.zeros((size, *rows.shape[1:]), rows.dtype)
        for x, at in enumerate(_positions_reference(length, size, scale, crop, transform)):
            if transform == "tf_crop_and_resize" and not 0 <= at <= length - 1:
                outside.append((axis, x))
            elif method == "nearest_neighbor":
                at = float(np.float32(at)) if len(scales) else at
                nearest = _nearest_reference(at, attrs["rounding_method"])
                resized[x] = rows[np.clip(nearest, 0, length - 1)]
            else:
                shrink = min(float(scale), 1) if attrs["antialias"] else 1
                pixels = np.arange(math.floor(at - 2 / shrink), math.ceil(at + 2 / shrink))
                distances = (pixels - float(at)) * shrink
                weights = filter_reference(distances, method, attrs["cubic_alpha"])
                if attrs["cubic_exclude"]:
                    weights = weights * ((pixels >= 0) & (pixels < length))
                pixels, weights = pixels[weights != 0].clip(0, length - 1), weights[weights != 0]
                resized[x] = np.tensordot(weights / weights.sum(), rows[pixels], 1)
        result = np.moveaxis(resized, 0, axis)
    for axis, x in outside:
        np.moveaxis(result, axis, 0)[x] = attrs["extrapolation_value"]
    return result


def _case(data: str, scales: Any = NOTHING.data, roi: Any = NOTHING.data, **attrs: Any) -> Sample:
    transform = attrs.pop("transform", "half_pixel")
    return case(data, scales, roi, coordinate_transformation_mode=transform, **attrs)


_N, _NEAREST = Symbol.named("n"), "nearest_neighbor"


@composite(
    "image.resize",
    reference=_resize_reference,
    samples=[
        *(_case("f32[2, m]", size=(_N,), axes=(1,), transform=each) for each in _TRANSFORMS[:-1]),
        *(
            _case("i8[m, 4]", size=(6, 12), axes=(0, 1), method=_NEAREST, rounding_method=each)
            for each in _ROUNDINGS
        ),
        _case("f32[m, 9]", size=(5, 4), axes=(0, 1), method="cubic", antialias=True),
        _case(
            "f16[9]",
            np.array([0.6], "f4"),
            size=(5,),
            axes=(0,),
            antialias=True,
            cubic_exclude=True,
        ),
        _case(
            "f32[9]", np.array([1.3], "f4"), size=(11,), axes=(0,), transform="half_pixel_symmetric"
        ),
        _case(
            "f32[9, 4]",
            roi="f32[4] in -0.3..1.3",
            size=(_N, 3),
            axes=(0, -1),
            transform="tf_crop_and_resize",
            extrapolation_value=7.0,
        ),
    ],
)
def resize(
    block: BlockBuilder,
    /,
    data: Expr,
    scales: Expr,
    roi: Expr,
    *,
    size: Sequence[Size],
    axes: Sequence[int],
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "floor",
    cubic_alpha: float = -0.5,
    cubic_exclude: bool = False,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
) -> Expr:
    """`data` with the given sizes on `axes`. The attributes mean what they do in `resize2d`.

    `scales` holds the factors from which the sizes were rounded, or is empty. `roi` holds all the
    starts and then all the ends for "tf_crop_and_resize", or is empty. `antialias` widens the
    filter on an axis that shrinks. Interpolation takes floats.
    """
    transform, count = coordinate_transformation_mode, len(axes)
    require_choice(method, list(_RADII), "method")
    require_choice(transform, _TRANSFORMS, "coordinate_transformation_mode")
    require_choice(rounding_method, list(_ROUNDINGS), "rounding_method")
    if len(size) != count:
        raise TypeCheckError(f"needs {count} sizes, but got {len(size)}")
    factors = [] if scales.shape == (0,) else _reals(scales, count, "scales")
    ends = _reals(roi, 2 * count, "roi") if transform == "tf_crop_and_resize" else []

    result = data.astype("float32") if data.dtype in dtypes.HALVES and _RADII[method] else data
    insides = []
    # Antialiasing is for images that shrink, so the batch and the channels then wait for that.
    numbered = enumerate(normalize_axes(axes, data.rank))
    for index, number in sorted(numbered, key=lambda pair: antialias and pair[1] < data.rank - 2):
        scale = factors[index] if factors else None
        crop = (ends[index], ends[count + index]) if ends else None
        axis = _Axis(number, data.shape[number], size[index], scale, crop)
        if times := _repeats(axis, method, transform, rounding_method):
            result = _repeated(result, axis, times)
            continue
        at = axis.positions(transform)
        if method == "nearest_neighbor":
            _require_pixels(block, axis)
            # A scale has float32's precision, so a position that close to a tie is one.
            near = at if axis.scale is None else at.astype("float32")
            result = take(result, _ROUNDINGS[rounding_method](near).astype("int64"), number)
        else:
            result = _filtered(result, axis, at, method, cubic_alpha, cubic_exclude, antialias)
        if crop:
            inside = logical_and(at >= 0, at <= _real(axis.length - 1))
            insides.append(on_axis(inside, result, number, "roi"))
    # This comes last, since interpolating along another axis would round the value.
    for inside in insides:
        result = where(inside, result, const(extrapolation_value, result.dtype))
    return in_dtype(result, data.dtype)


def _require_pixels(block: BlockBuilder, axis: _Axis) -> None:
    """Refuse an empty axis. `take` would find it only by reading, which an empty result skips."""
    has_pixels = (axis.length > 0) | sizes.equal(axis.size, 0)
    if not sizes.prove(has_pixels):
        block.emit(check(has_pixels, "image.resize", _EMPTY_AXIS, [axis.size]))


def _reals(vector: Expr, count: int, what: str) -> list[Expr]:
    vector = in_dtype(checked_shape(vector, (count,), what), "float64")
    return [take(vector, const(index), 0) for index in range(count)]


_METHOD_ALIASES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def _axes(layout: str, count: int) -> list[int]:
    letters = spatial_letters(count)
    if not set(letters) <= set(layout):
        raise TypeCheckError(f'needs a layout with the axes {letters}, but got "{layout}"')
    return [layout.index(letter) for letter in letters]


def _general_attrs(count: int, layout: str, **attrs: Any) -> dict[str, Any]:
    """The attributes of `image.resize` for those of Relay's operators."""
    usual = "round" if attrs["coordinate_transformation_mode"] == "align_corners" else "floor"
    attrs["axes"] = _axes(layout, count)
    attrs["size"] = per_axis(attrs["size"], count, "size")
    attrs["method"] = _METHOD_ALIASES.get(attrs["method"], attrs["method"])
    attrs["rounding_method"] = attrs.get("rounding_method") or usual
    return resize.python_defaults | attrs


def _resized(data: Expr, roi: Expr, count: int, out_dtype: str | None = None, **attrs: Any) -> Expr:
    require_rank(data, len(attrs["layout"]), f"data in layout {attrs['layout']}")
    is_exact = attrs["method"] == "nearest_neighbor" or data.dtype in dtypes.FLOATS
    source = data if is_exact else data.astype("float32")
    result = resize(source, NOTHING, roi, **_general_attrs(count, **attrs))
    return in_dtype(result, out_dtype or data.dtype)


def _resized_reference(data: Array, roi: Any, count: int, **attrs: Any) -> Array:
    ends = np.zeros(2 * count) if roi is None else np.array(roi)
    return _resize_reference(data, NOTHING.data, ends, **_general_attrs(count, **attrs))


def _resize(count: int) -> Composite:
    letters, others = spatial_letters(count), ", 3" * (count - 1)

    def definition(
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
    like=resize2d,
)
def dynamic_resize2d(
    block: BlockBuilder, /, data: Expr, size: Expr, roi: Expr, **attrs: Any
) -> Expr:
    """`image.resize2d`, with `size` and `roi` as tensors."""
    return _resized(data, roi, 2, size=block.read_sizes(size, "size", signed=False), **attrs)


def _scaled_size(block: BlockBuilder, length: Size, scale: Expr | float) -> Size:
    """`length * scale`, rounded to the nearest whole number."""
    if isinstance(scale, Expr):
        exact = size_value(length, "float64") * in_shape(scale, ()).astype("float64")
        return block.read_sizes(floor(exact + 0.5).astype("int64"), "size", signed=False)[0]
    if not 0 < scale < math.inf:
        raise TypeCheckError(f"needs a positive scale, but got {scale}")
    ratio = Fraction(scale).limit_denominator(1 << 20)  # Small enough for arithmetic on sizes.
    return (2 * length * ratio.numerator + ratio.denominator) // (2 * ratio.denominator)


def _upsampled(
    block: BlockBuilder,
    data: Expr,
    scales: Sequence[Expr | float],
    layout: str,
    method: str,
    transform: str,
) -> Expr:
    require_rank(data, len(layout), f"data in layout {layout}")
    lengths = [data.shape[axis] for axis in _axes(layout, len(scales))]
    size = [_scaled_size(block, *pair) for pair in zip(lengths, scales, strict=True)]
    attrs = {"layout": layout, "method": method, "coordinate_transformation_mode": transform}
    return _resized(data, NOTHING, len(scales), None, size=size, **attrs)


def _upsampling_reference(data: Array, *scales: Any, **attrs: Any) -> Array:
    scales = scales or tuple(attrs[f"scale_{axis}"] for axis in "dhw" if f"scale_{axis}" in attrs)
    if "align_corners" in attrs:
        attrs["coordinate_transformation_mode"] = _transform(attrs.pop("align_corners"))
    lengths = [data.shape[attrs["layout"].index(axis)] for axis in spatial_letters(len(scales))]
    size = [math.floor(n * float(scale) + 0.5) for n, scale in zip(lengths, scales, strict=True)]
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
    like=upsampling,
)
def dynamic_upsampling(
    block: BlockBuilder, /, data: Expr, scale_h: Expr, scale_w: Expr, **attrs: Any
) -> Any:
    """`nn.upsampling`, with the scales as tensors."""
    return upsampling.define(block, data, scale_h=scale_h, scale_w=scale_w, **attrs)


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
    like=upsampling3d,
)
def dynamic_upsampling3d(
    block: BlockBuilder, /, data: Expr, scale_d: Expr, scale_h: Expr, scale_w: Expr, **attrs: Any
) -> Any:
    """`nn.upsampling3d`, with the scales as tensors."""
    scales = {"scale_d": scale_d, "scale_h": scale_h, "scale_w": scale_w}
    return upsampling3d.define(block, data, **scales, **attrs)
