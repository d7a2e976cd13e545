"""Diagonals and triangles of matrices."""

from __future__ import annotations

from relayvm.frontend.recipes import diagonals
from relayvm.frontend.recipes.reshaping import inverse, permuted
from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import as_tensor, cast
from relayvm.ir.expr import Expr
from relayvm.ops import creation, slices
from relayvm.ops.core import normalize_axis
from relayvm.sizes import Size


@converts("tril")
def tril(x: Expr, diagonal: Size) -> Expr:
    return slices.trilu(x, as_tensor(diagonal, "int64"), upper=False)


@converts("triu")
def triu(x: Expr, diagonal: Size) -> Expr:
    return slices.trilu(x, as_tensor(diagonal, "int64"), upper=True)


def _matrices_last(rank: int, dim1: int, dim2: int) -> list[int]:
    named = [normalize_axis(dim, rank) for dim in (dim1, dim2)]
    return [*(axis for axis in range(rank) if axis not in named), *named]


@converts("diagonal")
def diagonal(x: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    return diagonals.diagonal(permuted(x, _matrices_last(x.rank, dim1, dim2)), offset)


def _with_diagonal(matrices: Expr, values: Expr, offset: int, order: list[int]) -> Expr:
    if values.shape[-1] != 0:
        matrices = slices.matrix_set_diag(matrices, values, offset, offset)
    return permuted(matrices, inverse(order))


@converts("diagonal_scatter")
def diagonal_scatter(x: Expr, source: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    order = _matrices_last(x.rank, dim1, dim2)
    return _with_diagonal(permuted(x, order), cast(source, x.dtype), offset, order)


@converts("diag_embed")
def diag_embed(x: Expr, offset: int, dim1: int, dim2: int) -> Expr:
    side = x.shape[-1] + abs(offset)
    blank = creation.zeros([*x.shape[:-1], side, side], x.dtype)
    return _with_diagonal(blank, x, offset, _matrices_last(blank.rank, dim1, dim2))
