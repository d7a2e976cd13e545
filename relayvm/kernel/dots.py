"""Dot products of small integers that are packed in 32-bit words, and the instructions for them.

A dot has one meaning on every target. A processor that has none of its instructions computes that
meaning in plain arithmetic, as do CUDA and ONNX.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from relayvm import dtypes
from relayvm.errors import TypeCheckError
from relayvm.kernel.scalar import Apply, Scalar


class Instruction(NamedTuple):
    name: str  # The key of its spelling in the LLVM back end.
    feature: str  # What a processor needs for it.
    max_weight: int | None = None  # With larger magnitudes on the right, it would saturate.
    constants: int = 0  # The vector registers that it keeps busy.


@dataclass(frozen=True)
class Dot:
    """Multiplies the elements of two int32 words place by place, and adds the products up."""

    name: str
    left: str
    right: str
    instructions: tuple[Instruction, ...]  # The fastest first.

    @property
    def depth(self) -> int:
        return 4 // dtypes.itemsize(self.left)

    def __call__(self, a: Scalar, b: Scalar) -> Scalar:
        if {a.dtype, b.dtype} != {"int32"}:
            raise TypeCheckError(f"needs words of int32, but got {a.dtype} and {b.dtype}")
        return Apply(self.name, (a, b), "int32")

    def meaning(self, a: Scalar, b: Scalar) -> Scalar:
        places = range(self.depth)
        first, *others = (_element(a, self.left, n) * _element(b, self.right, n) for n in places)
        return sum(others, first)

    def instruction(self, features: Collection[str]) -> Instruction | None:
        return next((x for x in self.instructions if x.feature in features), None)


def _element(word: Scalar, dtype: str, place: int) -> Scalar:
    bits = 8 * dtypes.itemsize(dtype)
    if dtype in dtypes.SIGNED:
        return word << 32 - bits * (place + 1) >> 32 - bits
    return word >> bits * place & (1 << bits) - 1


DOT2_INT16 = Dot(
    "dot2_int16",
    "int16",
    "int16",
    (
        Instruction("vpdpwssd.512", "avx512vnni"),
        Instruction("vpdpwssd.256", "avxvnni"),
        Instruction("vpmaddwd", "avx2"),
        # It takes each place from a register of its own, so a panel's rows are held twice.
        Instruction("smlal", "neon", constants=8),
    ),
)
DOT4_BYTES = Dot(
    "dot4_bytes",
    "uint8",
    "int8",
    (
        Instruction("vpdpbusd.512", "avx512vnni"),
        Instruction("vpdpbusd.256", "avxvnni"),
        # It adds pairs in 16 bits, and then needs a vector of ones to add those.
        Instruction("vpmaddubsw", "avx2", max_weight=64, constants=1),
    ),
)
DOT4_INT8 = Dot("dot4_int8", "int8", "int8", (Instruction("sdot", "dotprod"),))
DOTS = {dot.name: dot for dot in (DOT2_INT16, DOT4_BYTES, DOT4_INT8)}
