"""The sizes of resized images, and the rules of resizing that `image.resize` does not have.

A position counts pixels of the input, from the centre of the first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from relayvm import sizes
from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import iota
from relayvm.ops.helpers import in_dtype, size_value
from relayvm.ops.image.resizing import resample
from relayvm.ops.image.sampling import cubic_far, cubic_near
from relayvm.ops.indexing import take
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import expand_dims, repeat
from relayvm.sizes import Size

# Positions in float32 can fall short of a whole pixel when the factor is above this.
_MAX_REPEATS = 40


class Filter(NamedTuple):
    """The weight of a pixel at each distance, which is 0 beyond the radius."""

    weight: Callable[[Expr], Expr]
    radius: float


def _cubic(alpha: float, x: Expr) -> Expr:
    return ops.where(x < 1, cubic_near(x, alpha), cubic_far(ops.minimum(x, 2), alpha))


def cubic(alpha: float) -> Filter:
    return Filter(partial(_cubic, alpha), 2)


def lanczos(radius: int) -> Filter:
    def weight(x: Expr) -> Expr:
        angle = x * math.pi
        lobes = radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
        return ops.where(x <= 1e-3, 1, ops.where(x < radius, lobes, 0))

    return Filter(weight, radius)


TRIANGLE = Filter(lambda x: ops.maximum(1 - x, 0), 1)


def scaled_length(block: Builder, length: Size, scale: Expr, dtype: str) -> Size:
    """`floor(length * scale)`, with the product rounded to `dtype`."""
    if isinstance(scale, Constant):
        if not 0 < scale.data < math.inf:
            raise TypeCheckError(f"a scale must be positive, but got {scale.data}")
        numerator, denominator = float(scale.data).as_integer_ratio()
        if denominator <= 256:  # Such a product is exact, and stays a formula of the length.
            return length * numerator // denominator
    product = size_value(length, dtype) * in_dtype(scale, dtype)
    return block.read_size(ops.floor(product).astype("int64"), "size", signed=False)


def is_exact(length: Size, scale: Expr, size: Size) -> bool:
    """Whether the sizes are known to say all that the scale does."""
    if not isinstance(scale, Constant):
        return False
    numerator, denominator = float(scale.data).as_integer_ratio()
    return size * denominator == length * numerator


def filtered(
    data: Expr,
    axis: int,
    positions: Expr,
    weight: Callable[[Expr], Expr],
    reach: Size,
    *,
    repeats_edges: bool = False,
) -> Expr:
    """At each position, the weighted mean of the pixels less than `reach` away.

    Pixels beyond the edges take no part, unless `repeats_edges`. With no weight at all, it is 0.
    """
    dtype = positions.dtype
    starts = ops.floor(positions) - size_value(reach - 1, dtype)
    pixels = expand_dims(starts, 1) + iota(2 * reach, dtype)
    weights = weight(ops.abs_(pixels - expand_dims(positions, 1)))
    if not repeats_edges:
        is_inside = ops.logical_and(pixels >= 0, pixels < size_value(data.shape[axis], dtype))
        weights = ops.where(is_inside, weights, 0)
    total = sum_(weights, 1, keepdims=True)
    weights = ops.where(ops.equal(total, 0), 0, weights / total)
    return resample(data, starts.astype("int64"), in_dtype(weights, data.dtype), axis)


def nearest(data: Expr, axis: int, pixels: Expr, *, is_even: bool) -> Expr:
    """The pixel at each position, rounded down. `is_even` if they are spread as the sizes imply."""
    factor = sizes.divide_exactly(pixels.shape[0], data.shape[axis]) if is_even else None
    if isinstance(factor, int) and 0 < factor <= _MAX_REPEATS:
        return data if factor == 1 else repeat(data, factor, axis)
    return take(data, ops.floor(pixels).astype("int64"), axis, mode="clip")
