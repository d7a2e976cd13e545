"""Element types. A dtype is its name, such as "float32"."""

from __future__ import annotations

from typing import Any

import numpy as np

SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
NUMBERS = INTEGERS + FLOATS

# Types of 8 bits or fewer, with one element to a byte as in ml_dtypes. They can be moved about and
# cast, but have no arithmetic.
NARROW_FLOATS = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)
NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")
NARROW = NARROW_FLOATS + NARROW_INTEGERS

# A dtype's position here is its code in saved files, so new ones go at the end.
ALL = ("bool", *NUMBERS, *NARROW)


def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16" or dtype in NARROW:
        import ml_dtypes

        kind: type[np.generic] = getattr(ml_dtypes, dtype)
        return np.dtype(kind)
    return np.dtype(dtype)


def itemsize(dtype: str) -> int:
    if dtype in NARROW:
        return 1
    return 2 if dtype in HALVES else np.dtype(dtype).itemsize


def bits(dtype: str) -> int:
    """The bits that a value needs. A narrow one may leave some of its byte unused."""
    is_narrow = dtype in NARROW
    return int(next(filter(str.isdigit, dtype))) if is_narrow else 8 * itemsize(dtype)


def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest value: the infinities for a float that is not narrow."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == "bool":
        return 0, 1
    if dtype in NARROW:
        import ml_dtypes

        describe: Any = ml_dtypes.finfo if dtype in NARROW_FLOATS else ml_dtypes.iinfo
        number = float if dtype in NARROW_FLOATS else int
        return number(describe(dtype).min), number(describe(dtype).max)
    info = np.iinfo(to_numpy(dtype))
    return info.min, info.max
