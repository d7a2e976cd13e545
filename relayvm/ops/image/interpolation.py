"""Reading an image at a fractional position."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from relayvm import dtypes
from relayvm.kernel import scalar
from relayvm.ops.core import Array, Index, Scalar, Tensor, as_index, as_scalar, guard
from relayvm.ops.nn.padding import fold_inside
from relayvm.ops.nn.windows import is_inside
from relayvm.sizes import Size

_CUBIC_ALPHA = -0.75
_FARTHEST = 2.0**40  # Beyond any image, yet safe from overflow in index arithmetic.


class Tap(NamedTuple):
    """One of the pixels along an axis that make up a sample."""

    position: Size
    weight: Scalar


def working_dtype(*operands: Tensor) -> str:
    return "float64" if any(x.dtype == "float64" for x in operands) else "float32"


def cubic_near(distance: Any, alpha: float) -> Any:
    """Keys' cubic filter at distances up to 1, for scalars and tensors alike."""
    return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1


def cubic_far(distance: Any, alpha: float) -> Any:
    """Keys' cubic filter at distances from 1 to 2."""
    return alpha * (distance - 1) * (distance - 2) * (distance - 2)


def whole_index(position: Scalar) -> Size:
    """A float that is whole, as an index that may lie outside the image."""
    return as_index(scalar.minimum(scalar.maximum(position, -_FARTHEST), _FARTHEST).astype("int64"))


def taps_at(position: Scalar, method: str) -> list[Tap]:
    """The pixels for method "nearest", which rounds halves to even, "linear" or "cubic"."""
    if method == "nearest":
        return [
            Tap(whole_index(scalar.apply("round_even", position)), as_scalar(1, position.dtype))
        ]
    low, past = whole_index(scalar.floor(position)), position - scalar.floor(position)
    if method == "linear":
        return [Tap(low, 1 - past), Tap(low + 1, past)]
    return [
        Tap(low - 1, cubic_far(1 + past, _CUBIC_ALPHA)),
        Tap(low, cubic_near(past, _CUBIC_ALPHA)),
        Tap(low + 1, cubic_near(1 - past, _CUBIC_ALPHA)),
        Tap(low + 2, cubic_far(2 - past, _CUBIC_ALPHA)),
    ]


def sample(data: Tensor, image: Index, at: Sequence[Scalar], method: str, border: str) -> Scalar:
    """`data[image]` at a fractional position, extended by "zeros" or by a mode of `nn.pad`."""
    lengths = data.shape[len(image) :]

    def term(taps: Sequence[Tap]) -> Scalar:
        pixel = tuple(tap.position for tap in taps)
        if border == "zeros":
            value = guard(is_inside(pixel, lengths), data[image + pixel], 0)
        else:
            value = data[image + tuple(map(fold_inside, pixel, lengths, itertools.repeat(border)))]
        if method == "nearest":
            return value
        return reduce(Scalar.__mul__, (tap.weight for tap in taps)) * value.astype(at[0].dtype)

    corners = itertools.product(*(taps_at(position, method) for position in at))
    return reduce(Scalar.__add__, map(term, corners))


def filter_reference(distance: Any, method: str, alpha: float = _CUBIC_ALPHA) -> Any:
    """The weight of a pixel at some distance from a sample."""
    x = np.abs(distance)
    if method == "linear":
        return np.maximum(1 - x, 0)
    near, far = np.polyval([alpha + 2, -alpha - 3, 0, 1], x), alpha * np.polyval([1, -5, 8, -4], x)
    return np.select([x <= 1, x < 2], [near, far])


def sample_reference(channels: Array, at: Sequence[float], method: str, border: Any) -> Any:
    """Each of `channels` at one fractional position."""
    result = channels.astype(float) if channels.dtype.name in dtypes.FLOATS else channels
    for position in map(float, at):
        length = result.shape[1]
        if not math.isfinite(position) and method != "nearest":
            return np.full(len(channels), np.nan)
        position = min(max(float(np.nan_to_num(position)), -_FARTHEST), _FARTHEST)
        pixels = (
            np.array([round(position)])
            if method == "nearest"
            else math.floor(position) + np.arange(-1, 3)
        )
        weights = (
            np.ones(1, result.dtype)
            if method == "nearest"
            else filter_reference(pixels - position, method)
        )
        if border == "zeros":
            inside = (pixels >= 0) & (pixels < length)
            pixels, weights = pixels[inside], weights[inside]
        elif border == "edge":
            pixels = np.clip(pixels, 0, length - 1)
        else:
            period = {"wrap": length, "symmetric": 2 * length}.get(border, max(2 * length - 2, 1))
            pixels = np.pad(np.arange(length), (0, length), border)[pixels % period]
        result = np.tensordot(result[:, pixels], weights, (1, 0))
    return result
