"""Fourier transforms along any axes, of real and of complex signals. Inverses divide."""

from __future__ import annotations

import math
from collections.abc import Sequence

from relayvm import sizes
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant, move_axis
from relayvm.frontend.recipes.complex_numbers import Complex
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.fourier import dft
from relayvm.ops.indexing import take
from relayvm.ops.nn.padding import padded
from relayvm.sizes import Size

HANN, BLACKMAN = (0.5, -0.5), (0.42, -0.5, 0.08)


def cosine_window(share: Expr, weights: Sequence[float]) -> Expr:
    """The sum of `weights[k] * cos(k * angle)`, where the angle is that `share` of a turn."""
    total: Expr = constant(weights[0], share.dtype)
    for k, weight in enumerate(weights[1:], 1):
        total += weight * ops.cos(share * (k * math.tau))
    return total


def resized(signal: Complex, axis: int, length: Size) -> Complex:
    """An axis cut, or extended with zeros."""
    rank, extra = signal.real.rank, length - signal.real.shape[axis]
    widths = [(0, extra if each == axis % rank else 0) for each in range(rank)]
    if sizes.prove(extra <= 0):
        return signal.map(lambda part: narrow(part, axis, 0, length))
    return signal.map(lambda part: padded(part, widths))


def transform(
    block: Builder, signal: Complex, axes: Sequence[int], *, inverse: bool = False
) -> Complex:
    for axis in axes:
        parts = (move_axis(part, axis, -1) for part in (signal.real, signal.imag))
        spectra = block.fields(dft(*parts, inverse=inverse))
        signal = Complex(*(move_axis(part, -1, axis) for part in spectra))
    return signal


def half_spectrum(block: Builder, signal: Complex, axes: Sequence[int]) -> Complex:
    """The transform without the negative frequencies of the last of the axes."""
    *others, last = axes
    half = resized(transform(block, signal, [last]), last, signal.real.shape[last] // 2 + 1)
    return transform(block, half, others)


def real_signal(block: Builder, spectrum: Complex, axes: Sequence[int], length: Size) -> Expr:
    """The inverse of `half_spectrum`. The missing half is the conjugate, mirrored."""
    *others, last = axes
    half = resized(transform(block, spectrum, others, inverse=True), last, length // 2 + 1)
    places, mirrored = iota(length), from_sizes([length]) - iota(length)
    whole = half.map(lambda x: take(move_axis(x, last, -1), ops.minimum(places, mirrored), -1))
    # The first and the middle frequency are their own mirrors, so they count as real.
    is_real = ops.logical_or(ops.equal(places, 0), ops.equal(places, mirrored))
    imag = ops.where(is_real, 0, ops.where(mirrored < places, -whole.imag, whole.imag))
    signal = transform(block, Complex(whole.real, imag), [-1], inverse=True)
    return move_axis(signal.real, -1, last)
