"""Operators that cut regions from images and bring them to one size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Operand, Scalar, as_index, as_scalar, select
from relayvm.kernel.tensor import Index, Tensor, compute, unflatten
from relayvm.ops.core.operator import Floats, Integers, Numbers, op
from relayvm.ops.core.requirements import require, require_choice, same_size
from relayvm.ops.core.samples import Sample, case
from relayvm.ops.core.shapes import Array, checked_below, require_rank
from relayvm.ops.elementwise import round_, round_away
from relayvm.ops.image.sampling import (
    Tap,
    sample,
    sample_reference,
    taps_at,
    whole_index,
    working_dtype,
)
from relayvm.ops.nn.windows import PerAxis, layout_order, per_axis, relayout
from relayvm.sizes import Size


def _on_rois(data: str, pooled_size: PerAxis, spatial_scale: float, **attrs: Any) -> Sample:
    rois = np.array([[0, 1, 0.5, 9, 6.5], [1, -3, 2, 4, 30], [1, 5, 5, 5.2, 4]], "float32")
    return case(data, rois, pooled_size=pooled_size, spatial_scale=spatial_scale, **attrs)


def _image_number(number: Scalar, batch: Size) -> Scalar:
    return checked_below(number, batch, "has no image {} among {}")


def _image_reference(data: Array, layout: str, number: Any) -> Any:
    if number <= -1:
        raise IndexError(f"there is no image {number}")
    return data.transpose(layout_order(layout, "NCHW"))[int(number)].astype(float)


def _images(data: Tensor, layout: str, boxes: Tensor, columns: int) -> Tensor:
    """`data` channel-first, once it and the boxes have been checked."""
    data = relayout(data, layout, "NCHW")
    require_rank(boxes, 2, "boxes")
    same_size(boxes.shape[1], columns, "numbers of values given and needed for a box")
    require(sizes.product(data.shape[2:]) > 0, "cannot cut regions from an empty image")
    return data


def _crop_reference(data: Array, boxes: Array, box_indices: Array, **attrs: Any) -> Array:
    shape: Any = per_axis(attrs["crop_size"], 2, "crop_size")
    result = np.empty((len(boxes), data.shape[attrs["layout"].index("C")], *shape))
    for box, *place in np.ndindex(len(boxes), *shape):
        image = _image_reference(data, attrs["layout"], box_indices[box])
        last = np.array(image.shape[1:]) - 1
        start, end = boxes[box].reshape(2, 2) * last
        along = [p / (n - 1) if n > 1 else 0.5 for p, n in zip(place, shape, strict=True)]
        at = start + (end - start) * along
        if (at < 0).any() or (at > last).any():
            result[box, :, *place] = attrs["extrapolation_value"]
        else:
            at = at if attrs["method"] == "bilinear" else np.floor(at + 0.5)
            result[box, :, *place] = sample_reference(image, at, "linear", "edge")
    return result.transpose(layout_order("NCHW", attrs["layout"]))


@op(
    "image.crop_and_resize",
    reference=_crop_reference,
    samples=[
        case(
            "f32[2, 3, h, 6]",
            "f32[n, 4] in -0.2..1.2",
            "i32[n] in 0..2",
            crop_size=(3, 2),
            layout="NCHW",
            extrapolation_value=9,
        ),
        case(
            "u8[2, 5, 6, c]",
            "f32[3, 4] in 0..1",
            "i64[3] in 0..2",
            crop_size=(1, 4),
            layout="NHWC",
            method="nearest_neighbor",
            out_dtype="float32",
        ),
    ],
)
def crop_and_resize(
    data: Numbers,
    boxes: Floats,
    box_indices: Integers,
    *,
    crop_size: PerAxis,
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    out_dtype: str | None = None,
) -> Tensor:
    """Each box (y1, x1, y2, x2), from 0 to 1, cut from its image and resized to `crop_size`."""
    require_choice(method, ("bilinear", "nearest_neighbor"), "method")
    images, shape = _images(data, layout, boxes, 4), per_axis(crop_size, 2, "crop_size")
    require_rank(box_indices, 1, "box indices")
    count = same_size(boxes.shape[0], box_indices.shape[0], "numbers of boxes and indices")
    dtype = working_dtype(data, boxes)

    def position(i: Index, axis: int) -> Scalar:
        start, end = (boxes[i[0], side + axis].astype(dtype) for side in (0, 2))
        along = select(shape[axis] > 1, as_scalar(i[2 + axis], dtype) / (shape[axis] - 1), 0.5)
        return (start * (1 - along) + end * along) * (images.shape[2 + axis] - 1)

    def element(i: Index) -> Scalar:
        image = (as_index(_image_number(box_indices[i[0]], images.shape[0])), i[1])
        y, x = position(i, 0), position(i, 1)
        inside = (y >= 0) & (x >= 0) & (y <= images.shape[2] - 1) & (x <= images.shape[3] - 1)
        if method == "bilinear":
            value = sample(images, image, (y, x), "linear", "edge")
        else:
            nearest = scalar.floor(y + 0.5), scalar.floor(x + 0.5)
            value = sample(images, image, nearest, "nearest", "edge")
        return select(inside, value.astype(out_dtype or data.dtype), extrapolation_value)

    return relayout(compute((count, images.shape[1], *shape), element), "NCHW", layout)


class _Bins:
    """A nest that fills one bin of one region per task.

    Positions are worked out once, and then serve all channels.
    """

    def __init__(self, data: Tensor, rois: Tensor, pooled_size: PerAxis, layout: str) -> None:
        self.images = _images(data, layout, rois, 5)
        self.shape = per_axis(pooled_size, 2, "pooled_size")
        self.nest, self.dtype = NestBuilder(), working_dtype(data)
        batch, self.channels = self.images.shape[:2]
        self._order = layout_order("NCHW", layout)
        extents = (rois.shape[0], *self.shape)
        task = self.nest.tasks(sizes.product(extents), 30 * self.channels)
        self.roi, *self.place = unflatten(task, extents)
        shape = self._in_layout((rois.shape[0], self.channels, *self.shape))
        self._result = self.nest.output(shape, data.dtype)
        self._totals = self.nest.scratch([self.channels], self.dtype)
        self._image = self.nest.index(_image_number(rois[self.roi, 0], batch))
        x1, y1, x2, y2 = (rois[self.roi, column].astype(self.dtype) for column in range(1, 5))
        self.edges = [(y1, y2), (x1, x2)]

    def _in_layout(self, index: Index) -> Index:
        return tuple(index[axis] for axis in self._order)

    def pixel(self, channel: Size, y: Size, x: Size) -> Scalar:
        return self.images[self._image, channel, y, x].astype(self.dtype)

    def update(self, change: Callable[[Size, Scalar], Operand]) -> None:
        """Replace each channel's total with `change(channel, total)`."""
        with self.nest.loop(self.channels) as channel:
            self.nest.store(self._totals, channel, change(channel, self._totals[channel]))

    def finish(self, change: Callable[[Scalar], Scalar]) -> Tensor:
        with self.nest.loop(self.channels) as channel:
            value = change(self._totals[channel]).astype(self._result.dtype)
            self.nest.store(self._result, self._in_layout((self.roi, channel, *self.place)), value)
        return self.nest.result(self._result)


