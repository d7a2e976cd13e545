"""Fourier transforms. Any length takes O(n log n) steps, and the arithmetic is in float64."""

from __future__ import annotations

import math
import operator
from fractions import Fraction
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np

from relayvm import dtypes, sizes
from relayvm.ir.blocks import BlockBuilder
from relayvm.ir.expr import Expr, TupleGetItem
from relayvm.kernel import scalar
from relayvm.kernel.nest import NestBuilder
from relayvm.kernel.scalar import Buffer, Scalar, as_scalar
from relayvm.kernel.tensor import Tensor, unflatten
from relayvm.ops.core.operator import Floats, composite, op
from relayvm.ops.core.requirements import require, same_size
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.elementwise import ceil, cos, floor_mod, left_shift, log2, minimum, sin, zeros_like
from relayvm.ops.nn.padding import pad
from relayvm.ops.shape import reshape, stack, transpose
from relayvm.ops.slices import sliding_window, strided_slice
from relayvm.sizes import Size

_Real = TypeVar("_Real", Expr, Scalar)
_Complex: TypeAlias = tuple[Expr, Expr]

_RADICES = (4, 2, 3, 5)
# Many short rows, as in a spectrogram, go through the passes side by side in a vector's lanes.
_LANES, _MAX_SHORT = 16, 2048


def _times(a: tuple[_Real, _Real], b: tuple[_Real, _Real]) -> tuple[_Real, _Real]:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _dft_reference(re_data: Array, im_data: Array, inverse: bool) -> tuple[Array, Array]:
    data = re_data.astype(complex)
    data.imag = im_data.astype(float)
    result = (np.fft.ifft if inverse else np.fft.fft)(data) if data.size else data
    return result.real, result.imag


def _is_smooth(length: int) -> bool:
    """Whether it has no prime factor above 5."""
    return length == 0 or math.prod(_RADICES) ** length.bit_length() % length == 0


def _fft_reference(re_data: Array, im_data: Array, inverse: bool) -> tuple[Array, Array]:
    if re_data.size and not _is_smooth(re_data.shape[-1]):
        raise ValueError("needs a length with no prime factor above 5")
    return _dft_reference(re_data, im_data, inverse)


def _turned(value: tuple[Scalar, Scalar], turns: Fraction) -> tuple[Scalar, Scalar]:
    """`value` rotated by a part of a whole turn. Quarters of one need no arithmetic."""
    if (4 * turns).denominator > 1:
        angle = math.tau * float(turns % 1)
        return _times(
            value, (as_scalar(math.cos(angle), "float64"), as_scalar(math.sin(angle), "float64"))
        )
    for _ in range(int(4 * turns) % 4):
        value = -value[1], value[0]
    return value


