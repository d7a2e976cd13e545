"""Matrix products, in the forms that the compiler packs and fuses."""

from __future__ import annotations

from collections.abc import Sequence

from relayvm import sizes
from relayvm.ir.expr import Constant, Expr
from relayvm.ops.helpers import in_shape
from relayvm.ops.linalg import einsum
from relayvm.ops.nn import matmul
from relayvm.ops.shape import broadcast_to, squeeze


def product(a: Expr, b: Expr) -> Expr:
    """NumPy's `a @ b`."""
    if b.rank == 1:
        return squeeze(matmul.matmul(a, in_shape(b, (*b.shape, 1))), [-1])
    if b.rank == 2:
        return matmul.matmul(a, b)
    if a.rank == 1:
        return squeeze(matmul.broadcast_matmul(in_shape(a, (1, *a.shape)), b), [-2])
    return matmul.broadcast_matmul(a, b)


def contraction(operands: Sequence[Expr], equation: str) -> Expr:
    """`einsum`, with the operand on the right that serves best as the columns of a product.

    That is a weight, which gets packed, or else the owner of the result's last axis. The scores of
    an attention then reach their softmax with no transpose between.
    """
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not (arrow and len(operands) == len(terms) == 2):
        return einsum(operands, equation)
    (a, a_term), (b, b_term) = sorted(
        zip(operands, terms, strict=True),
        key=lambda pair: (isinstance(pair[0], Constant), output[-1:] in pair[1]),
    )
    if _serves_as_matrix(b, b_term, a_term, output):
        return _by_matrix(a, a_term, b, b_term, output)
    return einsum([a, b], f"{a_term},{b_term}->{output}")


def _serves_as_matrix(weight: Expr, term: str, other: str, output: str) -> bool:
    """Whether each of its axes is either summed with the other operand's, or goes to the result."""
    is_plain = term.isalpha() and len(set(term)) == len(term) == weight.rank
    if not (isinstance(weight, Constant) and is_plain):
        return False
    if any(other.count(label) > 1 for label in other if label != "."):
        return False
    return all(
        (label not in output and size != 1) if label in other else label in output
        for label, size in zip(term, weight.shape, strict=True)
    )


def _by_matrix(data: Expr, term: str, weight: Expr, weight_term: str, output: str) -> Expr:
    inner = "".join(label for label in term if label in weight_term)
    rows = "".join(label for label in term if label not in inner)
    columns = "".join(label for label in weight_term if label not in inner)
    data, weight = _moved(data, term, rows + inner), _moved(weight, weight_term, inner + columns)
    leading = data.shape[: data.rank - len(inner)]
    depths, widths = weight.shape[: len(inner)], weight.shape[len(inner) :]
    if data.shape != (*leading, *depths):
        data = broadcast_to(data, (*leading, *depths))
    depth, width = sizes.product(depths), sizes.product(widths)
    flat = matmul.matmul(in_shape(data, (*leading, depth)), in_shape(weight, (depth, width)))
    return _moved(in_shape(flat, (*leading, *widths)), rows + columns, output)


def _moved(data: Expr, term: str, wanted: str) -> Expr:
    return data if term == wanted else einsum([data], f"{term}->{wanted}")
