"""Pooling over sliding windows, over whole images and to a given size, and dilation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Scalar, as_scalar, flat_index, guard, identity_of, is_nan, maximum
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over, unflatten
from relayvm.ops.core.operator import Numbers, Primitive, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import Sample, case
from relayvm.ops.core.shapes import Array, elementwise, exact, reduce, require_rank
from relayvm.ops.nn.matmul import for_products
from relayvm.ops.nn.windows import (
    PerAxis,
    Window,
    is_inside,
    layout_order,
    make_windows,
    per_axis,
    positions,
    read_padded,
    reference_views,
    relayout,
    spatial_letters,
)
from relayvm.ops.reduction import max_, mean, mean_along, mean_dtype, quotient_reference
from relayvm.sizes import Size


def _pooled(operation: str, data: Tensor, windows: list[Window], ceil_mode: bool) -> Tensor:
    """Channel-first `data` combined over each window. Padding takes no part."""
    lengths = data.shape[2:]
    can_overhang = ceil_mode or any(w.before != 0 or w.after != 0 for w in windows)

    def element(i: Index) -> Scalar:
        def term(k: Index) -> Scalar:
            at = positions(windows, i[2:], k)
            if not can_overhang:
                return data[i[:2] + at]
            return read_padded(data, i[:2] + at, 2, len(at), identity_of(operation, data.dtype))

        return reduce_over(operation, [w.size for w in windows], term)

    counts = [w.count(n, ceil_mode=ceil_mode) for w, n in zip(windows, lengths, strict=True)]
    return compute((*data.shape[:2], *counts), element)


def _covered(window: Window, place: Size, length: Size, with_padding: bool) -> Size:
    """How many elements the window covers at one place."""
    low, high = (-window.before, length + window.after) if with_padding else (0, length)
    start = window.position(place, 0)
    first, end = (
        sizes.clamp(sizes.ceil_divide(edge - start, window.dilation), 0, window.size)
        for edge in (low, high)
    )
    return end - first


def pool_windows(count: int, attrs: Mapping[str, Any]) -> list[Window]:
    shape = per_axis(attrs["pool_size"], count, "pool_size")
    return make_windows(shape, attrs["strides"], attrs["dilation"], attrs["padding"])


def _summable(data: Array) -> Array:
    return exact(data.astype(mean_dtype(data.dtype.name)))


def _pool_reference(
    data: Array, layout: str, out_layout: str, ceil_mode: bool, **attrs: Any
) -> Any:
    first = f"NC{spatial_letters(data.ndim - 2)}"
    data = data.transpose(layout_order(layout, first))
    windows = pool_windows(data.ndim - 2, attrs)

    def views(array: Array, over: list[Window], fill: float) -> list[Array]:
        return [view for _, view in reference_views(array, over, fill, ceil_mode=ceil_mode)]

    if "count_include_pad" not in attrs:
        result = np.max(views(data, windows, dtypes.limits(data.dtype.name)[0]), axis=0)
    else:
        total = np.sum(views(_summable(data), windows, 0), axis=0)
        pads: Any = [(0, 0), (0, 0), *((w.before, w.after) for w in windows)]
        counted = np.pad(np.ones(data.shape), pads, constant_values=attrs["count_include_pad"])
        counts = np.sum(views(counted, [replace(w, before=0, after=0) for w in windows], 0), axis=0)
        result = quotient_reference(total, counts[tuple(map(slice, total.shape))])
    return result.transpose(layout_order(first, out_layout or layout))


def _samples(count: int) -> list[Sample]:
    last, others = f"N{spatial_letters(count)}C", ", 4" * (count - 1)
    return [
        case(f"f32[n, 2, m{others}]", pool_size=3, strides=2, padding=1),
        case(f"f32[1, m{others}, 9]", pool_size=2, strides=2, ceil_mode=True, layout=last),
        case(f"f32[1, n, 7{others}]", pool_size=2, dilation=2),
    ]


def _max_pool(count: int) -> Primitive:
    first, ones = f"NC{spatial_letters(count)}", (1,) * count

    def definition(
        data: Tensor,
        *,
        pool_size: PerAxis = ones,
        strides: PerAxis = ones,
        dilation: PerAxis = ones,
        padding: PerAxis = (0,) * count,
        layout: str = first,
        out_layout: str = "",
        ceil_mode: bool = False,
    ) -> Tensor:
        """The greatest element in each window."""
        windows = make_windows(per_axis(pool_size, count, "pool_size"), strides, dilation, padding)
        result = _pooled("maximum", relayout(data, layout, first), windows, ceil_mode)
        return relayout(result, first, out_layout or layout)

    name = f"nn.max_pool{count}d"
    return op(name, reference=_pool_reference, samples=_samples(count))(definition)


MAX_POOLS = {count: _max_pool(count) for count in (1, 2, 3)}


def _avg_pool(count: int) -> Primitive:
    first, others = f"NC{spatial_letters(count)}", ", 4" * (count - 1)

    def definition(data: Numbers, *, count_include_pad: bool = False, **attrs: Any) -> Tensor:
        """The mean of each window. That of integers is rounded towards 0."""
        data, windows = relayout(data, attrs["layout"], first), pool_windows(count, attrs)
        is_whole = data.dtype in dtypes.INTEGERS
        terms = elementwise(lambda x: x.astype(mean_dtype(data.dtype)), data) if is_whole else data
        total = _pooled("add", terms, windows, attrs["ceil_mode"])

        def element(i: Index) -> Scalar:
            each = zip(windows, i[2:], data.shape[2:], strict=True)
            *others, last = (_covered(*axis, count_include_pad) for axis in each)
            whole, part = (
                as_scalar(sizes.product([*others, n]), total.dtype)
                for n in (windows[-1].size, last)
            )
            if is_whole:  # A window that meets only padding gives 0.
                return (total[i] / maximum(part, 1)).astype(data.dtype)
            if whole is part:
                return total[i] / whole
            # Counting lane by lane is slow, and needed only at the ends of a row.
            ends = tuple(windows[-1].position(i[-1], k) for k in (0, windows[-1].size - 1))
            return total[i] / guard(is_inside(ends, data.shape[-1:] * 2), whole, part)

        result = compute(total.shape, element)
        return relayout(result, first, attrs["out_layout"] or attrs["layout"])

    overhanging = {"pool_size": 3, "strides": 2, "padding": 1, "ceil_mode": True}
    padded = case(f"f32[1, 2, m{others}]", **overhanging, count_include_pad=True)
    whole = case(f"i8[1, 2, m{others}] in -128..128", **overhanging)
    name, samples = f"nn.avg_pool{count}d", [*_samples(count), padded, whole]
    return op(name, reference=_pool_reference, samples=samples, like=MAX_POOLS[count])(definition)


AVG_POOLS = {count: _avg_pool(count) for count in (1, 2, 3)}


def _global_pool(name: str, rule: Any, combine: Primitive) -> Primitive:
    def definition(data: Numbers, *, layout: str = "NCHW", out_layout: str = "") -> Tensor:
        """One value for each image and channel, with height and width kept as 1."""
        return relayout(rule(relayout(data, layout, "NCHW"), (2, 3)), "NCHW", out_layout or layout)

    def reference(data: Array, layout: str, out_layout: str) -> Any:
        first = data.transpose(layout_order(layout, "NCHW"))
        result = combine.reference(first, axis=(2, 3), keepdims=True, exclude=False)
        return result.transpose(layout_order("NCHW", out_layout or layout))

    samples = [
        case("f32[n, 2, h, 3]"),
        case("f32[2, h, w, 9]", layout="NHWC"),
        case("u8[1, n, 3, 5]"),
    ]
    return op(name, reference=reference, samples=samples)(definition)


global_max_pool2d = _global_pool(
    "nn.global_max_pool2d",
    lambda x, axes: reduce("maximum", x, axes),
    max_,
)
global_avg_pool2d = _global_pool("nn.global_avg_pool2d", mean_along, mean)


def _indices_reference(
    data: Array, pool_size: Sequence[int], ceil_mode: bool, column_major: bool, **steps: Any
) -> Any:
    windows, spatial = make_windows(pool_size, **steps), range(2, data.ndim)
    order = [0, 1, *(reversed(spatial) if column_major else spatial)]
    numbers = np.arange(data.size).reshape(data.transpose(order).shape).transpose(order)
    values, places = (
        np.stack([view for _, view in reference_views(array, windows, fill, ceil_mode=ceil_mode)])
        for array, fill in ((data.astype(float), -np.inf), (numbers, -1))
    )
    # Padding ranks below every element, even one that is minus infinity.
    best = np.where(places < 0, -np.inf, np.maximum(values, np.finfo(float).min)).argmax(0)
    return np.take_along_axis(places, best[None], 0)[0]


@op(
    "nn.max_pool_indices",
    reference=_indices_reference,
    samples=[
        case("f32[n, 2, m]", pool_size=(3,), strides=2, padding=1),
        case(
            "i8[2, 2, h, 5] in 0..3", pool_size=(2, 2), strides=2, ceil_mode=True, column_major=True
        ),
    ],
)
def max_pool_indices(
    data: Tensor,
    *,
    pool_size: Sequence[Size],
    strides: PerAxis = 1,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    column_major: bool = False,
) -> Tensor:
    """The flat position in channel-first `data` of each window's first greatest element.

    With `column_major`, the first axis of an image varies fastest. An empty window gives -1.
    """
    require_rank(data, 2 + len(pool_size), "data")
    windows, lengths = make_windows(pool_size, strides, dilation, padding), data.shape[2:]
    counts = [w.count(n, ceil_mode=ceil_mode) for w, n in zip(windows, lengths, strict=True)]
    order = slice(None, None, -1 if column_major else 1)

    nest = NestBuilder()
    found = nest.output((*data.shape[:2], *counts), "int64")
    task = nest.tasks(sizes.product(data.shape[:2]), 4 * sizes.product([*counts, *pool_size]))
    image = unflatten(task, data.shape[:2])
    with nest.loops(counts) as place:
        best, chosen = nest.variable(0, data.dtype), nest.variable(-1)
        with nest.loops(pool_size) as offset:
            at = positions(windows, place, offset)
            with nest.if_(is_inside(at, lengths)):
                value = nest.let(data[image + at])
                with nest.if_((chosen < 0) | ~(is_nan(best) | (value <= best))):
                    position = task * sizes.product(lengths) + flat_index(at[order], lengths[order])
                    nest.assign(best, value)
                    nest.assign(chosen, as_scalar(position, "int64"))
        nest.store(found, image + place, chosen)
    return nest.result(found)


def _output_shape(lengths: Sequence[Size], output_size: PerAxis | None) -> tuple[Size, ...]:
    if output_size is None or output_size == ():
        return tuple(lengths)
    return per_axis(output_size, len(lengths), "output_size")


def _start(place: Size, length: Size, count: Size) -> Size:
    return sizes.floor_divide(place * length, count)


def _width(place: Size, length: Size, count: Size) -> Size:
    return sizes.ceil_divide((place + 1) * length, count) - _start(place, length, count)


def _max_width(length: Size, count: Size) -> Size:
    exact = sizes.divide_exactly(length, count)
    return length // sizes.maximum(count, 1) + 2 if exact is None else exact


def _adaptively_pooled(data: Tensor, counts: Sequence[Size], is_mean: bool) -> Tensor:
    lengths, operation = data.shape[2:], "add" if is_mean else "maximum"
    wide = mean_dtype(data.dtype) if is_mean or data.dtype in dtypes.HALVES else data.dtype

    def element(i: Index) -> Scalar:
        starts = list(map(_start, i[2:], lengths, counts))
        widths = list(map(_width, i[2:], lengths, counts))

        def term(k: Index) -> Scalar:
            at = [start + offset for start, offset in zip(starts, k, strict=True)]
            value = data[(*i[:2], *at)].astype(wide)
            is_covered = sizes.product(map(sizes.less, k, widths))
            return guard(is_covered, value, identity_of(operation, wide))

        total = reduce_over(operation, list(map(_max_width, lengths, counts)), term)
        return (total / sizes.product(widths) if is_mean else total).astype(data.dtype)

    return compute((*data.shape[:2], *counts), element)


def _adaptive_pool(kind: str, count: int) -> Primitive:
    letters = spatial_letters(count)
    first = f"NC{letters}"

    def definition(
        data: Numbers,
        *,
        output_size: PerAxis | None = None,
        layout: str = first,
        out_layout: str = "",
    ) -> Tensor:
        """`data` pooled to `output_size`, which by default is its own size."""
        data = relayout(data, layout, first)
        counts = _output_shape(data.shape[2:], output_size)
        for length, wanted in zip(data.shape[2:], counts, strict=True):
            require((length > 0) | sizes.equal(wanted, 0), "cannot pool an empty axis")
        result = _adaptively_pooled(data, counts, kind == "avg")
        return relayout(result, first, out_layout or layout)

    def reference(data: Array, output_size: PerAxis | None, layout: str, out_layout: str) -> Any:
        data = _summable(data.transpose(layout_order(layout, first)))
        counts: Any = _output_shape(data.shape[2:], output_size)
        result = np.empty((*data.shape[:2], *counts), data.dtype)
        for place in np.ndindex(counts):
            window = [
                slice(math.floor(at * length / n), math.ceil((at + 1) * length / n))
                for at, length, n in zip(place, data.shape[2:], counts, strict=True)
            ]
            part, axes = data[:, :, *window], tuple(range(2, data.ndim))
            combine = mean if kind == "avg" else max_
            result[:, :, *place] = combine.reference(part, axis=axes, keepdims=False, exclude=False)
        return result.transpose(layout_order(first, out_layout or layout))

    others = ", 4" * (count - 1)
    samples = [
        case(f"f32[n, 2, m{others}]", output_size=3),
        case(f"f32[1, m{others}, 9]", output_size=1, layout=f"N{letters}C"),
        case(f"f16[1, 2, m{others}]"),
        case(f"i8[1, n, 5{others}] in -128..128", output_size=2),
    ]
    return op(f"nn.adaptive_{kind}_pool{count}d", reference=reference, samples=samples)(definition)


ADAPTIVE_MAX_POOLS = {count: _adaptive_pool("max", count) for count in (1, 2, 3)}
ADAPTIVE_AVG_POOLS = {count: _adaptive_pool("avg", count) for count in (1, 2, 3)}


def _dilation_reference(data: Array, weight: Array, **attrs: Any) -> Any:
    data = for_products(data, attrs["out_dtype"])
    data = data.transpose(layout_order(attrs["data_layout"], "NCHW"))
    weight = weight.transpose(layout_order(attrs["kernel_layout"], "IHW"))
    windows = make_windows(weight.shape[1:], attrs["strides"], attrs["dilations"], attrs["padding"])
    sums = [view + weight[:, *at, None, None] for at, view in reference_views(data, windows, 0)]
    return np.max(sums, axis=0).transpose(layout_order("NCHW", attrs["data_layout"]))


@op(
    "image.dilation2d",
    reference=_dilation_reference,
    samples=[
        case("f32[n, 3, h, 5]", "f32[3, 2, 2]", padding=1, strides=(2, 1)),
        case(
            "i8[1, 6, 5, c]",
            "i8[2, 3, c]",
            dilations=2,
            data_layout="NHWC",
            kernel_layout="HWI",
            out_dtype="int32",
        ),
    ],
)
def dilation2d(
    data: Numbers,
    weight: Numbers,
    *,
    strides: PerAxis = (1, 1),
    padding: PerAxis = (0, 0),
    dilations: PerAxis = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str = "",
) -> Tensor:
    """The greatest sum of a pixel and its weight in each window. Padding counts as 0."""
    data, weight = relayout(data, data_layout, "NCHW"), relayout(weight, kernel_layout, "IHW")
    channels = same_size(data.shape[1], weight.shape[0], "channels in the data and the weight")
    windows, lengths = make_windows(weight.shape[1:], strides, dilations, padding), data.shape[2:]
    dtype = out_dtype or data.dtype

    def element(i: Index) -> Scalar:
        def term(k: Index) -> Scalar:
            at = positions(windows, i[2:], k)
            pixel = guard(is_inside(at, lengths), data[i[:2] + at], 0)
            return pixel.astype(dtype) + weight[(i[1], *k)].astype(dtype)

        return reduce_over("maximum", weight.shape[1:], term)

    shape = (data.shape[0], channels, *map(Window.count, windows, lengths))
    return relayout(compute(shape, element), "NCHW", data_layout)