def _bins_reference(
    data: Array, rois: Array, attrs: dict[str, Any], pool: Callable[..., Any]
) -> Array:
    """Calls `pool` with an image, a region's first and last (y, x), a bin's place and the shape."""
    shape: Any = per_axis(attrs["pooled_size"], 2, "pooled_size")
    result = np.empty((len(rois), data.shape[attrs["layout"].index("C")], *shape))
    for roi, *place in np.ndindex(len(rois), *shape):
        start, end = (rois[roi, 1:] * attrs["spatial_scale"]).reshape(2, 2)[:, ::-1]
        image = _image_reference(data, attrs["layout"], rois[roi, 0])
        result[roi, :, *place] = pool(image, start, end, *np.array([place, shape], start.dtype))
    return result.transpose(layout_order("NCHW", attrs["layout"]))


def _align_reference(data: Array, rois: Array, **attrs: Any) -> Array:
    def weighted_corners(image: Array, at: Array) -> Any:
        last = np.array(image.shape[1:]) - 1
        if (at < -1).any() or (at > last + 1).any():
            return np.zeros((4, len(image)))
        past, low = np.modf(np.clip(at, 0, last))
        return [
            np.where(corner, past, 1 - past).prod()
            * image[:, *np.minimum(low + corner, last).astype(int)]
            for corner in np.ndindex(2, 2)
        ]

    def pool(image: Array, start: Array, end: Array, place: Array, shape: Array) -> Any:
        size = (end - start if attrs["aligned"] else np.maximum(end - start, 1)) / shape
        ratio = attrs["sample_ratio"]
        counts = [ratio if ratio > 0 else max(math.ceil(s), 0) for s in size]
        first = start - 0.5 * attrs["aligned"] + place * size
        points = [first + np.add(k, 0.5) * size / counts for k in np.ndindex(*counts)]
        if not points:
            return 0
        found = np.array([weighted_corners(image, at) for at in points])
        if attrs["mode"] == "max_corner":
            return found.max((0, 1))
        return found.sum(1).mean(0) if attrs["mode"] == "avg" else found.sum(1).max(0)

    return _bins_reference(data, rois, attrs, pool)


@dataclass(frozen=True)
class _Samples:
    """Evenly spaced positions across a bin, along one axis of the given length."""

    start: Scalar
    size: Scalar
    count: Scalar
    length: Size

    @contextmanager
    def taps(self, nest: NestBuilder) -> Iterator[list[Tap]]:
        """Visit the two pixels of each position. Far outside the image, they have no weight."""
        dtype, last = self.start.dtype, self.length - 1
        with nest.loop(as_index(self.count)) as number:
            middle = as_scalar(number, dtype) + 0.5
            at = self.start + middle * self.size / self.count.astype(dtype)
            is_near = (at >= -1) & (at <= self.length)
            found = taps_at(nest.let(scalar.minimum(scalar.maximum(at, 0), last)), "linear")
            yield [
                Tap(nest.index(sizes.clamp(pixel, 0, last)), nest.let(select(is_near, weight, 0)))
                for pixel, weight in found
            ]


