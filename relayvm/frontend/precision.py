"""Computing in a wider dtype than a tensor has, where one operator takes several steps."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import dtypes
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_dtype, widened


def in_floats(function: Callable[[Expr], Expr], data: Expr) -> Expr:
    """`function` of `data` in float32 or float64, with the result back in the dtype of `data`."""
    wide = widened(data) if data.dtype in dtypes.FLOATS else data.astype("float64")
    return in_dtype(function(wide), data.dtype)
