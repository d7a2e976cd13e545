"""Where code runs: devices, and the processors that kernels are generated for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """A place that holds tensors and runs kernels."""

    kind: str
    index: int = 0

    def __repr__(self) -> str:
        return f"{self.kind}({self.index})"


def cpu(index: int = 0) -> Device:
    """The host processor."""
    return Device("cpu", index)


@dataclass(frozen=True)
class Processor:
    """What schedules and the loader need to know about a family of CPUs."""

    name: str
    architecture: str
    features: tuple[str, ...]  # LLVM's names. The loader checks each against the running CPU.
    vector_bytes: int
    vector_registers: int


_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.2")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

# Within an architecture, the more capable comes first.
PROCESSORS = (
    Processor("x86-64-v4", "x86_64", _V4, vector_bytes=64, vector_registers=32),
    Processor("x86-64-v3", "x86_64", _V3, vector_bytes=32, vector_registers=16),
    Processor("generic", "aarch64", ("neon",), vector_bytes=16, vector_registers=32),
)
