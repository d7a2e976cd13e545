"""Matrix products, in the forms that the compiler packs and fuses."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.frontend.operands import with_shape
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.einsum import einsum
from relayvm.ops.nn import matmul
from relayvm.ops.shape import squeeze


def product(a: Expr, b: Expr) -> Expr:
    """NumPy's `a @ b`."""
    if b.rank == 1:
        return squeeze(matmul.matmul(a, with_shape(b, (*b.shape, 1))), [-1])
    if b.rank == 2:
        return matmul.matmul(a, b)
    if a.rank == 1:
        return squeeze(matmul.broadcast_matmul(with_shape(a, (1, *a.shape)), b), [-2])
    return matmul.broadcast_matmul(a, b)


def contraction(operands: Sequence[Expr], equation: str) -> Expr:
    """`einsum`, with the operand on the right that serves best as the columns of a product.

    That is a weight, which gets packed, or else the owner of the result's last axis. The scores of
    an attention then reach their softmax with no transpose between.
    """
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(operands) == len(terms) == 2:
        first, second = (
            (isinstance(x, Constant), bool(output) and output[-1] in term)
            for x, term in zip(operands, terms, strict=True)
        )
        if first > second:
            return einsum(operands[::-1], ",".join(terms[::-1]) + arrow + output)
    return einsum(operands, equation)