@op(
    "vision.roi_align",
    reference=_align_reference,
    samples=[
        _on_rois("f32[2, c, h, 6]", (2, 3), 0.5),
        _on_rois("f32[2, 5, 6, c]", 2, 1.0, sample_ratio=2, layout="NHWC", mode="max"),
        _on_rois("f32[n, 2, 8, 6]", 2, 0.75, mode="max_corner", aligned=True),
    ],
)
def roi_align(
    data: Floats,
    rois: Floats,
    *,
    pooled_size: PerAxis,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str = "avg",
    aligned: bool = False,
) -> Tensor:
    """Each region (image, x1, y1, x2, y2) in bins, and each bin pooled from bilinear samples.

    Without a `sample_ratio`, a bin has about one sample per pixel. `aligned` puts the centres of
    the pixels at half coordinates. Mode "max_corner" is ONNX's "max": the greatest weighted pixel.
    """
    require_choice(mode, ("avg", "max", "max_corner"), "mode")
    bins = _Bins(data, rois, pooled_size, layout)
    nest = bins.nest

    def samples(axis: int) -> _Samples:
        start, end = (edge * spatial_scale for edge in bins.edges[axis])
        length = bins.images.shape[2 + axis]
        extent = end - start if aligned else scalar.maximum(end - start, 1)
        size = nest.let(extent / bins.shape[axis])
        count = as_scalar(sample_ratio, "int64")
        if sample_ratio <= 0:
            count = nest.let(scalar.maximum(scalar.ceil(size).astype("int64"), 0))
            # A wild coordinate would otherwise keep the kernel busy for ever.
            message = "has a bin of {} pixels in an image of {}"
            nest.check(count <= 1024 + 4 * length, message, count, length)
        first = nest.let(start - 0.5 * aligned + size * bins.place[axis])
        return _Samples(first, size, count, length)

    rows, columns = samples(0), samples(1)
    combine = Scalar.__add__ if mode == "avg" else scalar.maximum
    combine_corners = scalar.maximum if mode == "max_corner" else Scalar.__add__
    bins.update(lambda channel, total: 0 if mode == "avg" else -math.inf)
    with rows.taps(nest) as ys, columns.taps(nest) as xs:

        def add_sample(channel: Size, total: Scalar) -> Scalar:
            corners = [v * u * bins.pixel(channel, y, x) for y, v in ys for x, u in xs]
            return combine(total, reduce(combine_corners, corners))

        bins.update(add_sample)
    count = (rows.count * columns.count).astype(bins.dtype)
    return bins.finish(
        lambda total: select(count > 0, total / count if mode == "avg" else total, 0)
    )


def _pool_reference(data: Array, rois: Array, **attrs: Any) -> Array:
    def pool(image: Array, start: Array, end: Array, place: Array, shape: Array) -> Any:
        start, end = round_.reference(start), round_.reference(end)
        size = np.maximum(end - start + 1, 1) / shape
        edges = [start + np.floor(place * size), start + np.ceil((place + 1) * size)]
        first, last = np.maximum(edges, 0).astype(int)
        window = image[:, first[0] : last[0], first[1] : last[1]]
        return window.max((1, 2)) if window.size else 0

    return _bins_reference(data, rois, attrs, pool)


@op(
    "vision.roi_pool",
    reference=_pool_reference,
    samples=[
        _on_rois("f32[2, c, h, 6]", (2, 3), 0.5),
        _on_rois("f32[n, 9, 8, 3]", 2, 1.0, layout="NHWC"),
    ],
)
def roi_pool(
    data: Floats, rois: Floats, *, pooled_size: PerAxis, spatial_scale: float, layout: str = "NCHW"
) -> Tensor:
    """The greatest pixel in each bin of each region (image, x1, y1, x2, y2). An empty bin is 0."""
    bins = _Bins(data, rois, pooled_size, layout)
    nest = bins.nest

    def span(axis: int) -> list[Size]:
        start, end = (round_away(edge * spatial_scale) for edge in bins.edges[axis])
        size, place = scalar.maximum(end - start + 1, 1) / bins.shape[axis], bins.place[axis]
        edges = start + scalar.floor(size * place), start + scalar.ceil(size * (place + 1))
        length = bins.images.shape[2 + axis]
        return [nest.index(sizes.clamp(whole_index(edge), 0, length)) for edge in edges]

    (top, bottom), (left, right) = span(0), span(1)
    bins.update(lambda channel, total: -math.inf)
    with nest.loop(bottom, start=top) as y, nest.loop(right, start=left) as x:
        bins.update(lambda channel, total: scalar.maximum(total, bins.pixel(channel, y, x)))
    return bins.finish(lambda total: select((top < bottom) & (left < right), total, 0))
