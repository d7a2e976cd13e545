"""Winograd's way to convolve with 3 x 3 filters, in up to four times fewer multiplications.

An image is cut into overlapping tiles. Tiles and filters are evaluated as polynomials at a few
points, multiplied there, and interpolated back.

The method mixes all of a tile's pixels and lets them cancel again. So its rounding error is in
proportion to the whole tile's *mass*, the sum of its magnitudes, where a plain sum's is in
proportion to the mass of one window. The two are alike if no window is much lighter than its tile,
and if a window's mass is spread over enough elements for the filters to weigh it about evenly.
A pixel counts for less in a window where some filter has light weights for it. Other tiles, and
those with a NaN or an infinity, are found here and convolved directly.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from relayvm import sizes
from relayvm.kernel.scalar import Scalar, apply, as_index, choose, guard, select
from relayvm.kernel.tensor import Index, Tensor, compute, reduce_over
from relayvm.ops.core.operator import Floats, Integers, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, checked_index, require_rank, require_shape
from relayvm.ops.nn.windows import read_padded
from relayvm.sizes import Size, Symbol

# The positive points for each size of tile. Those on both sides of 1 share the rounding errors out
# among a tile's results. With the operators' default, the last result gets four times as much.
POINTS = {2: (1.0,), 4: (0.75, 1.5)}
_DEFAULT_POINTS = (1.0, 2.0)
_FILTERS_AT_ONCE = 4096  # Their float64 copies stay in the cache.


class Transforms(NamedTuple):
    data: Array
    filters: Array
    results: Array


@cache
def transforms(tile: int, positive: Sequence[float]) -> Transforms:
    """The matrices for `tile` results along an axis, from the Toom-Cook product.

    It is evaluated at 0, at infinity, and at the `positive` points and their negatives.
    """
    points = np.array([0, *(sign * p for p in positive for sign in (1, -1))][: tile + 1], float)
    require(0 < tile == len(set(points)) - 1, f"has too few points for tiles of {tile}")
    others = [np.delete(points, i) for i in range(len(points))]
    scales = np.array([np.prod(p - rest) for p, rest in zip(points, others, strict=True)])
    bases = [np.append(polynomial.polyfromroots(rest), 0) for rest in others]
    return Transforms(
        np.array([*bases, polynomial.polyfromroots(points)]),
        np.vstack([np.vander(points, 3, increasing=True) / scales[:, None], np.eye(3)[-1]]),
        np.vstack([np.vander(points, tile, increasing=True), np.eye(tile)[-1]]).T,
    )


def tap_shares(tile: int) -> Array:
    """How much of each of a filter's nine taps goes into each pair of points."""
    matrix = transforms(tile, POINTS[tile]).filters
    return np.kron(matrix, matrix)


def transform_filters(filters: Array, shares: Array) -> Array:
    """Filters of shape (3, 3, ...), as one tensor for each pair of points."""
    taps = filters.reshape(9, filters[0, 0].size)
    product = np.empty((len(shares), taps.shape[1]), "float32")
    for start in range(0, taps.shape[1], _FILTERS_AT_ONCE):
        part = slice(start, start + _FILTERS_AT_ONCE)
        product[:, part] = shares @ taps[:, part].astype(float)
    return product.reshape(len(shares), *filters.shape[2:])


@op(
    "vm.winograd_filters",
    reference=lambda panels, shares: transform_filters(np.moveaxis(panels[0], 0, 2), shares),
    samples=[case("f16[1, 2, 3, 3, k, 16] in -1..1", "f32[4, 9] in -1..1")],
)
def winograd_filters(panels: Floats, shares: Floats) -> Tensor:
    """Panels of 3 x 3 filters, as float32 panels for each row of their taps' shares."""
    require_rank(panels, 6, "panels")
    require_rank(shares, 2, "shares")
    groups, count, *window, inputs, width = panels.shape
    require((groups, *window, shares.shape[1]) == (1, 3, 3, 9), "needs filters of nine taps")

    def element(i: Index) -> Scalar:
        point, panel, *place = i
        taps = [panels[(0, panel, *divmod(tap, 3), *place)].astype("float32") for tap in range(9)]
        total = taps[0] * shares[point, 0].astype("float32")
        for tap in range(1, 9):
            total = apply("multiply_add", taps[tap], shares[point, tap].astype("float32"), total)
        return total

    return compute((shares.shape[0], count, inputs, width), element)


