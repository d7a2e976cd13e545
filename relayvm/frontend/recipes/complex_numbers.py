"""Complex numbers. Between operators they are *pairs*: a real tensor with a last axis of 2."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import take_one
from relayvm.frontend.recipes.reshaping import common_shape, expanded
from relayvm.frontend.recipes.special import hypot
from relayvm.ir.expr import Call, Expr, Tuple
from relayvm.ops import elementwise as ops
from relayvm.ops.creation import zeros
from relayvm.ops.shape import stack


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr

    @classmethod
    def of_pairs(cls, block: Builder, pairs: Expr) -> Complex:
        """Parts that were only just joined are used as they were, so a chain of steps fuses."""
        made = block.definition(pairs)
        if isinstance(made, Call) and made.op is stack and made.attrs.axis in (-1, pairs.rank - 1):
            parts = made.args[0]
            if isinstance(parts, Tuple):
                return cls(*parts.fields)
        return cls(*(block.emit(take_one(pairs, side, -1)) for side in (0, 1)))

    @classmethod
    def of_real(cls, real: Expr) -> Complex:
        return cls(real, zeros(real.shape, real.dtype))

    @classmethod
    def of_polar(cls, radius: Expr, angle: Expr) -> Complex:
        return cls(radius * ops.cos(angle), radius * ops.sin(angle))

    def pairs(self, block: Builder) -> Expr:
        parts = [block.emit(self.real), block.emit(self.imag)]
        shape = common_shape(*(part.shape for part in parts))
        return stack([expanded(part, shape) for part in parts], -1)

    def map(self, function: Callable[[Expr], Expr]) -> Complex:
        """A function that is linear over the reals, or only moves elements."""
        return Complex(function(self.real), function(self.imag))

    def __mul__(self, other: Complex) -> Complex:
        return multilinear(ops.multiply, self, other)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which does not square the divisor."""
        is_wide = ops.abs_(other.real) >= ops.abs_(other.imag)
        # Turning both by a quarter makes the divisor's real part the larger.
        top, bottom = (where(is_wide, z, Complex(z.imag, -z.real)) for z in (self, other))
        ratio = ops.where(ops.equal(bottom.real, 0), 0, bottom.imag / bottom.real)
        scale = bottom.real + bottom.imag * ratio
        return Complex((top.real + top.imag * ratio) / scale, (top.imag - top.real * ratio) / scale)

    def __pow__(self, exponent: Complex) -> Complex:
        power = (exponent * self.log()).exp()
        is_one = exponent.is_zero()
        is_exact = ops.logical_or(is_one, ops.logical_and(self.is_zero(), exponent.real > 0))
        return where(is_exact, Complex.of_real(is_one.astype(power.real.dtype)), power)

    def is_zero(self) -> Expr:
        return ops.logical_and(ops.equal(self.real, 0), ops.equal(self.imag, 0))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def magnitude(self) -> Expr:
        return hypot(self.real, self.imag)

    def angle(self) -> Expr:
        return ops.atan2(self.imag, self.real)

    def sign(self) -> Complex:
        size = self.magnitude()
        return self.map(lambda part: ops.where(ops.equal(size, 0), 0, part / size))

    def reciprocal(self) -> Complex:
        return Complex.of_real(ops.ones_like(self.real)) / self

    def exp(self) -> Complex:
        """That of a real number is real, even if it is infinite."""
        result = Complex.of_polar(ops.exp(self.real), self.imag)
        return Complex(result.real, ops.where(ops.equal(self.imag, 0), self.imag, result.imag))

    def log(self) -> Complex:
        return Complex(ops.log(self.magnitude()), self.angle())

    def sqrt(self) -> Complex:
        """The larger part comes from a sum and the other from that, so nothing cancels."""
        large = ops.sqrt(self.magnitude() / 2 + ops.abs_(self.real) / 2)
        small = ops.where(ops.equal(large, 0), 0, ops.abs_(self.imag) / (2 * large))
        root = where(self.real < 0, Complex(small, large), Complex(large, small))
        return Complex(root.real, ops.copysign(root.imag, self.imag))


def where(condition: Expr, a: Complex, b: Complex) -> Complex:
    return Complex(ops.where(condition, a.real, b.real), ops.where(condition, a.imag, b.imag))


def multilinear(function: Callable[..., Expr], *operands: Complex) -> Complex:
    """A real function that is linear in each operand, such as a product, on complex ones."""
    first, *others = operands
    if not others:
        return first.map(function)
    by_real = multilinear(lambda *rest: function(first.real, *rest), *others)
    by_imag = multilinear(lambda *rest: function(first.imag, *rest), *others)
    return Complex(by_real.real - by_imag.imag, by_real.imag + by_imag.real)
