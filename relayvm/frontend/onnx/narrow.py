"""ONNX's casts to short integers, and its options for those to the 8-bit floats."""

from __future__ import annotations

from relayvm import dtypes
from relayvm.ir.expr import Expr
from relayvm.ops import elementwise
from relayvm.ops.core import require_choice
from relayvm.ops.helpers import cast_to

# What to add to the bits of a float64 so that clearing its fraction rounds it to a power of 2.
_FRACTION = (1 << 52) - 1
_CARRIES = {"down": 0, "nearest": 1 << 51, "up": _FRACTION}

# ONNX Runtime casts a float to these by way of a wider integer, so one that is out of range wraps.
_WRAPPED_FROM = {**dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32"), "uint32": "int64"}


def saturating_cast(x: Expr, dtype: str) -> Expr:
    """`x` as `dtype`. If that is a narrow float, what is too large becomes its greatest value."""
    if dtype not in dtypes.NARROW_FLOATS:
        return cast_to(x, dtype)
    wide = x if x.dtype == "float64" else cast_to(x, "float32")
    return elementwise.clip(wide, *dtypes.limits(dtype)).astype(dtype)


def cast(x: Expr, dtype: str, saturate: bool, round_mode: str) -> Expr:
    if dtype == "float8_e8m0fnu":
        require_choice(round_mode, list(_CARRIES), "round_mode")
        wide = elementwise.abs_(cast_to(x, "float64"))
        bits = elementwise.reinterpret(wide, "int64") + _CARRIES[round_mode]
        power = elementwise.reinterpret(elementwise.bitwise_and(bits, ~_FRACTION), "float64")
        x = elementwise.where(elementwise.isnan(wide), wide, power)
    if x.dtype in dtypes.FLOATS and dtype in _WRAPPED_FROM:
        x = cast_to(x, _WRAPPED_FROM[dtype])
    return saturating_cast(x, dtype) if saturate else cast_to(x, dtype)
