"""Pooling to a given size, with windows that stretch to cover the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
    guard,
    op,
    reduce_over,
    require,
)
from relayvm.ops.core.operator import Primitive
from relayvm.ops.nn.windows import PerAxis, layout_order, per_axis, relayout, spatial_letters
from relayvm.sizes import Size


def _output_shape(lengths: Sequence[Size], output_size: PerAxis | None) -> tuple[Size, ...]:
    if output_size is None or output_size == ():
        return tuple(lengths)
    return per_axis(output_size, len(lengths), "output_size")


def _start(place: Size, length: Size, count: Size) -> Size:
    return sizes.floor_divide(place * length, count)


def _width(place: Size, length: Size, count: Size) -> Size:
    return sizes.ceil_divide((place + 1) * length, count) - _start(place, length, count)


def _greatest_width(length: Size, count: Size) -> Size:
    exact = sizes.divide_exactly(length, count)
    return length // sizes.maximum(count, 1) + 2 if exact is None else exact


def _pooled(data: Tensor, counts: Sequence[Size], is_mean: bool) -> Tensor:
    lengths, operation = data.shape[2:], "add" if is_mean else "maximum"
    wide = "float32" if data.dtype in dtypes.HALVES else data.dtype

    def element(i: Index) -> Scalar:
        starts = list(map(_start, i[2:], lengths, counts))
        widths = list(map(_width, i[2:], lengths, counts))

        def term(k: Index) -> Scalar:
            at = [start + offset for start, offset in zip(starts, k, strict=True)]
            value = data[(*i[:2], *at)].astype(wide)
            return guard(
                sizes.product(map(sizes.less, k, widths)), value, identity_of(operation, wide)
            )

        total = reduce_over(operation, list(map(_greatest_width, lengths, counts)), term)
        return (total / sizes.product(widths) if is_mean else total).astype(data.dtype)

    return compute((*data.shape[:2], *counts), element)


def _adaptive_pool(kind: str, count: int) -> Primitive:
    letters = spatial_letters(count)
    first = f"NC{letters}"

    def definition(
        data: Floats,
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
        return relayout(_pooled(data, counts, kind == "avg"), first, out_layout or layout)

    def reference(data: Array, output_size: PerAxis | None, layout: str, out_layout: str) -> Any:
        data = data.transpose(layout_order(layout, first)).astype(float)
        counts: Any = _output_shape(data.shape[2:], output_size)
        result = np.empty((*data.shape[:2], *counts))
        for place in np.ndindex(counts):
            window = [
                slice(math.floor(at * length / n), math.ceil((at + 1) * length / n))
                for at, length, n in zip(place, data.shape[2:], counts, strict=True)
            ]
            part, axes = data[:, :, *window], tuple(range(2, data.ndim))
            result[:, :, *place] = part.mean(axes) if kind == "avg" else part.max(axes)
        return result.transpose(layout_order(first, out_layout or layout))

    others = ", 4" * (count - 1)
    samples = [
        case(f"f32[n, 2, m{others}]", output_size=3),
        case(f"f32[1, m{others}, 9]", output_size=1, layout=f"N{letters}C"),
        case(f"f16[1, 2, m{others}]"),
    ]
    return op(f"nn.adaptive_{kind}_pool{count}d", reference=reference, samples=samples)(definition)


ADAPTIVE_MAX_POOLS = {count: _adaptive_pool("max", count) for count in (1, 2, 3)}
ADAPTIVE_AVG_POOLS = {count: _adaptive_pool("avg", count) for count in (1, 2, 3)}
