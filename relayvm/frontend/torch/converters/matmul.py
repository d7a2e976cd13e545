"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.frontend.recipes.products import contraction, product
from relayvm.frontend.torch.converters.elementwise import scaled
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import Number
from relayvm.ir.expr import Expr
from relayvm.ops.nn.matmul import dense

converts("matmul", "mm", "bmm", "mv", "dot")(product)


@converts("linear")
def linear(x: Expr, weight: Expr, bias: Expr | None) -> Expr:
    result = dense(x, weight) if weight.rank == 2 else product(x, weight)
    return result if bias is None else result + bias


@converts("addmm", "addmv", "baddbmm")
def add_product(start: Expr, a: Expr, b: Expr, *, beta: Number, alpha: Number) -> Expr:
    """A `beta` of 0 ignores `start`, even its NaNs."""
    result = scaled(product(a, b), alpha)
    return result if beta == 0 else result + scaled(start, beta)


@converts("einsum")
def einsum(equation: str, operands: Sequence[Expr], *, path: Sequence[int] | None) -> Expr:
    """`path` is an order for the products, which does not change their result."""
    return contraction(operands, equation)
