"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm.frontend.operands import move_axis, with_dtype
from relayvm.frontend.recipes.products import contraction, product
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.expr import Expr
from relayvm.ops.determinant import det
from relayvm.ops.nn.matmul import matmul


@converts("MatMul")
def mat_mul(
    a: Expr, b: Expr, *, transpose_a: bool, transpose_b: bool, grad_a: bool, grad_b: bool
) -> Expr:
    """`grad_a` and `grad_b` only tell TensorFlow's compiler where an operand came from."""
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(
    a: Expr, b: Expr, *, adj_x: bool, adj_y: bool, grad_x: bool, grad_y: bool, Tout: str = ""
) -> Expr:
    a, b = (with_dtype(x, supported(Tout or x.dtype)) for x in (a, b))
    return product(move_axis(a, -1, -2) if adj_x else a, move_axis(b, -1, -2) if adj_y else b)


@converts("Einsum")
def einsum(operands: Sequence[Expr], *, equation: str) -> Expr:
    return contraction(operands, equation)


@converts("MatrixDeterminant")
def determinant(x: Expr) -> Expr:
    return det(x)
