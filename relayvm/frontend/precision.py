"""Computing in a wider dtype than a tensor has, where one operator takes several steps."""

from __future__ import annotations

from collections.abc import Callable

from relayvm import dtypes
from relayvm.frontend.operands import with_dtype
from relayvm.ir.expr import Expr


def widened(data: Expr) -> Expr:
    """`data`, in float32 if it is in half precision."""
    return data.astype("float32") if data.dtype in dtypes.HALVES else data


def in_floats(function: Callable[[Expr], Expr], data: Expr) -> Expr:
    """`function` of `data` in float32 or float64, with the result back in the dtype of `data`."""
    wide = widened(data) if data.dtype in dtypes.FLOATS else data.astype("float64")
    return with_dtype(function(wide), data.dtype)
