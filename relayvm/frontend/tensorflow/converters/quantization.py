"""The rounding that quantisation-aware training leaves in a graph of floats."""

from __future__ import annotations

from relayvm.errors import ParseError
from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import constant
from relayvm.frontend.tensorflow.registry import converts
from relayvm.ir.expr import Expr
from relayvm.ops.elementwise import clip, equal, floor, logical_and, maximum, minimum, round_, where


def _rounded(x: Expr, low: Expr, high: Expr, bits: int, is_narrow: bool, *, divides: bool) -> Expr:
    """`x` on an even grid from about `low` to about `high`, which is moved so that it holds 0.

    Whether TensorFlow `divides` by the step or multiplies by its inverse decides near ties.
    """
    if not 2 <= bits <= 16:
        raise ParseError(f"num_bits must be from 2 to 16, not {bits}")
    first, last = float(is_narrow), 2.0**bits - 1
    step, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero = round_(clip(first - low / step, first, last))
    start, end = (first - zero) * step, (last - zero) * step
    above = maximum(minimum(x, end), start) - start
    level = (above / step if divides else above * inverse) - (zero - first)
    return where(logical_and(equal(low, 0), equal(high, 0)), 0, floor(level + 0.5) * step)


@converts("FakeQuantWithMinMaxArgs")
def with_fixed_range(x: Expr, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Expr:
    if not min < max:
        raise ParseError(f"min must be less than max, but they are {min} and {max}")
    low, high = constant(min, x.dtype), constant(max, x.dtype)
    return _rounded(x, low, high, num_bits, narrow_range, divides=False)


@converts("FakeQuantWithMinMaxVars")
def with_range(
    block: Builder, /, x: Expr, low: Expr, high: Expr, *, num_bits: int, narrow_range: bool
) -> Expr:
    low, high = (block.expect(bound, ()) for bound in (low, high))
    return _rounded(x, low, high, num_bits, narrow_range, divides=True)


@converts("FakeQuantWithMinMaxVarsPerChannel")
def with_range_per_channel(
    block: Builder, /, x: Expr, low: Expr, high: Expr, *, num_bits: int, narrow_range: bool
) -> Expr:
    low, high = (block.expect(bound, x.shape[-1:]) for bound in (low, high))
    return _rounded(x, low, high, num_bits, narrow_range, divides=False)
