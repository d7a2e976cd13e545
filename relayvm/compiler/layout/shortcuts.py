"""Preparing constant weights for the paired and rounded products of `kernel.shortcuts`.

Pairing adds elements of a row to those of a column, so its error is in proportion to the two
norms, where a plain sum's is in proportion to its terms' magnitudes. Those are alike if the row's
mass is spread over many depths at which the column is not light. So each depth gets a share, and a
row is paired only if its magnitudes, times those shares, add up to its norm.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from relayvm.ir.expr import Constant, DeferredConstant, Expr
from relayvm.kernel import shortcuts
from relayvm.ops.core.shapes import Array
from relayvm.ops.shape import expand_dims
from relayvm.ops.vm.packed import pack_panels
from relayvm.ops.vm.shortcuts import paired_panels, rounded_panels

# With less, preparing the rows costs more than it saves.
_MIN_PAIRED_DEPTH, _MIN_PAIRED_UNITS = 64, 64
_MIN_ROUNDED_DEPTH, _MIN_ROUNDED_UNITS = 16, 16

# What a row's terms must be expected to add up to, as a share of the two norms' product.
_MIN_MASS, _MAX_MASS = 0.1, 0.5
_MIN_ELEMENTS = 16  # That share a row's mass, so that no one weight decides.
# A weight is light below this share of what is usual at its depth. If a row has more mass than any
# column's light weights could meet, the margin times that share is certain to be left.
_LIGHT, _MARGIN = 1 / 16, 0.03
_MARGIN_BY_PILE = 0.4  # A column whose own products pile up has a larger error to outweigh.
# Plain sums of small integers and weights with few bits are exact. One column must have fewer to
# count, since one in half precision can have 16 by chance.
_EXACT_BITS, _EXACT_COLUMN_BITS = 16, 8
_BLOCK_ELEMENTS = 1 << 17


def in_pairs(values: Array, width: int, decoder: Expr | None = None) -> Expr | None:
    """Panels of (inputs..., units) weights, if they are dense and even enough for pairing.

    Given a `decoder` of these values, the panels are still stored as it has them.
    """
    matrix = values.reshape(-1, values.shape[-1])
    if matrix.shape[0] < _MIN_PAIRED_DEPTH or matrix.shape[1] < _MIN_PAIRED_UNITS:
        return None
    norms = _norms(matrix)
    if not (norms.any() and (norms < 2.0**60).all()) or _has_few_digits(matrix, norms):
        return None
    with np.errstate(divide="ignore"):
        scales = np.exp2(np.rint(np.log2(norms))).astype("float32")
    if decoder and (scales[norms > 0] < np.finfo("float32").tiny).any():
        return None
    count = shortcuts.float_pairs(len(matrix))
    piles, peaks = np.empty((2, len(norms)))
    for block in _blocks(matrix):
        scaled = matrix[:, block] / _nonzero(scales[block])
        if not np.array_equal(scaled * scales[block], matrix[:, block]):
            return None
        added = np.multiply(scaled[:count], scaled[count : 2 * count], dtype=float)
        running = np.cumsum(added[::2] - added[1::2], 0)
        piles[block], peaks[block] = running[-1], abs(running).max(0)
    if (shares := _shares(matrix, norms, peaks * np.square(scales, dtype=float))) is None:
        return None
    return paired_panels(
        _in_panels(decoder, width) if decoder else _scaled_panels(values, scales, width),
        *(_in_panels(Constant(x.astype("float32")), width) for x in (scales, piles)),
        Constant(shares.reshape(values.shape[:-1])),
        is_scaled=decoder is None,
    )


def _blocks(matrix: Array) -> Iterator[slice]:
    """A few columns at a time, so that what is made from them is small, and stays in the cache."""
    step = max(_BLOCK_ELEMENTS // len(matrix), 64)
    return (slice(start, start + step) for start in range(0, matrix.shape[1], step))


def _scaled_panels(values: Array, scales: Array, width: int) -> Constant:
    def compute() -> Array:
        panels: Array = pack_panels.reference(values[None], width)
        divisors = _nonzero(pack_panels.reference(scales[None], width))
        panels /= divisors.reshape(1, -1, *[1] * (values.ndim - 1), width)
        return panels

    return DeferredConstant(_in_panels(Constant(values), width).tensor_type, compute)


def _has_few_digits(matrix: Array, norms: Array) -> bool:
    """A sample is enough for the whole, since it can only err towards the plain sum."""
    sample = matrix[:: len(matrix) // 32]
    suspects = matrix[:, _fit_in(sample, _EXACT_COLUMN_BITS) & (norms > 0)]
    return bool(_fit_in(sample, _EXACT_BITS).all() or _fit_in(suspects, _EXACT_COLUMN_BITS).any())


def _fit_in(matrix: Array, bits: int) -> Array:
    """Which columns are integers of so many bits, times a power of two."""
    steps = np.ldexp(matrix, bits - np.frexp(abs(matrix).max(0))[1])
    return np.asarray((steps == np.rint(steps)).all(0))


def _shares(matrix: Array, norms: Array, piles: Array) -> Array | None:
    """`piles` has the most that each column's own products come to during a sum."""
    is_live = norms > 0
    piles = piles[is_live] / norms[is_live] ** 2
    if piles.max() * len(matrix) ** 0.5 > shortcuts.MAX_PILE:
        return None

    def magnitudes() -> Iterator[Array]:
        return (abs(matrix[:, block]) / _nonzero(norms[block]) for block in _blocks(matrix))

    means = sum((each.sum(1) for each in magnitudes()), np.float32(0)) / len(piles)
    usual = np.minimum(means, np.median(means))
    shortfalls = [_norms(np.maximum(usual[:, None] - each / _LIGHT, 0)) for each in magnitudes()]
    needed = np.concatenate(shortfalls)[is_live] + np.maximum(_MARGIN, _MARGIN_BY_PILE * piles)
    least = max(needed.max(), _MIN_ELEMENTS**0.5 * usual.max(), _MIN_MASS)
    is_in_reach = least <= _MAX_MASS * np.linalg.norm(usual) / 0.8
    return np.asarray(usual / least, "float32") if is_in_reach else None


