"""Special functions that Relay has no operator for."""

from __future__ import annotations

import math

from relayvm.frontend.operands import in_floats
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import widened

_WINITZKI = 0.147  # The constant of his closed form for erfinv, which is right to 2e-3.


def hypot(a: Expr, b: Expr) -> Expr:
    """`sqrt(a * a + b * b)`, without overflow. An infinity wins over NaN."""
    a, b = (ops.abs_(widened(x)) for x in (a, b))
    large, small = ops.maximum(a, b), ops.minimum(a, b)
    ratio = ops.where(large > 0, small / large, 0)
    is_infinite = ops.logical_or(ops.isinf(a), ops.isinf(b))
    return ops.where(is_infinite, math.inf, large * ops.sqrt(1 + ratio * ratio))


def rough_erfinv(x: Expr) -> Expr:
    """By Winitzki's closed form."""
    spread = -ops.log1p(-x) - ops.log1p(x)
    shift = 2 / (math.pi * _WINITZKI) - spread / 2
    size = ops.sqrt(ops.relu(ops.sqrt(shift * shift + spread / _WINITZKI) - shift))
    return ops.copysign(size, x)


def erfinv(x: Expr) -> Expr:
    return in_floats(_erfinv, x)


def _erfinv(x: Expr) -> Expr:
    """Each of Halley's steps triples the digits of the first guess."""
    size = ops.abs_(x)
    y = rough_erfinv(size)
    is_small = size < 0.5
    y = ops.where(size < 0.1, size * (math.sqrt(math.pi) / 2), y)  # The guess cancels near 0.
    for _ in range(3 if x.dtype == "float64" else 2):
        miss = ops.where(is_small, ops.erf(y) - size, (1 - size) - ops.erfc(y))
        y = y - miss / (2 / math.sqrt(math.pi) * ops.exp(-y * y) + y * miss)
    return ops.copysign(ops.where(ops.equal(size, 1), math.inf, y), x)
