"""Changing a tensor's dtype."""

from __future__ import annotations

from typing import Any

from relayvm import dtypes
from relayvm.frontend.recipes.bits import join_bits, same_bits, split_bits
from relayvm.frontend.torch.registry import Node, converts
from relayvm.frontend.torch.values import cast
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import in_shape


@converts("_to_copy", "to.dtype", "to.dtype_layout", "to.device", "type_as")
def to(node: Node, /, x: Expr, *how: Any, dtype: str | None = None, copy: bool = False) -> Expr:
    """However the dtype is asked for, the node states it."""
    return cast(x, node.dtype)


@converts("view.dtype")
def view_as_dtype(x: Expr, dtype: str) -> Expr:
    """The last axis grows or shrinks to hold the same bytes."""
    old, new = dtypes.itemsize(x.dtype), dtypes.itemsize(dtype)
    if old == new:
        return same_bits(x, dtype)
    *leading, length = x.shape
    if old > new:
        return in_shape(split_bits(x, dtype), [*leading, length * (old // new)])
    return join_bits(in_shape(x, [*leading, length // (new // old), new // old]), dtype)


converts("prims::convert_element_type")(cast)
