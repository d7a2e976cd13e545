"""Sampling an image on a grid of positions, and making such grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayvm import sizes
from relayvm.ops.core import (
    Array,
    Floats,
    Index,
    Scalar,
    Tensor,
    as_scalar,
    case,
    compute,
    op,
    require,
    require_rank,
    same_size,
)
from relayvm.ops.image.interpolation import sample, sample_reference, working_dtype
from relayvm.ops.nn.composing import expect_choice
from relayvm.ops.nn.windows import spatial_letters
from relayvm.sizes import Size, Symbol

_METHODS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}


def _border(padding_mode: str, align_corners: bool) -> str:
    mirror = "reflect" if align_corners else "symmetric"
    borders = {"zeros": "zeros", "border": "edge", "reflection": mirror}
    expect_choice(padding_mode, list(borders), "padding_mode")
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
        result[image, :, *place] = sample_reference(data[image], at, _METHODS[method], border)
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
    expect_choice(method, list(_METHODS), "method")
    expect_choice(layout, [f"NC{spatial_letters(count)}" for count in (1, 2, 3)], "layout")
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
        return sample(data, i[:2], at, _METHODS[method], border).astype(data.dtype)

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
