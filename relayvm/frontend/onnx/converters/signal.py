"""Fourier transforms, windows and mel filters. A last axis of size 2 holds a complex number."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.errors import TypeCheckError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.graph import Node
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.onnx.tensors import dtype_of
from relayvm.frontend.operands import as_scalar, constant, take_one, with_axis
from relayvm.frontend.recipes import fourier
from relayvm.frontend.recipes.complex_numbers import Complex
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import from_sizes, iota
from relayvm.ops.helpers import in_dtype
from relayvm.ops.shape import expand_dims
from relayvm.ops.slices import sliding_window, strided_slice


def _parts(block: Builder, signal: Expr) -> Complex:
    width = signal.shape[-1]
    signal = block.checked(signal, (width >= 1) & (width <= 2), "the last axis must be 1 or 2 long")
    imaginary = ops.where(from_sizes([width > 1], dtype="bool"), take_one(signal, -1, -1), 0)
    return Complex(take_one(signal, 0, -1), imaginary)


@converts("DFT", since=17)
def dft(
    block: Builder,
    node: Node,
    /,
    signal: Expr,
    dft_length: Expr | None = None,
    axis: Expr | None = None,
    *,
    inverse: bool,
    onesided: bool,
) -> Expr:
    given = None if dft_length is None else block.read_size(dft_length, "length", signed=False)

    def along(chosen: int) -> Expr:
        if chosen == signal.rank - 1:
            raise TypeCheckError("the last axis holds complex numbers, and cannot be transformed")
        parts, count = _parts(block, signal), signal.shape[chosen]
        if inverse and onesided:
            length = 2 * (count - 1) if given is None else given
            return expand_dims(fourier.real_signal(block, parts, [chosen], length), -1)
        parts = fourier.resized(parts, chosen, count if given is None else given)
        if onesided:
            return fourier.half_spectrum(block, parts, [chosen]).pairs(block)
        return fourier.transform(block, parts, [chosen], inverse=bool(inverse)).pairs(block)

    default = constant(-2 if node.opset >= 20 else 1, "int64")
    return with_axis(block, axis or default, signal.rank, along)


@converts("STFT")
def stft(
    block: Builder,
    /,
    signal: Expr,
    frame_step: Expr,
    window: Expr | None = None,
    frame_length: Expr | None = None,
    *,
    onesided: bool,
) -> Expr:
    if signal.rank == 2:  # PyTorch's exporter leaves out the last axis of a real signal.
        signal = expand_dims(signal, -1)
    if frame_length is not None:
        length = block.read_size(frame_length, "length", signed=False)
    else:
        length = signal.shape[1] if window is None else window.shape[0]
    step = block.read_size(frame_step, "step", signed=False)
    frames = _parts(block, signal).map(lambda part: sliding_window(part, 1, [length], [step]))
    if window is not None:
        weights = block.expect(window, [length])
        frames = frames.map(lambda part: part * weights)
    transform = fourier.half_spectrum if onesided else fourier.transform
    return transform(block, frames, [-1]).pairs(block)


def _cosine_window(
    block: Builder, size: Expr, weights: Sequence[float], periodic: bool, element_type: int
) -> Expr:
    length = block.read_size(size, "length", signed=False)
    period = from_sizes([length if periodic else length - 1], dtype="float64")
    window = fourier.cosine_window(iota(length, "float64") / period, weights)
    return in_dtype(window, dtype_of(element_type))


@converts("HannWindow")
def hann_window(block: Builder, /, size: Expr, *, periodic: bool, output_datatype: int) -> Expr:
    return _cosine_window(block, size, fourier.HANN, periodic, output_datatype)


@converts("HammingWindow")
def hamming_window(
    block: Builder,
    /,
    size: Expr,
    *,
    periodic: bool,
    output_datatype: int,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Expr:
    """The defaults of `alpha` and `beta` hold until opset 29, whose schema has others."""
    return _cosine_window(block, size, [alpha, -beta], periodic, output_datatype)


@converts("BlackmanWindow")
def blackman_window(block: Builder, /, size: Expr, *, periodic: bool, output_datatype: int) -> Expr:
    return _cosine_window(block, size, fourier.BLACKMAN, periodic, output_datatype)


@converts("MelWeightMatrix")
def mel_weight_matrix(
    block: Builder,
    /,
    num_mel_bins: Expr,
    dft_length: Expr,
    sample_rate: Expr,
    lower_edge_hertz: Expr,
    upper_edge_hertz: Expr,
    *,
    output_datatype: int,
) -> Expr:
    """Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins."""
    count = block.read_size(num_mel_bins, "mels", signed=False)
    length = block.read_size(dft_length, "length", signed=False)
    rate, lowest, highest = (
        as_scalar(x).astype("float64") for x in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    # Mels are a multiple of this logarithm, and the factor cancels.
    low, high = ops.log1p(lowest / 700), ops.log1p(highest / 700)
    step = (high - low) / from_sizes([count + 2], dtype="float64")
    hertz = 700 * ops.expm1(low + iota(count + 2, "float64") * step)
    corners = ops.floor(hertz * from_sizes([length + 1], dtype="float64") / rate)
    left, peak, right = (strided_slice(corners, [n], [n + count]) for n in range(3))

    bins = expand_dims(iota(length // 2 + 1, "float64"), 1)
    slope = ops.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = ops.where(ops.equal(bins, peak), 1, ops.relu(slope))
    return in_dtype(weights, dtype_of(output_datatype))