def in_16_bits(values: Array, width: int) -> Expr | None:
    """Panels of (inputs..., units) weights, rounded, unless they are too few or not finite."""
    matrix = values.reshape(-1, values.shape[-1])
    depth, units = matrix.shape
    if not _MIN_ROUNDED_DEPTH <= depth <= shortcuts.MAX_ROUNDED_DEPTH or units < _MIN_ROUNDED_UNITS:
        return None
    if not ((norms := _norms(matrix)) < 2.0**60).all():
        return None
    # Small weights are often for large features. A unit for each depth keeps the digits of both.
    by_depth = (_norms((matrix / _nonzero(norms)).T) * (depth / units) ** 0.5).astype("float32")
    balanced = matrix / _nonzero(by_depth)[:, None]
    peaks = abs(balanced).max(0)
    least = np.maximum(_norms(balanced) / shortcuts.COLUMN_NORM, peaks / shortcuts.MAX_WEIGHT)
    # Rounded up, or else the codes of a subnormal scale could be too large.
    scales = np.nextafter(least.astype("float32"), np.where(norms > 0, np.inf, 0), dtype="float32")
    codes = np.rint(balanced / _nonzero(scales))
    # Only a weight of 0 may turn an infinity into NaN.
    codes = np.where(codes == 0, np.sign(matrix), codes).astype("int32")
    low, high = np.split(np.pad(codes, [(0, depth % 2), (0, 0)]), 2)
    count = shortcuts.word_pairs(len(low))
    terms = sum(np.einsum("kn,kn->n", x[:count], x[count : 2 * count]) for x in (low, high))
    parts = low & 0xFFFF | high << 16, scales, terms
    return rounded_panels(
        *(_in_panels(Constant(np.asarray(x)), width) for x in parts),
        Constant(by_depth.reshape(values.shape[:-1])),
    )


def _norms(matrix: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("kn,kn->n", matrix, matrix, dtype=float)))


def _nonzero(divisors: Array) -> Array:
    """As float32, and with 1 for 0."""
    narrow = divisors.astype("float32")
    return np.where(narrow > 0, narrow, 1)


def _in_panels(values: Expr, width: int) -> Expr:
    return pack_panels(expand_dims(values, 0), width)
