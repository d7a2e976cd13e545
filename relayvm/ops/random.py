"""Random numbers. They follow from a key, so only `random.entropy` differs from run to run."""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence

import numpy as np

from relayvm.ir.attrs import Attrs
from relayvm.ir.types import Type, scalar_type
from relayvm.kernel.scalar import Scalar, as_scalar, flat_index
from relayvm.kernel.tensor import Index, Tensor, compute
from relayvm.ops.core.operator import Integers, Operator, op
from relayvm.ops.core.requirements import require
from relayvm.ops.core.samples import case
from relayvm.ops.core.shapes import Array, require_rank
from relayvm.sizes import Size, Symbol


class _Entropy(Operator):
    """An operator for which the VM has an instruction, in place of a kernel."""

    is_pure = False

    def _result_type(self, args: Sequence[Type], attrs: Attrs) -> Type:
        return scalar_type("int64")


def _fresh_key() -> int:
    """A new int64 key from the operating system, each time that the call runs."""
    return secrets.randbits(64) - 2**63


entropy = _Entropy("random.entropy", _fresh_key, _fresh_key, samples=())

# The constants of the SplitMix64 generator.
_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB

_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _scrambled(word: Scalar) -> Scalar:
    word = (word ^ (word >> 30)) * _FIRST
    word = (word ^ (word >> 27)) * _SECOND
    return word ^ (word >> 31)


def _fractions_reference(key: Array, shape: Sequence[int], dtype: str) -> Array:
    def scrambled(words: Array) -> Array:
        for shift, factor in ((30, _FIRST), (27, _SECOND), (31, 1)):
            words = (words ^ (words >> shift)) * np.uint64(factor)
        return words

    steps = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * np.uint64(_GOLDEN)
    words, bits = scrambled(scrambled(key.astype(np.uint64)) + steps), _SIGNIFICANT_BITS[dtype]
    return np.reshape(np.ldexp(words >> (64 - bits), -bits), shape)


@op(
    "random.fractions",
    reference=_fractions_reference,
    samples=[
        case("i64[]", shape=(Symbol.named("n"), 3)),
        case("i32[]", shape=(), dtype="float64"),
        case("u8[]", shape=(9,), dtype="float16"),
    ],
)
def fractions(key: Integers, *, shape: Sequence[Size], dtype: str = "float32") -> Tensor:
    """Uniform draws that are at least 0 and below 1. The same key gives the same draws."""
    require_rank(key, 0, "a key")
    require(dtype in _SIGNIFICANT_BITS, f"cannot draw fractions of dtype {dtype}")
    bits, start = _SIGNIFICANT_BITS[dtype], _scrambled(key[()].astype("uint64"))

    def element(i: Index) -> Scalar:
        step = as_scalar(flat_index(i, shape) + 1, "uint64")
        top = _scrambled(start + step * _GOLDEN) >> (64 - bits)
        return (top.astype("int64").astype("float64") * 2.0**-bits).astype(dtype)

    return compute(shape, element)