def _combine(
    nest: NestBuilder, work: Buffer, turns: Buffer, side: Size, span: Size, radix: int, sign: int
) -> None:
    """One of Stockham's passes: transforms of length `span` become `radix` times as long."""
    _, length, _, rows = work.shape
    count = nest.index(as_scalar(length // radix, "int64") / span)
    with nest.loop(count) as block, nest.loop(span) as phase:
        steps = [k * phase * count for k in range(1, radix)]
        factors = [(nest.let(turns[0, step]), nest.let(turns[1, step])) for step in steps]
        for (row,) in nest.vectors([rows]):
            places = (k * (length // radix) + block * span + phase for k in range(radix))
            first, *others = ((work[side, at, 0, row], work[side, at, 1, row]) for at in places)
            terms = [(nest.let(a), nest.let(b)) for a, b in (first, *map(_times, others, factors))]
            for k in range(radix):
                turned = (_turned(x, Fraction(sign * j * k, radix)) for j, x in enumerate(terms))
                place = (block * radix + k) * span + phase
                for part, values in enumerate(zip(*turned, strict=True)):
                    nest.store(work, (1 - side, place, part, row), reduce(operator.add, values))


def _butterflies(nest: NestBuilder, work: Buffer, turns: Buffer, sign: int) -> Size:
    """All the passes, back and forth between the sides of `work`. Returns the last side."""
    length = turns.shape[1]
    side, span = nest.variable(0), nest.variable(1)
    for radix in (radix for radix in _RADICES if sizes.prove(length % radix > 0) is not True):
        longer = span * radix
        with nest.while_((span < length) & scalar.equal(length / longer * longer, length)):
            _combine(nest, work, turns, nest.index(side), nest.index(span), radix, sign)
            nest.assign(side, 1 - side)
            nest.assign(span, longer)
    nest.check(span >= length, "needs a length with no prime factor above 5, but got {}", length)
    return nest.index(side)


@op(
    reference=_fft_reference,
    samples=[
        case("f32[n, 16]", "f32[n, 16]"),
        case("f64[2, 9, 120]", "f64[2, 9, 120]", inverse=True),
        case("f32[n]", "f32[n]"),
    ],
)
def fft(re_data: Floats, im_data: Floats, *, inverse: bool = False) -> list[Tensor]:
    """`dft` for a length that has no prime factor above 5."""
    require_rank(re_data, 1, "a real part", or_more=True)
    require_rank(im_data, re_data.rank, "an imaginary part")
    *rows, length = (
        same_size(a, b, "shapes for both parts")
        for a, b in zip(re_data.shape, im_data.shape, strict=True)
    )
    count, sign = sizes.product(rows), 1 if inverse else -1
    width = sizes.select((length <= _MAX_SHORT) & (count >= _LANES // 2), _LANES, 1)
    nest = NestBuilder()
    results = [nest.output(re_data.shape, re_data.dtype) for _ in range(2)]
    work, turns = (
        nest.scratch((2, length, 2, width), "float64"),
        nest.scratch((2, length), "float64"),
    )
    task = nest.tasks(sizes.ceil_divide(count, width), 20 * width * length)
    for (k,) in nest.vectors([length]):
        angle = as_scalar(k, "float64") * (sign * math.tau) / length
        nest.store(turns, (0, k), scalar.apply("cos", angle))
        nest.store(turns, (1, k), scalar.apply("sin", angle))

    first = task * width
    with nest.loop(width) as lane:
        row = unflatten(nest.define(sizes.minimum(first + lane, count - 1)), rows)
        with nest.loop(length) as k:
            for part, data in enumerate((re_data, im_data)):
                nest.store(work, (0, k, part, lane), data[(*row, k)].astype("float64"))
    side = _butterflies(nest, work, turns, sign)
    scale = nest.let(1 / as_scalar(length if inverse else 1, "float64"))
    with nest.loop(sizes.minimum(count - first, width)) as lane, nest.loop(length) as k:
        for part, result in enumerate(results):
            value = (work[side, k, part, lane] * scale).astype(result.dtype)
            nest.store(result, (*unflatten(first + lane, rows), k), value)
    return [nest.result(result) for result in results]


def _parts(block: BlockBuilder, pair: Expr) -> _Complex:
    whole = block.emit(pair)
    return TupleGetItem(whole, 0), TupleGetItem(whole, 1)


def _chirp(positions: Expr, length: Size, sign: int) -> _Complex:
    """`exp(sign * pi * i * positions**2 / length)`, with whole turns dropped while still exact."""
    period = from_sizes([sizes.maximum(2 * length, 1)])
    fraction = floor_mod(positions * positions, period).astype("float64") / period.astype("float64")
    return cos(fraction * math.tau), sin(fraction * (sign * math.tau))


def _power_of_two_from(block: BlockBuilder, min_length: Size) -> Size:
    if isinstance(min_length, int):
        return 1 << (min_length - 1).bit_length()
    exponent = ceil(log2(from_sizes([min_length], dtype="float64"))).astype("int64")
    return block.read_sizes(left_shift(1, exponent), "length", signed=False)[0]


def _bluestein(block: BlockBuilder, data: _Complex, inverse: bool) -> _Complex:
    """A transform of any length, as a convolution with a chirp, which a longer `fft` can do."""
    *rows, length = data[0].shape
    sign = 1 if inverse else -1
    longer = _power_of_two_from(block, sizes.maximum(2 * length - 1, 1))
    chirp = _chirp(iota(length), length, sign)
    widths = [(0, 0)] * len(rows) + [(0, longer - length)]
    signal = _parts(block, fft(*(pad(x, 0, widths) for x in _times(data, chirp))))
    around = minimum(iota(longer), from_sizes([longer]) - iota(longer))
    kernel = _parts(block, fft(*_chirp(around, length, -sign)))
    re, im = _parts(block, fft(*_times(signal, kernel), inverse=True))
    crop = [(0, 0)] * len(rows) + [(0, length - longer)]
    re, im = _times((pad(re, 0, crop), pad(im, 0, crop)), chirp)
    scale = from_sizes([length], dtype="float64")
    return (re / scale, im / scale) if inverse else (re, im)


@composite(
    reference=_dft_reference,
    samples=[
        case("f32[m, n]", "f32[m, n]"),
        case("f64[n]", "f64[n]", inverse=True),
        case("f32[n, 8]", "f32[n, 8]", inverse=True),
    ],
)
def dft(block: BlockBuilder, /, re_data: Expr, im_data: Expr, *, inverse: bool = False) -> Any:
    """The Fourier transform along the last axis, as real and imaginary parts.

    The inverse divides by the length.
    """
    require(re_data.rank > 0 and re_data.dtype in dtypes.FLOATS, "needs rows of floats")
    length = re_data.shape[-1]
    if isinstance(length, int) and _is_smooth(length):
        return fft(re_data, im_data, inverse)
    wide = re_data.astype("float64"), im_data.astype("float64")
    return [part.astype(re_data.dtype) for part in _bluestein(block, wide, inverse)]


def _stft_reference(data: Array, window: Array, n_fft: int, win_length: int, **attrs: Any) -> Array:
    padded = np.zeros(n_fft)
    padded[(n_fft - win_length) // 2 :][:win_length] = window
    starts = range(0, data.shape[1] - n_fft + 1, attrs["hop_length"])
    frames = np.stack([data[:, start : start + n_fft] * padded for start in starts], -1)
    norm: Any = "ortho" if attrs["normalized"] else None
    spectra = (np.fft.rfft if attrs["onesided"] else np.fft.fft)(frames, axis=1, norm=norm)
    return np.stack([spectra.real, spectra.imag], -1)


@composite(
    reference=_stft_reference,
    samples=[
        case("f32[b, 21]", "f32[8]", n_fft=8, hop_length=3, win_length=8),
        case(
            *("f32[2, n]", "f32[3]"),
            n_fft=6,
            hop_length=2,
            win_length=3,
            normalized=True,
            onesided=False,
        ),
    ],
)
def stft(
    block: BlockBuilder,
    /,
    data: Expr,
    window: Expr,
    *,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool = False,
    onesided: bool = True,
) -> Expr:
    """The spectra of windows over (batch, time), as (batch, frequency, frame, 2).

    A window that is shorter than `n_fft` is centred in its frame.
    """
    require_rank(data, 2, "data")
    require(win_length <= n_fft, f"cannot fit a window of {win_length} in a frame of {n_fft}")
    margin = n_fft - win_length
    weights = pad(reshape(window, [win_length]), 0, [(margin // 2, margin - margin // 2)])
    frames = block.emit(sliding_window(data, 1, [n_fft], [hop_length]) * weights)
    spectra = transpose(stack(_parts(block, dft(frames, zeros_like(frames))), -1), [0, 2, 1, 3])
    if onesided:
        spectra = strided_slice(spectra, [0], [n_fft // 2 + 1], axes=[1])
    return spectra * n_fft**-0.5 if normalized else spectra
