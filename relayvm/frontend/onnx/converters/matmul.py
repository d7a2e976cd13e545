"""Matrix products."""

from __future__ import annotations

from relayvm.frontend.onnx.registry import converts
from relayvm.frontend.operands import with_shape
from relayvm.ir.expr import Expr
from relayvm.ops.nn import matmul
from relayvm.ops.shape import squeeze


@converts("MatMul")
def mat_mul(a: Expr, b: Expr) -> Expr:
    if b.rank == 1:
        return squeeze(matmul.matmul(a, with_shape(b, (*b.shape, 1))), [-1])
    if b.rank == 2:
        return matmul.matmul(a, b)
    if a.rank == 1:
        return squeeze(matmul.broadcast_matmul(with_shape(a, (1, *a.shape)), b), [-2])
    return matmul.broadcast_matmul(a, b)


@converts("Gemm", since=7)
def gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float,
    beta: float,
    transA: bool,
    transB: bool,
) -> Expr:
    product = matmul.matmul(a, b, transpose_a=bool(transA), transpose_b=bool(transB))
    result = product if alpha == 1 else product * alpha
    return result if c is None or beta == 0 else result + (c if beta == 1 else c * beta)
