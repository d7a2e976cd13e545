"""Matrix products."""

from __future__ import annotations

from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.recipes.products import contraction, product
from relayvm.ir.expr import Expr
from relayvm.ops.nn import matmul

converts("MatMul")(product)


@converts("Gemm")
def gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float,
    beta: float,
    transA: bool,
    transB: bool,
    broadcast: bool = True,
) -> Expr:
    """Before opset 7, `c` broadcast only if the node said so."""
    result = matmul.matmul(a, b, transpose_a=bool(transA) and a.rank > 1, transpose_b=bool(transB))
    result = result if alpha == 1 else result * alpha
    return result if c is None or beta == 0 else result + (c if beta == 1 else c * beta)


@converts("Einsum")
def einsum(*operands: Expr, equation: str) -> Expr:
    return contraction(operands, equation)
