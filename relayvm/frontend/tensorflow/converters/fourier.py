"""Fourier transforms, and the spectrograms and cepstra of TensorFlow's audio operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from relayvm import sizes
from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import as_scalar, constant
from relayvm.frontend.recipes import fourier
from relayvm.frontend.recipes.complex_numbers import Complex
from relayvm.frontend.tensorflow.registry import converts, converts_complex
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.indexing import take
from relayvm.ops.nn.matmul import matmul
from relayvm.ops.shape import expand_dims, transpose
from relayvm.sizes import Size


def _resized(signal: Complex, lengths: Sequence[Size]) -> Complex:
    for axis, length in enumerate(lengths, -len(lengths)):
        signal = fourier.resized(signal, axis, length)
    return signal


def _transforms(suffix: str, count: int) -> None:
    axes = range(-count, 0)

    @converts_complex(f"FFT{suffix}")
    def forward(block: Builder, /, signal: Complex) -> Complex:
        return fourier.transform(block, signal, axes)

    @converts_complex(f"IFFT{suffix}")
    def inverse(block: Builder, /, spectrum: Complex) -> Complex:
        return fourier.transform(block, spectrum, axes, inverse=True)

    @converts_complex(f"RFFT{suffix}")
    def of_real(block: Builder, /, x: Expr, lengths: Expr, *, Tcomplex: str) -> Complex:
        wanted = block.read_sizes(block.expect(lengths, [count]), "length", signed=False)
        return fourier.half_spectrum(block, _resized(Complex.of_real(x), wanted), axes)

    @converts_complex(f"IRFFT{suffix}")
    def to_real(block: Builder, /, spectrum: Complex, lengths: Expr, *, Treal: str) -> Expr:
        *others, last = block.read_sizes(block.expect(lengths, [count]), "length", signed=False)
        return fourier.real_signal(block, _resized(spectrum, [*others, last // 2 + 1]), axes, last)


_transforms("", 1)
_transforms("2D", 2)
_transforms("3D", 3)


@converts("AudioSpectrogram")
def spectrogram(
    block: Builder, /, samples: Expr, *, window_size: int, stride: int, magnitude_squared: bool
) -> Expr:
    """From (time, channel) to (channel, frame, frequency), under a Hann window."""
    if window_size < 2 or stride < 1:
        raise ParseError("needs a window of at least 2 samples, and a positive stride")
    count = sizes.maximum((samples.shape[0] - window_size) // stride + 1, 0)
    places = expand_dims(iota(count) * stride, 1) + iota(window_size)
    window = fourier.cosine_window(iota(window_size, "float64") / window_size, fourier.HANN)
    frames = take(transpose(samples), places, 1).astype("float64") * window
    padded = fourier.resized(Complex.of_real(frames), -1, 1 << (window_size - 1).bit_length())
    spectra = fourier.half_spectrum(block, padded, [-1])
    power = spectra.real * spectra.real + spectra.imag * spectra.imag
    return (power if magnitude_squared else ops.sqrt(power)).astype("float32")


@converts("Mfcc")
def cepstrum(
    power: Expr,
    sample_rate: Expr,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Expr:
    """Triangular filters that are evenly spaced in mels, a logarithm, and a cosine transform."""
    low, high, count = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    if not (0 <= low < high and 0 < dct_coefficient_count <= count):
        raise ParseError("needs rising limits, and no more coefficients than filters")
    bins = expand_dims(iota(power.shape[-1], "float64"), 1)
    gaps = from_sizes([2 * (power.shape[-1] - 1)], dtype="float64")
    step = as_scalar(sample_rate).astype("float64") / gaps  # In hertz.
    is_used = ops.logical_and(bins >= ops.floor(1.5 + low / step), bins <= ops.floor(high / step))
    # Mels are a multiple of this logarithm, and the factor cancels.
    first, last = math.log1p(low / 700), math.log1p(high / 700)
    places = (ops.log1p(bins * step / 700) - first) * ((count + 1) / (last - first))
    filters = ops.where(is_used, ops.relu(1 - ops.abs_(places - 1 - iota(count, "float64"))), 0)
    energies = matmul(ops.sqrt(power.astype("float64")), filters)
    angles = np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * math.pi / count
    cosines = constant(np.cos(angles) * math.sqrt(2 / count), "float64")
    return matmul(ops.log(ops.maximum(energies, 1e-12)), cosines).astype("float32")
