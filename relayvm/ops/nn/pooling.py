"""Pooling over sliding windows, and over whole images."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from relayvm import dtypes, sizes
from relayvm.kernel.scalar import identity_of
from relayvm.ops.core import (
    Array,
    Floats,
    Index,
    Scalar,
    Tensor,
    case,
    compute,
    op,
    reduce,
    reduce_over,
)
from relayvm.ops.core.operator import Primitive
from relayvm.ops.core.samples import Sample
from relayvm.ops.nn.windows import (
    PerAxis,
    Window,
    layout_order,
    make_windows,
    per_axis,
    positions,
    read_padded,
    reference_views,
    relayout,
    spatial_letters,
)
from relayvm.ops.reduction import mean_along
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

    counts = [
        w.count(length, ceil_mode=ceil_mode) for w, length in zip(windows, lengths, strict=True)
    ]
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


def _windows(count: int, attrs: dict[str, Any]) -> list[Window]:
    shape = per_axis(attrs["pool_size"], count, "pool_size")
    return make_windows(shape, attrs["strides"], attrs["dilation"], attrs["padding"])


def _reference(data: Array, layout: str, out_layout: str, ceil_mode: bool, **attrs: Any) -> Any:
    first = f"NC{spatial_letters(data.ndim - 2)}"
    data = data.transpose(layout_order(layout, first))
    windows = _windows(data.ndim - 2, attrs)

    def views(array: Array, over: list[Window], fill: float) -> list[Array]:
        return [view for _, view in reference_views(array, over, fill, ceil_mode=ceil_mode)]

    if "count_include_pad" not in attrs:
        result = np.max(views(data, windows, dtypes.limits(data.dtype.name)[0]), axis=0)
    else:
        total = np.sum(views(data.astype(float), windows, 0), axis=0)
        pads: Any = [(0, 0), (0, 0), *((w.before, w.after) for w in windows)]
        counted = np.pad(np.ones(data.shape), pads, constant_values=attrs["count_include_pad"])
        counts = np.sum(views(counted, [replace(w, before=0, after=0) for w in windows], 0), axis=0)
        result = total / counts[tuple(map(slice, total.shape))]
    return result.transpose(layout_order(first, out_layout or layout))


def _samples(count: int) -> list[Sample]:
    letters, others = spatial_letters(count), ", 4" * (count - 1)
    return [
        case(f"f32[n, 2, m{others}]", pool_size=3, strides=2, padding=1),
        case(
            f"f32[1, m{others}, 9]", pool_size=2, strides=2, ceil_mode=True, layout=f"N{letters}C"
        ),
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

    return op(f"nn.max_pool{count}d", reference=_reference, samples=_samples(count))(definition)


def _avg_pool(count: int) -> Primitive:
    first, ones = f"NC{spatial_letters(count)}", (1,) * count

    def definition(
        data: Floats,
        *,
        pool_size: PerAxis = ones,
        strides: PerAxis = ones,
        dilation: PerAxis = ones,
        padding: PerAxis = (0,) * count,
        layout: str = first,
        out_layout: str = "",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Tensor:
        """The mean of each window."""
        data = relayout(data, layout, first)
        windows = make_windows(per_axis(pool_size, count, "pool_size"), strides, dilation, padding)
        total = _pooled("add", data, windows, ceil_mode)

        def element(i: Index) -> Scalar:
            each = zip(windows, i[2:], data.shape[2:], strict=True)
            return total[i] / sizes.product(
                _covered(w, at, n, count_include_pad) for w, at, n in each
            )

        return relayout(compute(total.shape, element), first, out_layout or layout)

    padded = case(
        f"f32[1, 2, m{', 4' * (count - 1)}]",
        pool_size=3,
        strides=2,
        padding=1,
        ceil_mode=True,
        count_include_pad=True,
    )
    return op(f"nn.avg_pool{count}d", reference=_reference, samples=[*_samples(count), padded])(
        definition
    )


MAX_POOLS = {count: _max_pool(count) for count in (1, 2, 3)}
AVG_POOLS = {count: _avg_pool(count) for count in (1, 2, 3)}


def _global_pool(name: str, rule: Any, combine: Any) -> Primitive:
    def definition(data: Floats, *, layout: str = "NCHW", out_layout: str = "") -> Tensor:
        """One value for each image and channel, with height and width kept as 1."""
        return relayout(rule(relayout(data, layout, "NCHW"), (2, 3)), "NCHW", out_layout or layout)

    def reference(data: Array, layout: str, out_layout: str) -> Any:
        result = combine(data.transpose(layout_order(layout, "NCHW")).astype(float))[
            ..., None, None
        ]
        return result.transpose(layout_order("NCHW", out_layout or layout))

    samples = [case("f32[n, 2, h, 3]"), case("f32[2, h, w, 9]", layout="NHWC")]
    return op(name, reference=reference, samples=samples)(definition)


global_max_pool2d = _global_pool(
    "nn.global_max_pool2d",
    lambda x, axes: reduce("maximum", x, axes),
    lambda x: x.max((2, 3), initial=-np.inf),
)
global_avg_pool2d = _global_pool(
    "nn.global_avg_pool2d", mean_along, lambda x: x.sum((2, 3)) / (x.shape[2] * x.shape[3])
)
