"""What a program is compiled for, and the text that names it."""

from __future__ import annotations

import ctypes
import re
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from relayvm.errors import UnsupportedError
from relayvm.target import PROCESSORS, Processor

_OLDEST = 75  # That NVRTC compiles for.
_AMPERE = 80
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # From Linux's auxvec.h, and its hwcap.h for arm64.


@dataclass(frozen=True)
class Gpu:
    architectures: tuple[int, ...] = (80, 90)
    tf32: bool = False  # Tensor cores for float32 too, whose operands then keep 10 bits.

    @property
    def is_recent(self) -> bool:
        """Whether all have the tensor cores that we use, and 99 KB of shared memory, not 64."""
        return self.architectures[0] >= _AMPERE

    def __str__(self) -> str:
        names = ",".join(f"sm_{each}" for each in self.architectures)
        return f"cuda -arch={names}" + " -tf32" * self.tf32


@dataclass(frozen=True)
class Target:
    """`tuning` names the exact CPU to order instructions for. It adds no features."""

    processor: Processor
    tuning: str = "generic"
    gpu: Gpu | None = None  # With one, the processor is its host.

    @property
    def runs_here(self) -> bool:
        """Whether this CPU can run its code. A GPU is not looked for."""
        is_native = llvm.get_process_triple().startswith(self.processor.architecture)
        return is_native and host_features().issuperset(self.processor.features)

    def __str__(self) -> str:
        kind, processor = self.gpu or "llvm", self.processor
        return f"{kind} -mtriple={processor.architecture}-linux-gnu -mcpu={processor.name}"


def parse_target(text: str) -> Target:
    gpu, host = _parse_gpu(text)
    return replace(_parse_processor(host), gpu=gpu)


def host_features() -> set[str]:
    """This CPU's features, by LLVM's names."""
    features = {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}
    # LLVM 22 does not look for this one, so ask as the loader does.
    if re.match("aarch64-.*linux", llvm.get_process_triple()):
        capabilities = ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP))
        if capabilities & _HWCAP_ASIMDDP:
            features.add("dotprod")
    return features


def _parse_gpu(text: str) -> tuple[Gpu | None, str]:
    """The GPU that a target names, if any, and the target for its host."""
    kind, *flags = text.split() or [""]
    if kind != "cuda":
        return None, text
    options = dict(flag.partition("=")[::2] for flag in flags)
    host = [f"{name}={options.pop(name)}" for name in ("-mtriple", "-mcpu") if name in options]
    names = options.pop("-arch", "sm_80,sm_90")
    tf32 = options.pop("-tf32", None)
    if options or tf32 or not re.fullmatch(r"sm_\d{2,3}(,sm_\d{2,3})*", names):
        raise UnsupportedError(
            f'the target "{text}" is not "cuda", with -arch=sm_80,sm_90 or the like, '
            "-tf32, and -mtriple= or -mcpu= for its host"
        )
    architectures = tuple(sorted({int(name[3:]) for name in names.split(",")}))
    gpu = Gpu(architectures, tf32 is not None)
    oldest = _AMPERE if gpu.tf32 else _OLDEST
    if architectures[0] < oldest:
        raise UnsupportedError(f'the target "{text}" needs sm_{oldest} or later')
    return gpu, " ".join(["llvm", *host])


def _parse_processor(text: str) -> Target:
    """The target for "llvm", which is this CPU, with an optional `-mcpu=` and `-mtriple=`."""
    kind, *flags = text.split() or [""]
    options = dict(flag.partition("=")[::2] for flag in flags)
    if kind != "llvm" or options.keys() - {"-mcpu", "-mtriple"}:
        raise UnsupportedError(
            f'the target "{text}" is not "llvm" or "cuda", with -mcpu= or -mtriple='
        )
    triple = options.get("-mtriple", llvm.get_process_triple())
    architecture, *system = triple.replace("arm64", "aarch64").split("-")
    if system and "linux" not in system and "-mtriple" in options:
        raise UnsupportedError(f'the target "{text}" is not for Linux')
    candidates = [p for p in PROCESSORS if p.architecture == architecture]
    if not options:
        present = host_features()
        candidates = [p for p in candidates if present.issuperset(p.signature)]
        if candidates:
            return Target(candidates[0], llvm.get_host_cpu_name())
    candidates = [p for p in candidates if options.get("-mcpu", p.name) == p.name]
    if not candidates:
        known = ", ".join(f"{p.architecture} with -mcpu={p.name}" for p in PROCESSORS)
        raise UnsupportedError(f'the target "{text}" is none of those supported: {known}')
    return Target(candidates[-1])
