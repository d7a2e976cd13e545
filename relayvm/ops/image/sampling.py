"""Reading an image at fractional positions, and making grids of such positions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from relayvm import sizes
from relayvm.kernel import scalar
from relayvm.kernel.scalar import Scalar, as_index, as_scalar, guard
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Floats, op
from relayvm.ops.core.requirements import require, require_choice, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, exact, looked_up, require_rank
from relayvm.ops.nn.padding import fold_inside
from relayvm.ops.nn.windows import is_inside, spatial_letters
from relayvm.sizes import Size, Symbol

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
        nearest = whole_index(scalar.apply("round_even", position))
        return [Tap(nearest, as_scalar(1, position.dtype))]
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
            folded = map(fold_inside, pixel, lengths, itertools.repeat(border))
            value = looked_up(data, (*image, *folded))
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
    result = exact(channels)
    for position in map(float, at):
        length = result.shape[1]
        if not math.isfinite(position) and method != "nearest":
            return np.full(len(channels), np.nan)
        position = min(max(float(np.nan_to_num(position)), -_FARTHEST), _FARTHEST)
        if method == "nearest":
            pixels, weights = np.array([round(position)]), np.ones(1, result.dtype)
        else:
            pixels = math.floor(position) + np.arange(-1, 3)
            weights = filter_reference(pixels - position, method)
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


_GRID_METHODS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


def _border(padding_mode: str, align_corners: bool) -> str:
    mirror = "reflect" if align_corners else "symmetric"
    borders = {"zeros": "zeros", "border": "edge", "reflection": mirror}
    require_choice(padding_mode, list(borders), "padding_mode")
    return borders[padding_mode]


def _grid_sample_reference(
    data: Array, grid: Array, method: str, layout: str, padding_mode: str, align_corners: bool
) -> Array:
    lengths = np.array(data.shape[2:])
    first, last = (0, lengths - 1) if align_corners else (-0.5, lengths - 0.5)
    result = np.empty((*data.shape[:2], *grid.shape[2:]), data.dtype)
    for image, *place in np.ndindex(len(grid), *grid.shape[2:]):
        at = first + (grid[image, ::-1, *place].astype(float) + 1) / 2 * (last - first)
        border = _border(padding_mode, align_corners)
        result[image, :, *place] = sample_reference(data[image], at, _GRID_METHODS[method], border)
    return result


@op(
    "image.grid_sample",
    reference=_grid_sample_reference,
    samples=[
        case("f32[n, 2, h, 4]", "f32[n, 2, 3, m] in -1.5..1.5"),
        case("i32[1, 2, h, 4]", "f32[1, 2, 3, 5]", method="nearest", padding_mode="border"),
        case("f64[1, 2, h, 4]", "f64[1, 2, 3, 5]", method="bicubic", padding_mode="reflection"),
        case(
            "f32[1, 2, 3, h, 4]",
            "f32[1, 3, 2, 2, 3]",
            layout="NCDHW",
            padding_mode="reflection",
            align_corners=False,
        ),
    ],
)
def grid_sample(
    data: Tensor,
    grid: Floats,
    *,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """`data` at the positions in `grid`, whose axis 1 holds x, y and so on, from -1 to 1."""
    require_choice(method, list(_GRID_METHODS), "method")
    require_choice(layout, [f"NC{spatial_letters(count)}" for count in (1, 2, 3)], "layout")
    require_rank(data, 3, "data", or_more=True)
    require_rank(grid, data.rank, "a grid")
    batch = same_size(data.shape[0], grid.shape[0], "batch sizes")
    same_size(grid.shape[1], data.rank - 2, "numbers of coordinates and image axes")
    lengths, border = data.shape[2:], _border(padding_mode, align_corners)
    require((border == "zeros") | (sizes.product(lengths) > 0), "cannot extend an empty image")
    dtype = working_dtype(data, grid)

    def position(coordinate: Scalar, length: Size) -> Scalar:
        if align_corners:
            return (coordinate + 1) * 0.5 * (length - 1)
        return ((coordinate + 1) * length - 1) * 0.5

    def element(i: Index) -> Scalar:
        coordinates = [grid[(i[0], axis, *i[2:])].astype(dtype) for axis in range(len(lengths))]
        at = list(map(position, reversed(coordinates), lengths))
        return sample(data, i[:2], at, _GRID_METHODS[method], border).astype(data.dtype)

    return compute((batch, data.shape[1], *grid.shape[2:]), element)


def _affine_grid_reference(data: Array, target_shape: Sequence[int], align_corners: bool) -> Any:
    lines = [
        np.linspace(-1, 1, n) if align_corners else np.linspace(-1, 1, 2 * n + 1)[1::2]
        for n in target_shape
    ]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(target_shape)])
    return np.tensordot(data.astype(float), points, 1)


@op(
    "image.affine_grid",
    reference=_affine_grid_reference,
    samples=[
        case("f32[b, 2, 3]", target_shape=(Symbol.named("n"), 4)),
        case("f32[2, 3, 4]", target_shape=(2, 1, 3), align_corners=False),
    ],
)
def affine_grid(
    data: Floats, *, target_shape: Sequence[Size], align_corners: bool = True
) -> Tensor:
    """A grid for `grid_sample`: evenly spaced points under each affine transform of a batch."""
    count, dtype = len(target_shape), working_dtype(data)
    require_rank(data, 3, "transforms")
    same_size(data.shape[1], count, "numbers of rows and image axes")
    same_size(data.shape[2] - 1, count, "numbers of factors and image axes")

    def coordinate(at: Size, length: Size) -> Scalar:
        if align_corners:
            return as_scalar(2 * at, dtype) / sizes.maximum(length - 1, 1) - 1
        return as_scalar(2 * at + 1, dtype) / length - 1

    def element(i: Index) -> Scalar:
        total = data[i[0], i[1], count].astype(dtype)
        for column, value in enumerate(reversed(list(map(coordinate, i[2:], target_shape)))):
            total = total + data[i[0], i[1], column].astype(dtype) * value
        return total.astype(data.dtype)

    return compute((data.shape[0], count, *target_shape), element)
