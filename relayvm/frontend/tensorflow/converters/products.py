"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from relayvm.frontend.builder import Builder
from relayvm.frontend.operands import move_axis
from relayvm.frontend.recipes.products import contraction, product
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_dtype
from relayvm.ops.linalg import det
from relayvm.ops.nn.matmul import matmul
from relayvm.sizes import Size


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
    a, b = (in_dtype(x, supported(Tout or x.dtype)) for x in (a, b))
    return product(move_axis(a, -1, -2) if adj_x else a, move_axis(b, -1, -2) if adj_y else b)


@converts("Einsum")
def einsum(block: Builder, /, operands: Sequence[Expr], *, equation: str) -> Expr:
    """Only the axes behind "..." broadcast, so a label has one size, whichever input gives it."""
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    lengths: dict[str, Size] = {}
    pairs = zip(operands, terms, strict=True)
    axes = [list(zip(_labels(term, x.rank), x.shape, strict=True)) for x, term in pairs]
    # A size that is known, such as a weight's, comes first, and so stays known.
    for label, size in sorted(chain(*axes), key=lambda axis: not isinstance(axis[1], int)):
        lengths.setdefault(label, size)
    shapes = ([size if label == "." else lengths[label] for label, size in each] for each in axes)
    return contraction(list(map(block.expect, operands, shapes)), equation)


def _labels(term: str, rank: int) -> str:
    """One character for each axis."""
    return term.replace("...", "." * (rank - len(term) + len("...")))


@converts("MatrixDeterminant")
def determinant(x: Expr) -> Expr:
    return det(x)
