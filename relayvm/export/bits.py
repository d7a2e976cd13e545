"""The bits of a float, by arithmetic, for definitions that need no NaN's: all become one."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from relayvm import dtypes
from relayvm.export.graph import Value
from relayvm.export.scope import Scope


def reinterpret(scope: Scope, value: Value, dtype: str) -> Value:
    if value.dtype == dtype:
        return value
    if value.dtype in dtypes.FLOATS:
        value = _Format(scope, value.dtype).encode(scope.cast(value, "float64"))
    if dtype in dtypes.FLOATS:
        value = _Format(scope, dtype).decode(scope.cast(value, "int64"))
    return scope.cast(value, dtype)


class _Format:
    """A magnitude is a whole number of its binade's steps. Subnormals share the first binade."""

    def __init__(self, scope: Scope, dtype: str) -> None:
        info = ml_dtypes.finfo(dtypes.to_numpy(dtype))  # type: ignore[no-untyped-call]
        self._scope, self._lowest = scope, int(info.minexp)
        self._starts = scope.constant(np.ldexp(1.0, np.arange(info.minexp, info.maxexp)), "float64")
        self._last = int(info.maxexp - info.minexp - 1)
        self._steps, self._sign = 2 ** int(info.nmant), -(2 ** (int(info.bits) - 1))
        self._infinity = (self._last + 2) * self._steps

    def encode(self, real: Value) -> Value:
        scope, apply = self._scope, self._scope.apply
        size = apply("abs", real)
        # The logarithm may be a little off, so guess low and then look at the next binade.
        guess = apply(
            "divide", apply("log", apply("maximum", size, 2.0**self._lowest)), math.log(2)
        )
        binade = scope.cast(apply("subtract", guess, self._lowest + 0.5), "int64")
        binade = scope.clamp(binade, self._last - 1)
        is_next = apply("less_equal", self._start(apply("add", binade, 1)), size)
        binade = apply("add", binade, scope.cast(is_next, "int64"))

        steps = apply("multiply", apply("divide", size, self._start(binade)), self._steps)
        bits = apply("add", apply("multiply", binade, self._steps), scope.cast(steps, "int64"))
        bits = scope.select(apply("equal", size, math.inf), scope.constant(self._infinity), bits)
        quiet_nan = scope.constant(self._infinity + self._steps // 2)
        bits = scope.select(apply("equal", real, real), bits, quiet_nan)
        is_negative = apply("less", apply("minimum", real, apply("divide", 1, real)), 0)
        return scope.select(is_negative, apply("or", bits, self._sign), bits)

    def decode(self, word: Value) -> Value:
        scope, apply = self._scope, self._scope.apply
        bits = apply("and", word, ~self._sign)
        binade = scope.clamp(apply("subtract", apply("divide", bits, self._steps), 1), self._last)
        steps = scope.cast(
            apply("subtract", bits, apply("multiply", binade, self._steps)), "float64"
        )
        size = apply("multiply", apply("divide", steps, self._steps), self._start(binade))
        for comparison, special in [("equal", math.inf), ("less", math.nan)]:
            is_special = apply(comparison, self._infinity, bits)
            size = scope.select(is_special, scope.constant(special, "float64"), size)
        is_negative = scope.cast(scope.cast(apply("and", word, self._sign), "bool"), "float64")
        return apply("multiply", size, apply("subtract", 1, apply("multiply", is_negative, 2)))

    def _start(self, binade: Value) -> Value:
        return self._scope.op("Gather", self._starts, binade)
