"""What a program is compiled for, and the text that names it."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from relayvm.errors import UnsupportedError
from relayvm.target import PROCESSORS, Processor

_OLDEST = 75  # That NVRTC compiles for.
_AMPERE = 80
_CURRENT = (80, 90, 100, 120)  # Ampere and Ada, Hopper, and the two families of Blackwell.
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20  # From Linux's auxvec.h, and its hwcap.h for arm64.

# TVM's options that only describe a machine, and so change no code.
_LABELS = ("-device", "-keys", "-model", "-num-cores")

# For each family of processors, LLVM's names of its members.
_MEMBERS = {
    "x86-64-v4+zen": "znver4 znver5",
    "x86-64-v4+vnni": """cascadelake cooperlake icelake-client icelake-server tigerlake rocketlake
        sapphirerapids emeraldrapids graniterapids""",
    "x86-64-v4": "skylake-avx512 skx cannonlake",
    "x86-64-v3+vnni": "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
    "x86-64-v3": "core-avx2 haswell broadwell skylake znver1 znver2 znver3",
    "generic+dotprod": """cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x1
        neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 apple-m1 apple-m2""",
    "generic": "cortex-a53 cortex-a57 cortex-a72 cortex-a73",
}
_FAMILIES = {name: family for family, names in _MEMBERS.items() for name in names.split()}


@dataclass(frozen=True)
class Gpu:
    architectures: tuple[int, ...] = _CURRENT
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
    """ "llvm" or "cuda" with its options, perhaps followed by `--host=` and the host's target."""
    own, *hosts = re.split(r"\s--?host=", text)
    gpu, cpu = _parse_gpu(own)
    host = _parse_processor(hosts[-1].strip("'\" ")) if hosts else None
    # Without a GPU, all the machine code is in kernels, so the host has nothing to decide.
    return replace(host if gpu and host else _parse_processor(cpu), gpu=gpu)


def with_host(target: str | Sequence[str], host: str | None) -> str | Sequence[str]:
    if host is None:
        return target
    return [f"{each} --host={host}" for each in ([target] if isinstance(target, str) else target)]


def host_features() -> set[str]:
    """This CPU's features, by LLVM's names."""
    features = {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}
    # LLVM 22 does not look for this one, so ask as the loader does.
    if re.match("aarch64-.*linux", llvm.get_process_triple()):
        capabilities = ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP))
        if capabilities & _HWCAP_ASIMDDP:
            features.add("dotprod")
    return features


def _options(text: str) -> tuple[str, dict[str, str]]:
    kind, *flags = text.split() or [""]
    pairs = (flag.partition("=")[::2] for flag in flags)
    options = {re.sub("^--", "-", name): value for name, value in pairs}
    return kind, {name: value for name, value in options.items() if name not in _LABELS}


def _parse_gpu(text: str) -> tuple[Gpu | None, str]:
    """The GPU that a target names, if any, and the target for its host."""
    kind, options = _options(text)
    if kind != "cuda":
        return None, text
    host = [f"{name}={options.pop(name)}" for name in ("-mtriple", "-mcpu") if name in options]
    names = options.pop("-arch", ",".join(f"sm_{each}" for each in _CURRENT))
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
    """The target for "llvm", which is this CPU unless `-mcpu=`, `-mtriple=` or `-mattr=` differ."""
    kind, options = _options(text)
    if kind != "llvm" or options.keys() - {"-mcpu", "-mtriple", "-mattr"}:
        raise UnsupportedError(
            f'the target "{text}" is not "llvm" or "cuda", with -mcpu=, -mtriple= or -mattr='
        )
    if options.get("-mcpu") == "native":
        del options["-mcpu"]
    triple = options.get("-mtriple", llvm.get_process_triple())
    architecture, *system = triple.replace("arm64", "aarch64").split("-")
    if system and "linux" not in system and "-mtriple" in options:
        raise UnsupportedError(f'the target "{text}" is not for Linux')
    candidates = [p for p in PROCESSORS if p.architecture == architecture]
    name = options.get("-mcpu")
    family = _FAMILIES.get(name or "", name)
    named = [p for p in candidates if family in (None, p.name)]
    if options.keys() <= {"-mattr"}:
        present, tuning = host_features(), llvm.get_host_cpu_name()
    else:
        present = set(named[-1].signature if named else ())
        tuning = name if name in _FAMILIES else "generic"
    for change in filter(None, options.get("-mattr", "").split(",")):
        present = present - {change[1:]} if change[0] == "-" else present | {change.lstrip("+")}
    fitting = [p for p in candidates if present.issuperset(p.signature)]
    if not (named and fitting):
        known = ", ".join(f"{p.architecture} with -mcpu={p.name}" for p in PROCESSORS)
        raise UnsupportedError(f'the target "{text}" is none of those supported: {known}')
    return Target(fitting[0], tuning)
