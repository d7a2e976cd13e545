"""Numbers as text, both ways and bit for bit."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np

from relayvm import dtypes

_SUFFIXES = {
    **{dtype: f"_{dtype}" for dtype in dtypes.ALL if dtype != "bool"},
    **{dtype: f"i{8 * dtypes.itemsize(dtype)}" for dtype in dtypes.SIGNED},
    **{dtype: f"u{8 * dtypes.itemsize(dtype)}" for dtype in dtypes.UNSIGNED},
    **{"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"},
}
_DTYPES = {suffix: dtype for dtype, suffix in _SUFFIXES.items()} | {"f": "float32"}
_SHORT_SUFFIXES = _SUFFIXES | {"int32": "", "float32": "f"}

_WHOLE = frozenset(dtype for dtype in _SUFFIXES if "int" in dtype)

_DECIMAL = r"[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"
_FLOAT_SUFFIX = r"(?:bf16|f16|f32|f64|f|_float[0-9]\w*)"

# A number swallows the letters after it, so that a wrong suffix is reported as one.
NUMBER = rf"{_DECIMAL}\w*|inf{_FLOAT_SUFFIX}\b|nan{_FLOAT_SUFFIX}\b(?:\(0x[0-9a-fA-F]+\))?"
_PARTS = re.compile(rf"(inf|nan|{_DECIMAL})(\w*)(?:\((\w+)\))?")
_MAX_DIGITS = 1000


def format_scalar(data: np.ndarray[Any, Any]) -> str:
    """A tensor of rank 0."""
    dtype = data.dtype.name
    suffix = _SHORT_SUFFIXES.get(dtype, "")
    if dtype == "bool" or dtype in _WHOLE:
        return f"{data.item()}{suffix}"
    data = data.astype(dtypes.to_numpy(dtype), copy=False)
    if math.isnan(data):
        is_usual = np.array(np.nan, data.dtype).tobytes() == data.tobytes()
        bits = data.view(f"u{data.itemsize}").item()
        return f"nan{suffix}" if is_usual else f"nan{suffix}({bits:#x})"
    # The short form is read through a double, and rounding twice can miss.
    short, exact = str(data[()]), repr(float(data))
    is_enough = dtype in dtypes.FLOATS and np.array(float(short), data.dtype) == data
    return (short if is_enough else exact).removesuffix(".0") + suffix


def format_float(value: float) -> str:
    """An attribute's value, which is a double although TVM writes it with a plain `f`."""
    text = format_scalar(np.array(value, np.float64))
    return text.removesuffix("64") if text.endswith("f64") else text


@lru_cache(maxsize=1 << 10)
def read_number(text: str) -> int | float:
    """The value of a number in an attribute or a size, whatever its suffix."""
    digits, dtype, bits = _split(text)
    if bits is not None:
        return float(read_scalar(text))
    return int(digits) if dtype is None or dtype in _WHOLE else float(digits)


@lru_cache(maxsize=1 << 10)
def read_scalar(text: str, negated: bool = False) -> np.ndarray[Any, Any]:
    """The tensor that a number in an expression stands for. Raises ValueError if there is none."""
    digits, dtype, bits = _split(text)
    if dtype is None or dtype in _WHOLE:
        whole = -int(digits) if negated else int(digits)
        dtype = dtype or ("int32" if -(2**31) <= whole < 2**31 else "int64")
        low, high = dtypes.limits(dtype)
        if not low <= whole <= high:
            raise ValueError(f"this number does not fit {dtype}")
        return np.array(whole, dtypes.to_numpy(dtype))

    if bits is not None:
        return _nan(dtype, int(bits, 16))
    number = -float(digits) if negated else float(digits)
    with np.errstate(all="ignore"):
        data = np.array(number, dtypes.to_numpy(dtype))
    # Some narrow floats saturate instead of overflowing, and lack an infinity or a NaN.
    low, high = dtypes.limits(dtype)
    if math.isfinite(number):
        fits = math.isfinite(data) and low <= number <= high
    else:
        fits = repr(float(data)) == repr(number)
    if not fits:
        raise ValueError(f"this number does not fit {dtype}")
    return data


def _nan(dtype: str, bits: int) -> np.ndarray[Any, Any]:
    width = dtypes.itemsize(dtype)
    if bits < 256**width:
        data = np.array(bits, f"u{width}").view(dtypes.to_numpy(dtype))
        if math.isnan(data):
            return data
    raise ValueError(f"these are not the bits of a {dtype} NaN")


def _split(text: str) -> tuple[str, str | None, str | None]:
    """A number's digits, its dtype unless it is a plain integer, and a NaN's bits if given."""
    parts = _PARTS.fullmatch(text)
    assert parts is not None, text
    digits, suffix, bits = parts.groups()
    if len(digits) > _MAX_DIGITS:
        raise ValueError(f"a number may have at most {_MAX_DIGITS} digits")
    if suffix and suffix not in _DTYPES:
        raise ValueError(f"a number's suffix must be one of {', '.join(_DTYPES)}")
    dtype = _DTYPES.get(suffix, None if digits.isdigit() else "float32")
    if dtype in _WHOLE and not digits.isdigit():
        raise ValueError(f"a number of {dtype} cannot have a point or an exponent")
    return digits, dtype, bits
