"""Diagonals and triangles of matrices."""

from __future__ import annotations

from relayvm.frontend.torch.registry import converts
from relayvm.frontend.torch.values import as_tensor
from relayvm.ir.expr import Expr
from relayvm.ops import masking
from relayvm.sizes import Size


@converts("tril")
def tril(x: Expr, diagonal: Size) -> Expr:
    return masking.trilu(x, as_tensor(diagonal, "int64"), upper=False)


@converts("triu")
def triu(x: Expr, diagonal: Size) -> Expr:
    return masking.trilu(x, as_tensor(diagonal, "int64"), upper=True)
