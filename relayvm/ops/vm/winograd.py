"""Winograd's way to convolve with 3 x 3 filters, in up to four times fewer multiplications.

An image is cut into overlapping tiles. Tiles and filters are evaluated as polynomials at a few
points, multiplied there, and interpolated back. The compiler makes these operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from relayvm import sizes
from relayvm.kernel.scalar import apply, choose
from relayvm.ops.core import (
    Array,
    Floats,
    Index,
    Scalar,
    Tensor,
    case,
    compute,
    op,
    require,
    same_size,
)
from relayvm.ops.nn.windows import read_padded
from relayvm.sizes import Size, Symbol

_POINTS = (0, 1, -1, 2, -2)  # With infinity. Small ones keep the rounding error small.


class Transforms(NamedTuple):
    data: Array
    filters: Array
    results: Array


@cache
def transforms(tile: int) -> Transforms:
    """The matrices for `tile` results along an axis, from the Toom-Cook product."""
    points = np.array(_POINTS[: tile + 1], float)
    others = [np.delete(points, i) for i in range(len(points))]
    scales = np.array([np.prod(p - rest) for p, rest in zip(points, others, strict=True)])
    bases = [np.append(polynomial.polyfromroots(rest), 0) for rest in others]
    return Transforms(
        np.array([*bases, polynomial.polyfromroots(points)]),
        np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], np.eye(3)[-1]]),
        np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T,
    )


def transform_filters(filters: Array, tile: int) -> Array:
    """Filters of shape (3, 3, inputs, outputs), as one matrix for each pair of points."""
    matrix = transforms(tile).filters
    product = np.kron(matrix, matrix) @ filters.reshape(9, -1).astype(float)
    return np.asarray(product.reshape(-1, *filters.shape[2:]).astype(filters.dtype))


def _combine(weights: Array, values: Sequence[Scalar]) -> Scalar:
    terms = [
        (float(weight), value) for weight, value in zip(weights, values, strict=True) if weight
    ]
    (weight, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, value in others:
        if abs(weight) == 1:
            total = total + value if weight == 1 else total - value
        else:
            total = apply("multiply_add", value, weight, total)
    return total


def _on_both_axes(matrix: Array, square: Sequence[Sequence[Scalar]]) -> list[list[Scalar]]:
    across = [[_combine(weights, row) for weights in matrix] for row in square]
    return [
        [_combine(weights, column) for column in zip(*across, strict=True)] for weights in matrix
    ]


def tile_patches(data: Array, tile: int, before: Sequence[int], tiles: Sequence[int]) -> Array:
    """The pixels that each tile reads, as (batch, down, across, rows, columns, channels)."""
    side = tile + 2
    widths = [(b, n * tile + side) for b, n in zip(before, tiles, strict=True)]
    padded = np.pad(data, [(0, 0), *widths, (0, 0)])
    squares = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
    return np.moveaxis(squares[:, : tiles[0] * tile : tile, : tiles[1] * tile : tile], 3, -1)


def _input_reference(data: Array, tile: int, before: Sequence[int], tiles: Sequence[int]) -> Any:
    matrix, squares = transforms(tile).data, tile_patches(data, tile, before, tiles)
    points = np.einsum("ai,bj,nyxijc->abnyxc", matrix, matrix, squares)
    return points.reshape(len(matrix) ** 2, *points.shape[2:])


@op(
    "vm.winograd_input",
    reference=_input_reference,
    samples=[case("f32[2, h, w, 9] in -1..1", tile=2, before=(1, 0), tiles=(3, Symbol.named("w")))],
)
def winograd_input(
    data: Floats, *, tile: int, before: Sequence[Size], tiles: Sequence[Size]
) -> Tensor:
    """Channel-last images, padded with zeros, as (points, batch, down, across, channels)."""
    batch, _, _, channels = data.shape
    side = tile + 2

    def element(i: Index) -> Scalar:
        point, image, down, across, channel = i

        def pixel(row: int, column: int) -> Scalar:
            at = (down * tile + row - before[0], across * tile + column - before[1])
            return read_padded(data, (image, *at, channel), 1, 2, 0)

        square = [[pixel(row, column) for column in range(side)] for row in range(side)]
        return choose(
            point, [value for row in _on_both_axes(transforms(tile).data, square) for value in row]
        )

    return compute((side * side, batch, *tiles, channels), element)


def _output_reference(products: Array, tile: int, size: Sequence[int]) -> Any:
    _, batch, down, across, channels = products.shape
    matrix = transforms(tile).results
    squares = products.reshape(tile + 2, tile + 2, batch, down, across, channels)
    images = np.einsum("ia,jb,abnyxc->nyixjc", matrix, matrix, squares)
    return images.reshape(batch, down * tile, across * tile, channels)[:, : size[0], : size[1]]


@op(
    "vm.winograd_output",
    reference=_output_reference,
    samples=[case("f32[16, n, 2, 9, 9] in -1..1", tile=2, size=(3, Symbol.named("w")))],
)
def winograd_output(products: Floats, *, tile: int, size: Sequence[Size]) -> Tensor:
    """Channel-last images of the given height and width, from their tiles' products."""
    points, batch, *tiles, channels = products.shape
    side = tile + 2
    same_size(points, side * side, "numbers of points")
    for length, count in zip(size, tiles, strict=True):
        require(
            sizes.ceil_divide(length, tile) <= count, "has too few tiles for a size of {}", length
        )

    def element(i: Index) -> Scalar:
        image, row, column, channel = i
        at = (image, row // tile, column // tile, channel)
        square = [[products[(a * side + b, *at)] for b in range(side)] for a in range(side)]
        results = _on_both_axes(transforms(tile).results, square)
        return choose(row % tile, [choose(column % tile, values) for values in results])

    return compute((batch, *size, channels), element)
