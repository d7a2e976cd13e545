"""Fourier transforms, and the windows that go with them. `torch.fft` decomposes into these."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from relayvm import sizes
from relayvm.errors import UnsupportedError
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes import fourier
from relayvm.frontend.recipes.complex_numbers import Complex
from relayvm.frontend.torch.converters.complex_numbers import as_complex
from relayvm.frontend.torch.registry import Node, converts, converts_complex
from relayvm.frontend.torch.values import as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import iota, ones
from relayvm.ops.helpers import in_shape
from relayvm.ops.nn.convolution import col2im
from relayvm.ops.nn.padding import pad, padded
from relayvm.ops.reduction import all_
from relayvm.ops.shape import broadcast_to, expand_dims
from relayvm.sizes import Size


def _scaled(x: Expr, dims: Sequence[int], normalization: int, is_inverse: bool) -> Expr:
    """PyTorch's 0, 1 and 2 divide by that power of the root of the length. Our inverse has 2."""
    if normalization == 2 * is_inverse:
        return x
    length = as_tensor(sizes.product(x.shape[dim] for dim in dims), "float64")
    return x * ops.power(length, is_inverse - normalization / 2).astype(x.dtype)


@converts_complex("_fft_c2c")
def complex_to_complex(
    block: Builder, /, z: Complex, dims: Sequence[int], normalization: int, forward: bool
) -> Complex:
    result = fourier.transform(block, z, dims, inverse=not forward)
    return result.map(lambda part: _scaled(part, dims, normalization, not forward))


@converts_complex("_fft_r2c")
def real_to_complex(
    block: Builder, /, x: Expr, dims: Sequence[int], normalization: int, onesided: bool
) -> Complex:
    signal = Complex.of_real(_scaled(x, dims, normalization, False))
    return (fourier.half_spectrum if onesided else fourier.transform)(block, signal, dims)


@converts_complex("_fft_c2r")
def complex_to_real(
    block: Builder, /, z: Complex, dims: Sequence[int], normalization: int, length: Size
) -> Expr:
    return _scaled(fourier.real_signal(block, z, dims, length), dims, normalization, True)


@converts_complex("istft")
def inverse_stft(
    block: Builder,
    node: Node,
    /,
    spectra: Complex,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: Expr | Complex | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Size | None,
    return_complex: bool,
) -> Expr | Complex:
    """PyTorch's own decomposition takes several nodes for each sample of a frame."""
    if isinstance(window, Complex):
        raise UnsupportedError("the window of an inverse STFT must be real")
    hop, window = hop or n_fft // 4, window or ones([window_length or n_fft], node.dtype)
    margin = n_fft - window.shape[0]
    window = padded(as_tensor(window, node.dtype), [(margin // 2, margin - margin // 2)])
    weights, count = expand_dims(window, 1), spectra.real.shape[-1]
    whole, start = n_fft + hop * (count - 1), n_fft // 2 * center
    kept = whole - 2 * start if length is None else length

    def overlapped(frames: Expr, fill: int = 0) -> Expr:
        batch = frames.shape[:-2]
        blocks = in_shape(frames * weights, [sizes.product(batch), n_fft, count])
        signal = in_shape(col2im(blocks, [whole], [n_fft], [hop]), [*batch, whole])
        widths = [*[(0, 0)] * len(batch), (-start, kept + start - whole)]
        return pad(signal, as_tensor(fill, signal.dtype), widths)

    envelope = block.emit(overlapped(broadcast_to(weights, [n_fft, count]), 1))
    block.require(all_(envelope >= 1e-11), "the windows leave a gap, so the STFT has no inverse")
    scale = (math.sqrt(n_fft) if normalized else 1) / envelope
    spectra = as_complex(spectra, node.dtype)
    if return_complex:
        frames = fourier.transform(block, spectra, [-2], inverse=True)
        return frames.map(lambda part: overlapped(part) * scale)
    return overlapped(fourier.real_signal(block, spectra, [-2], n_fft)) * scale


def _window(names: str, shape: Callable[..., Expr]) -> None:
    @converts(*names.split())
    def convert(length: Size, periodic: bool = True, *settings: float, dtype: str | None) -> Expr:
        period = as_tensor(length - 1 + periodic, "float64")
        values = shape(iota(length, "float64") / period, *settings)
        return ops.where(as_tensor(sizes.equal(length, 1), "bool"), 1, values)


def _hamming(share: Expr, alpha: float = 0.54, beta: float = 0.46) -> Expr:
    return fourier.cosine_window(share, [alpha, -beta])


_window("bartlett_window bartlett_window.periodic", lambda share: 1 - ops.abs_(2 * share - 1))
_window(
    "blackman_window blackman_window.periodic",
    lambda share: fourier.cosine_window(share, fourier.BLACKMAN),
)
_window(
    "hamming_window hamming_window.periodic hamming_window.periodic_alpha "
    "hamming_window.periodic_alpha_beta",
    _hamming,
)


@converts("fft_fftfreq")
def frequencies(length: Size, spacing: float, *, dtype: str | None) -> Expr:
    steps, count = iota(length, "float64"), as_tensor(length, "float64")
    return ops.where(2 * steps < count, steps, steps - count) / (count * spacing)


@converts("fft_rfftfreq")
def real_frequencies(length: Size, spacing: float, *, dtype: str | None) -> Expr:
    return iota(length // 2 + 1, "float64") / (as_tensor(length, "float64") * spacing)
