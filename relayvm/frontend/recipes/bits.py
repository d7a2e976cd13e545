"""Reading the bits of one dtype as another. The lowest byte comes first."""

from __future__ import annotations

import numpy as np

from relayvm import dtypes
from relayvm.ir.expr import Constant, Expr
from relayvm.ops import elementwise as ops
from relayvm.ops.helpers import in_dtype
from relayvm.ops.reduction import sum_
from relayvm.ops.shape import expand_dims


def same_bits(x: Expr, dtype: str) -> Expr:
    """The bits of `x` as a dtype of the same width. A bool is a byte that holds 0 or 1."""
    bits = x.astype("uint8") if x.dtype == "bool" else x
    return in_dtype(ops.reinterpret(bits, "uint8" if dtype == "bool" else dtype), dtype)


def split_bits(x: Expr, dtype: str) -> Expr:
    """Each element as several narrower ones, along a new last axis."""
    words = expand_dims(same_bits(x, _unsigned(x.dtype)), x.rank)
    parts = ops.right_shift(words, _offsets(x.dtype, dtype))
    return same_bits(parts.astype(_unsigned(dtype)), dtype)


def join_bits(x: Expr, dtype: str) -> Expr:
    """The last axis as one wider element."""
    parts = same_bits(x, _unsigned(x.dtype)).astype(_unsigned(dtype))
    return same_bits(sum_(ops.left_shift(parts, _offsets(dtype, x.dtype)), -1), dtype)


def _unsigned(dtype: str) -> str:
    return f"uint{8 * dtypes.itemsize(dtype)}"


def _offsets(wide: str, narrow: str) -> Expr:
    starts = range(0, dtypes.itemsize(wide), dtypes.itemsize(narrow))
    return Constant(np.array([8 * start for start in starts], _unsigned(wide)))
