"""PyTorch's way to name axes, in which a tensor of rank 0 has an axis 0 too."""

from __future__ import annotations

from relayvm.ir.expr import Expr
from relayvm.ops.core import normalize_axis
from relayvm.ops.helpers import in_shape


def axis_of(x: Expr, dim: int) -> int:
    return normalize_axis(dim, max(x.rank, 1))


def at_least_1d(x: Expr) -> Expr:
    return in_shape(x, x.shape or [1])
