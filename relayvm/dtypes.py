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

# A dtype's position here is its code in saved files, so new ones go at the end.
ALL = ("bool", *NUMBERS)


def to_numpy(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(dtype)


def itemsize(dtype: str) -> int:
    return 2 if dtype in HALVES else np.dtype(dtype).itemsize


def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest value: integers, or the infinities for a float."""
    if dtype in FLOATS:
        return -np.inf, np.inf
    if dtype == "bool":
        return 0, 1
    info = np.iinfo(to_numpy(dtype))
    return info.min, info.max
