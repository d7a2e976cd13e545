"""Less common functions of real numbers, on corresponding elements."""

from __future__ import annotations

import math

import numpy as np

from relayvm.kernel import scalar
from relayvm.kernel.scalar import apply, function
from relayvm.ops.core import Floats, Scalar, Tensor, case, elementwise, op, select

_PAIRS = [case("f32[n, 1]", "f32[m]"), case("f64[n]", "f64[n]")]

# Stirling's series, by odd powers of 1 / x, and where it has become as exact as a float64.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_FROM = 10


@op(reference=np.arctan2, samples=_PAIRS)
def atan2(y: Floats, x: Floats) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return elementwise(function("atan2"), y, x)


@op(reference=np.copysign, samples=_PAIRS)
def copysign(lhs: Floats, rhs: Floats) -> Tensor:
    """The magnitude of `lhs` with the sign of `rhs`."""
    return elementwise(function("copysign"), lhs, rhs)


def _erf_for_narrow_floats(x: Scalar) -> Scalar:
    """Good to 1e-11 up to 2.5, without a float64 `erf`, which ONNX Runtime lacks."""
    near = scalar.maximum(x, -2.5)
    series = scalar.as_scalar(1, x.dtype)
    for n in range(30, 0, -1):
        series = series * (near * near) * (2 / (2 * n + 1)) + 1
    close = series * near * scalar.exp(-near * near) * (2 / math.sqrt(math.pi))
    return select(x < -2.5, scalar.erf(x.astype("float32")).astype(x.dtype), close)


def _erfc(given: Scalar) -> Scalar:
    x = given.astype("float64")
    erf = scalar.erf if given.dtype == "float64" else _erf_for_narrow_floats
    # Subtracting would leave no digits of the tail, where Laplace's continued fraction is quick.
    far = scalar.minimum(x, 30)
    square = far * far
    fraction = square + 36.5
    for k in range(18, 0, -1):
        fraction = square + (2 * k - 1.5) - k * (k - 0.5) / fraction
    tail = scalar.exp(-square) * (far / (fraction * math.sqrt(math.pi)))
    return select(x < 2.5, 1 - erf(x), tail).astype(given.dtype)


@op(
    reference=np.vectorize(math.erfc, otypes=[float]),
    samples=[case("f32[n, 9] in -4..9"), case("f64[n] in -4..25")],
)
def erfc(data: Floats) -> Tensor:
    """`1 - erf(data)`, with its precision kept where that is tiny."""
    return elementwise(_erfc, data)


def _log_gamma_of_positive(x: Scalar) -> Scalar:
    is_small = x < _STIRLING_FROM
    large = select(is_small, x + _STIRLING_FROM, x)
    skipped = math.prod((x + k for k in range(1, _STIRLING_FROM)), start=x)
    series, step = scalar.as_scalar(0, x.dtype), 1 / (large * large)
    for coefficient in reversed(_STIRLING):
        series = series * step + coefficient
    leading = (large - 0.5) * (scalar.log(large) - 1) + (math.log(math.tau) - 1) / 2
    return leading + series / large - select(is_small, scalar.log(skipped), 0)


def _log_gamma(x: Scalar) -> Scalar:
    positive = _log_gamma_of_positive(select(x < 0, 1 - x, abs(x)))
    sine = abs(apply("sin", math.pi * (x - apply("round_even", x))))
    result = select(x < 0, math.log(math.pi) - scalar.log(sine) - positive, positive)
    result = select(scalar.equal(x, 1) | scalar.equal(x, 2), 0, result)
    return select(scalar.equal(abs(x), math.inf), math.inf, result)


def _log_gamma_reference(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):  # The latter is a pole.
        return math.inf


@op(
    reference=np.vectorize(_log_gamma_reference, otypes=[float]),
    samples=[case("f32[n, 9] in -6..30"), case("f64[n] in -6..30")],
)
def lgamma(data: Floats) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return elementwise(lambda x: _log_gamma(x.astype("float64")).astype(x.dtype), data)
