"""Where code runs: devices, and the processors that kernels are generated for."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """A place that holds tensors and runs kernels."""

    kind: str
    index: int = 0

    @property
    def device_type(self) -> int:
        """DLPack's number for its kind."""
        return {"cpu": 1, "cuda": 2}[self.kind]

    @property
    def device_id(self) -> int:
        return self.index

    @property
    def exist(self) -> bool:
        """Whether this machine has it."""
        if self.kind == "cpu":
            return True
        try:
            driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        except OSError:
            return False
        failure = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
        return not failure and 0 <= self.index < count.value

    def sync(self) -> None:
        """Returns at once, as every run and copy is complete when it returns."""

    def __repr__(self) -> str:
        return f"{self.kind}({self.index})"


def cpu(index: int = 0) -> Device:
    """The host processor."""
    return Device("cpu", index)


def cuda(index: int = 0) -> Device:
    """An NVIDIA GPU, as its driver numbers them."""
    return Device("cuda", index)


@dataclass(frozen=True)
class Processor:
    """What schedules and the loader need to know about a family of CPUs."""

    name: str
    architecture: str
    features: tuple[str, ...]  # LLVM's names. The loader checks each against the running CPU.
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # The least second-level cache that one core of this family usually has.
    # Whether it has adders beside its multipliers, which only paired products keep busy.
    has_spare_adders: bool = False

    @property
    def signature(self) -> tuple[str, ...]:
        """The features of the CPUs for which it is the best choice. Only AMD's have SSE4a."""
        return (*self.features, *["sse4a"] * self.has_spare_adders)

    @property
    def panel_width(self) -> int:
        """Of a product's right operand: two registers of float32, and at least a cache line."""
        return max(self.vector_bytes // 2, 16)

    @property
    def panel_widths(self) -> tuple[int, ...]:
        """For packed weights, AVX-512 also has panels of one register and of four."""
        return (16, 32, 64) if self.vector_bytes == 64 else (self.panel_width,)


_V3 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "popcnt", "sse4.2")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")

# Within an architecture, the more capable comes first.
PROCESSORS = (
    Processor("x86-64-v4+zen", "x86_64", (*_V4, "avx512vnni"), 64, 32, 1 << 20, True),
    Processor("x86-64-v4+vnni", "x86_64", (*_V4, "avx512vnni"), 64, 32, 1 << 20),
    Processor("x86-64-v4", "x86_64", _V4, 64, 32, 1 << 20),
    Processor("x86-64-v3+vnni", "x86_64", (*_V3, "avxvnni"), 32, 16, 1 << 19),
    Processor("x86-64-v3", "x86_64", _V3, 32, 16, 1 << 19),
    Processor("generic+dotprod", "aarch64", ("neon", "dotprod"), 16, 32, 1 << 19),
    Processor("generic", "aarch64", ("neon",), 16, 32, 1 << 19),
)
