"""Casts to and from the narrow dtypes, as arithmetic on their bytes.

A back end therefore only has to load, store and reinterpret them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from relayvm import dtypes
from relayvm.kernel.scalar import (
    Scalar,
    apply,
    equal,
    is_nan,
    maximum,
    minimum,
    reinterpret,
    select,
)


class _Format(NamedTuple):
    """A float with a sign bit. Codes are those of positive values, or of the only NaN."""

    width: int
    fraction: int
    bias: int
    max_finite: int
    overflow: int  # What a larger value becomes: infinity, NaN, or the largest finite value.
    nan: int | None

    @property
    def sign(self) -> int:
        return 1 << self.width - 1


_FORMATS = {
    "float8_e4m3fn": _Format(8, 3, 7, 0x7E, 0x7F, 0x7F),
    "float8_e4m3fnuz": _Format(8, 3, 8, 0x7F, 0x80, 0x80),
    "float8_e5m2": _Format(8, 2, 15, 0x7B, 0x7C, 0x7E),
    "float8_e5m2fnuz": _Format(8, 2, 16, 0x7F, 0x80, 0x80),
    "float6_e2m3fn": _Format(6, 3, 1, 0x1F, 0x1F, None),
    "float6_e3m2fn": _Format(6, 2, 3, 0x1F, 0x1F, None),
    "float4_e2m1fn": _Format(4, 1, 1, 0x7, 0x7, None),
}
_POWERS = "float8_e8m0fnu"  # A byte stands for 2 ** (byte - 127), except that 255 is NaN.
_FRACTION, _BIAS = 52, 1023  # Those of float64, which holds every value exactly.


def convert(value: Scalar, dtype: str) -> Scalar:
    """`value.astype(dtype)`, for narrow dtypes too.

    As in ml_dtypes, a narrow float is rounded to nearest. A narrow integer keeps the low bits of
    an integer, and is 0 for a float that does not fit.
    """
    if value.dtype == dtype:
        return value
    if value.dtype in dtypes.NARROW:
        value = _decode(reinterpret(value, "uint8").astype("int32"), value.dtype)
    if dtype not in dtypes.NARROW:
        return value.astype(dtype)
    return reinterpret(_encode(value, dtype).astype("uint8"), dtype)


def _power_of_two(exponent: Scalar) -> Scalar:
    return reinterpret((exponent + _BIAS) << _FRACTION, "float64")


def _exponent(bits: Scalar) -> Scalar:
    return (bits >> _FRACTION) - _BIAS


def _decode(code: Scalar, dtype: str) -> Scalar:
    if dtype in dtypes.NARROW_INTEGERS:
        unused = 32 - dtypes.bits(dtype)
        is_signed = dtypes.limits(dtype)[0] < 0
        return code << unused >> unused if is_signed else code & (1 << dtypes.bits(dtype)) - 1
    if dtype == _POWERS:
        return select(equal(code, 255), math.nan, _power_of_two(code.astype("int64") - 127))
    form = _FORMATS[dtype]
    magnitude = code & (form.sign - 1)
    exponent = maximum(magnitude >> form.fraction, 1)
    steps = magnitude - ((exponent - 1) << form.fraction)
    # float32 holds these formats exactly, and fills a vector with twice as many.
    unit = reinterpret((exponent + (127 - form.bias - form.fraction)) << 23, "float32")
    value = steps.astype("float32") * unit
    if form.nan is not None:
        value = select((magnitude > form.max_finite) | equal(code, form.nan), math.nan, value)
        if form.overflow != form.nan:
            value = select(equal(magnitude, form.overflow), math.inf, value)
    return select(equal(code & form.sign, 0), value, -value)


def _encode(value: Scalar, dtype: str) -> Scalar:
    if dtype in dtypes.NARROW_INTEGERS:
        low, high = map(int, dtypes.limits(dtype))
        if value.dtype in dtypes.FLOATS:
            value = select((value > low - 1) & (value < high + 1), value, 0)
        return value.astype("int64") & (high - low)
    value = value.astype("float64")
    bits = reinterpret(value, "int64")
    if dtype == _POWERS:
        nearest = _exponent(bits + (1 << _FRACTION - 1))  # Halves round up.
        return select(value > 0, minimum(maximum(nearest + 127, 0), 255), 255)
    form = _FORMATS[dtype]
    magnitude = minimum(abs(value), 2.0**20)  # That overflows every format.
    exponent = maximum(_exponent(reinterpret(magnitude, "int64")), 1 - form.bias)
    steps = apply("round_even", magnitude * _power_of_two(form.fraction - exponent))
    code = steps.astype("int64") + ((exponent + form.bias - 1) << form.fraction)
    code = select(is_nan(value), form.nan or 0, minimum(code, form.overflow))
    is_negative = bits < 0
    if form.nan is None:  # NaN becomes the zero of the other sign.
        is_negative = is_negative ^ is_nan(value)
    elif form.nan == form.sign:  # Minus zero's code is taken.
        is_negative = is_negative & (code > 0)
    return select(is_negative, code | form.sign, code)