def _combine(weights: Array, values: Sequence[Scalar]) -> Scalar:
    terms = [(float(w), value) for w, value in zip(weights, values, strict=True) if w]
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


def _input_reference(
    data: Array, tile: int, before: Sequence[int], tiles: Sequence[int], points: Sequence[float]
) -> Any:
    matrix, squares = transforms(tile, points).data, tile_patches(data, tile, before, tiles)
    values = np.einsum("ai,bj,nyxijc->abnyxc", matrix, matrix, squares)
    return values.reshape(len(matrix) ** 2, *values.shape[2:])


@op(
    "vm.winograd_input",
    reference=_input_reference,
    samples=[case("f32[2, h, w, 9] in -1..1", tile=2, before=(1, 0), tiles=(3, Symbol.named("w")))],
)
def winograd_input(
    data: Floats,
    *,
    tile: int,
    before: Sequence[Size],
    tiles: Sequence[Size],
    points: Sequence[float] = _DEFAULT_POINTS,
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
        values = _on_both_axes(transforms(tile, points).data, square)
        return choose(point, [value for row in values for value in row])

    return compute((side * side, batch, *tiles, channels), element)


def _output_reference(
    products: Array, tile: int, size: Sequence[int], points: Sequence[float]
) -> Any:
    _, batch, down, across, channels = products.shape
    matrix = transforms(tile, points).results
    squares = products.reshape(tile + 2, tile + 2, batch, down, across, channels)
    images = np.einsum("ia,jb,abnyxc->nyixjc", matrix, matrix, squares)
    return images.reshape(batch, down * tile, across * tile, channels)[:, : size[0], : size[1]]


@op(
    "vm.winograd_output",
    reference=_output_reference,
    samples=[case("f32[16, n, 2, 9, 9] in -1..1", tile=2, size=(3, Symbol.named("w")))],
)
def winograd_output(
    products: Floats, *, tile: int, size: Sequence[Size], points: Sequence[float] = _DEFAULT_POINTS
) -> Tensor:
    """Channel-last images of the given height and width, from their tiles' products."""
    count, batch, *tiles, channels = products.shape
    side = tile + 2
    same_size(count, side * side, "numbers of points")
    for length, count in zip(size, tiles, strict=True):
        fits = sizes.ceil_divide(length, tile) <= count
        require(fits, "has too few tiles for a size of {}", length)

    def element(i: Index) -> Scalar:
        image, row, column, channel = i
        at = (image, row // tile, column // tile, channel)
        square = [[products[(a * side + b, *at)] for b in range(side)] for a in range(side)]
        results = _on_both_axes(transforms(tile, points).results, square)
        return choose(row % tile, [choose(column % tile, values) for values in results])

    return compute((batch, *size, channels), element)


# Both are relative to the mass of a tile's lightest window. Within them, errors stay at about 1e-5
# of an output's own terms, and ResNet-50's tiles on photographs stay within them.
_MAX_TILE_MASS = 10
_MAX_PEAK_SHARE = 0.25

# A filter whose weights for one channel are below this share of the usual ignores it.
_IGNORED_CHANNEL = 1 / 64
_FULL_TAP = 0.5  # A tap counts in full if every filter's weights there reach this share.
_MIN_MEAN_TAP = 2 / 3  # With lighter taps, many tiles even of level data would be done twice.
_MAX_PRUNED = 0.05  # With more weights near 0, sparse data could meet only those.
_EXACT_BITS = 12  # Such weights, times data of as many bits, are exact in float32.

# Values below the peak over the scale, times the gain and the transforms' own, cannot overflow.
_MAX_PEAK, _MIN_SCALE, _MAX_GAIN = 2.0**48, 2.0**-40, 2.0**22


class ChannelScales(NamedTuple):
    """How much a value in each channel counts, so that features may be in any units."""

    for_mass: Array  # 0 where some filter ignores the channel, which then cannot vouch for others.
    for_peak: Array
    taps: Array  # How much each of a window's 3 x 3 pixels counts, from 0 to 1.


def channel_scales(filters: Array) -> ChannelScales | None:
    """The scales for filters of shape (3, 3, inputs, outputs), or None if no tile is safe."""
    magnitudes = np.abs(filters, order="C")
    if not (top := float(magnitudes.max())) * filters.shape[2] <= _MAX_GAIN:
        return None
    steps = np.ldexp(magnitudes, _EXACT_BITS - np.frexp(top)[1])
    if (steps == np.rint(steps)).all():
        return None  # A plain sum of small integers is exact.
    magnitudes = magnitudes.compress(magnitudes.any((0, 1, 2)), -1) / top
    magnitudes /= magnitudes.mean((0, 1, 2))
    scales = magnitudes.mean((0, 1, 3))
    relative = magnitudes / np.maximum(scales, np.finfo("float32").tiny)[:, None]
    relative /= relative.mean((0, 1, 2))
    # At an image's corner, only four taps meet data.
    pairs = relative[:-1] + relative[1:]
    corners = (pairs[:, :-1] + pairs[:, 1:]) / 4
    is_used_by_all = corners.min((0, 1, 3)) >= _IGNORED_CHANNEL
    taps = np.minimum(relative.mean(2).min(-1) / _FULL_TAP, 1)
    if not (is_used_by_all.mean() > 0.5 and taps.mean() >= _MIN_MEAN_TAP):
        return None
    pruned = (relative[:, :, is_used_by_all] < _IGNORED_CHANNEL).mean((0, 1, 2))
    if pruned.mean() > _MAX_PRUNED or pruned.max() > 2 * _MAX_PRUNED:
        return None
    scales /= scales.max()
    return ChannelScales(scales * is_used_by_all, np.maximum(scales, _MIN_SCALE), taps)


@op(
    "vm.pixel_magnitudes",
    reference=lambda data, for_mass, for_peak: (
        (abs(data).astype(float) * for_mass).sum(-1),
        (abs(data) * for_peak).max(-1, initial=-np.inf),
    ),
    samples=[case("f32[2, h, w, 19]", "f32[19] in 0..1", "f32[19] in 0..1")],
)
def pixel_magnitudes(data: Floats, for_mass: Floats, for_peak: Floats) -> list[Tensor]:
    """The sum and the maximum of the scaled magnitudes along the last axis."""
    *pixels, channels = data.shape

    def combined(operation: str, scales: Tensor) -> Tensor:
        require_rank(scales, 1, "scales")
        count = same_size(channels, scales.shape[0], "numbers of channels")
        return compute(
            pixels,
            lambda i: reduce_over(operation, [count], lambda k: abs(data[i + k]) * scales[k]),
        )

    return [combined("add", for_mass), combined("maximum", for_peak)]


def _inexact_reference(
    mass: Array, peak: Array, taps: Array, tile: int, before: Sequence[int], size: Sequence[int]
) -> Any:
    tiles = [-(-length // tile) for length in size]
    masses, peaks = (tile_patches(x[..., None], tile, before, tiles)[..., 0] for x in (mass, peak))
    pixels = np.lib.stride_tricks.sliding_window_view(masses, (3, 3), (3, 4))
    windows = (pixels * taps).sum((-2, -1))
    rows, columns = (
        np.arange(n * tile).reshape(n, tile) < m for n, m in zip(tiles, size, strict=True)
    )
    exists = rows[:, None, :, None] & columns[:, None, :]
    lightest = np.where(exists, windows, np.inf).min((-2, -1))
    is_even = masses.sum((-2, -1)) <= _MAX_TILE_MASS * lightest
    return ~(is_even & (peaks.max((-2, -1)) <= np.minimum(_MAX_PEAK_SHARE * lightest, _MAX_PEAK)))


@op(
    "vm.winograd_inexact",
    reference=_inexact_reference,
    samples=[
        case(
            np.arange(60, dtype="float32").reshape(2, 5, 6) % 13,
            np.full((2, 5, 6), 9, "float32"),
            np.array([[0.25, 0.5, 1], [1, 1, 1], [1, 1, 0.5]], "float32"),
            tile=2,
            before=(1, 0),
            size=(5, Symbol.named("n")),
        )
    ],
)
def inexact_tiles(
    mass: Floats,
    peak: Floats,
    taps: Floats,
    *,
    tile: int,
    before: Sequence[Size],
    size: Sequence[Size],
) -> Tensor:
    """Whether each tile of a result of this size needs a plain sum, from its pixels' magnitudes."""
    require_rank(mass, 3, "masses")
    require_rank(peak, 3, "peaks")
    require_shape(taps, (3, 3), "taps")
    batch = same_size(mass.shape[0], peak.shape[0], "numbers of images")

    def element(i: Index) -> Scalar:
        def pixel(pixels: Tensor, row: Size, column: Size) -> Scalar:
            at = (i[0], i[1] * tile + row - before[0], i[2] * tile + column - before[1])
            return read_padded(pixels, at, 1, 2, 0)

        def over_tile(operation: str, pixels: Tensor) -> Scalar:
            return reduce_over(operation, [tile + 2, tile + 2], lambda k: pixel(pixels, *k))

        def window(at: Index) -> Scalar:
            exists = (i[1] * tile + at[0] < size[0]) & (i[2] * tile + at[1] < size[1])
            weighed = reduce_over(
                "add", [3, 3], lambda k: pixel(mass, at[0] + k[0], at[1] + k[1]) * taps[k]
            )
            return guard(exists, weighed, np.inf)

        lightest = reduce_over("minimum", [tile, tile], window)
        highest = over_tile("maximum", peak)
        is_even = over_tile("add", mass) <= _MAX_TILE_MASS * lightest
        return ~(is_even & (highest <= _MAX_PEAK_SHARE * lightest) & (highest <= _MAX_PEAK))

    return compute((batch, *(sizes.ceil_divide(length, tile) for length in size)), element)


def _patches_reference(
    data: Array, places: Array, tile: int, before: Sequence[int], tiles: Sequence[int]
) -> Any:
    return tile_patches(data, tile, before, tiles)[tuple(places.T)]


@op(
    "vm.winograd_patches",
    reference=_patches_reference,
    samples=[case("f32[2, h, 5, 9]", "i64[n, 3] in 0..2", tile=2, before=(1, 0), tiles=(2, 3))],
)
def patches_at(
    data: Floats, places: Integers, *, tile: int, before: Sequence[Size], tiles: Sequence[Size]
) -> Tensor:
    """The pixels that some tiles read. A place is an image, a row of tiles and a column of them."""
    require_rank(data, 4, "images")
    require_rank(places, 2, "places")
    same_size(places.shape[1], 3, "numbers of coordinates")

    def element(i: Index) -> Scalar:
        extents = enumerate((data.shape[0], *tiles))
        image, down, across = (checked_index(places[i[0], axis], n) for axis, n in extents)
        at = (image, down * tile + i[1] - before[0], across * tile + i[2] - before[1], i[3])
        return read_padded(data, at, 1, 2, 0)

    return compute((places.shape[0], tile + 2, tile + 2, data.shape[3]), element)


def _replace_reference(numbers: Array, tiles: Array, images: Array, tile: int) -> Any:
    result = images.copy()
    for image, down, across in np.argwhere((numbers > 0) & (numbers <= len(tiles))):
        place = result[image, down * tile :, across * tile :][:tile, :tile]
        place[...] = tiles[numbers[image, down, across] - 1, : place.shape[0], : place.shape[1]]
    return result


@op(
    "vm.replace_tiles",
    reference=_replace_reference,
    samples=[case("i64[n, 2, 3] in -3..5", "f32[3, 2, 2, 9]", "f32[n, 3, 6, 9]", tile=2)],
)
def replace_tiles(numbers: Integers, tiles: Floats, images: Floats, *, tile: int) -> Tensor:
    """Channel-last images, in which a tile whose number counts from 1 to one of `tiles` is that."""
    require_rank(images, 4, "images")
    require_rank(tiles, 4, "tiles")
    batch, *size, channels = images.shape
    require_shape(tiles, (tiles.shape[0], tile, tile, channels), "tiles")
    require_shape(numbers, (batch, *(sizes.ceil_divide(n, tile) for n in size)), "numbers")

    def element(i: Index) -> Scalar:
        image, row, column, channel = i
        number = numbers[image, row // tile, column // tile].astype("int64")
        is_replaced = (number > 0) & (number <= tiles.shape[0])
        new = tiles[as_index(number) - 1, row % tile, column % tile, channel]
        return select(is_replaced, guard(is_replaced, new, 0), images[i])

    return compute(images.shape, element)
