"""Changing a tensor's dtype."""

from __future__ import annotations

from relayvm import dtypes
from relayvm.frontend.builder import Builder
from relayvm.frontend.recipes.bits import join_bits, same_bits, split_bits
from relayvm.frontend.tensorflow.registry import converts
from relayvm.frontend.tensorflow.values import supported
from relayvm.ir.expr import Expr
from relayvm.ops.helpers import cast_to


@converts("Cast")
def cast(x: Expr, *, DstT: str) -> Expr:
    return cast_to(x, supported(DstT))


@converts("Bitcast")
def bitcast(block: Builder, /, x: Expr, *, type: str) -> Expr:
    old, new = dtypes.itemsize(x.dtype), dtypes.itemsize(supported(type))
    if old < new:
        return join_bits(block.expect(x, [*x.shape[:-1], new // old]), type)
    return same_bits(x, type) if old == new else split_bits(x, type)
