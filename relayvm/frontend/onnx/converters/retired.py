"""The early forms of some operators, and the experimental ones that old models still contain."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.onnx.converters import elementwise, images, recurrent, shape
from relayvm.frontend.onnx.converters.elementwise import from_axis
from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import constant
from relayvm.frontend.recipes import activations
from relayvm.frontend.recipes.reductions import moments
from relayvm.frontend.recipes.slicing import narrow
from relayvm.ir.expr import Expr
from relayvm.ops.core import require_rank
from relayvm.ops.elementwise import sqrt
from relayvm.ops.helpers import checked_shape

converts("RNN")(recurrent.rnn)
converts("GRU", since=3)(recurrent.gru)
converts("LSTM")(recurrent.lstm)
converts("DynamicSlice")(shape.slice_)


@converts("PRelu")
def prelu(x: Expr, slope: Expr) -> Expr:
    """A vector has a slope for each channel."""
    return activations.leaky_relu(x, from_axis(slope, x, 1) if slope.rank == 1 < x.rank else slope)


@converts("Concat")
def concat(*parts: Expr, axis: int = 1) -> Expr:
    return shape.concat(*parts, axis=axis)


@converts("Cast")
def cast(x: Expr, *, to: str) -> Expr:
    return elementwise.cast(x, to=TensorProto.DataType.Value(to))


@converts("Pad")
def pad(block: Builder, /, data: Expr, *, paddings: Sequence[int], value: float, mode: str) -> Expr:
    widths, fill = constant(paddings, "int64"), constant(value, data.dtype)
    return shape.pad(block, data, widths, fill, mode=mode)


@converts("Upsample")
def upsample(
    block: Builder, /, x: Expr, *, height_scale: float, width_scale: float, mode: str
) -> Expr:
    scales = constant([1, 1, height_scale, width_scale], "float32")
    return images.upsample(block, x, scales, mode="linear" if mode == "bilinear" else mode)


@converts("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Expr, *, across_channels: bool = False, normalize_variance: bool = True
) -> Expr:
    mean, variance = moments(x, [a for a in range(x.rank) if a != 1 or across_channels])
    return (x - mean) / sqrt(variance) if normalize_variance else x - mean


@converts("ImageScaler")
def image_scaler(x: Expr, *, scale: float = 1, bias: Sequence[float] = ()) -> Expr:
    require_rank(x, 4, "images")
    if not bias:
        return x * scale
    shifts = checked_shape(constant(bias, x.dtype), x.shape[1:2], "the bias")
    return x * scale + from_axis(shifts, x, 1)


@converts("Affine")
def affine(x: Expr, *, alpha: float = 1, beta: float = 0) -> Expr:
    return x * alpha + beta


@converts("Scale")
def scale_(x: Expr, *, scale: float = 1) -> Expr:
    return x * scale


@converts("ParametricSoftplus")
def parametric_softplus(x: Expr, *, alpha: float, beta: float) -> Expr:
    return activations.softplus(x * beta) * alpha


@converts("Crop")
def crop(x: Expr, *, border: Sequence[int], scale: Sequence[int] = ()) -> Expr:
    """`scale` is the height and width to keep, in place of the right and bottom borders."""
    require_rank(x, 4, "images")
    if len(border) != 4:
        raise ParseError(f"it needs four borders, but has {len(border)}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return narrow(narrow(x, 2, top, height), 3, left, width)
