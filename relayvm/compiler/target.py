"""What a program is compiled for, and the text that names it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from relayvm.compiler.cuda.target import Gpu, parse_gpu
from relayvm.errors import UnsupportedError
from relayvm.target import PROCESSORS, Processor


@dataclass(frozen=True)
class Target:
    """`tuning` names the exact CPU to order instructions for. It adds no features."""

    processor: Processor
    tuning: str = "generic"
    gpu: Gpu | None = None  # With one, the processor is its host.

    def __str__(self) -> str:
        kind, processor = self.gpu or "llvm", self.processor
        return f"{kind} -mtriple={processor.architecture}-linux-gnu -mcpu={processor.name}"


def parse_target(text: str) -> Target:
    gpu, host = parse_gpu(text)
    return replace(_parse_processor(host), gpu=gpu)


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
        present = llvm.get_host_cpu_features()
        candidates = [p for p in candidates if all(map(present.get, p.features))]
        if candidates:
            return Target(candidates[0], llvm.get_host_cpu_name())
    candidates = [p for p in candidates if options.get("-mcpu", p.name) == p.name]
    if not candidates:
        known = ", ".join(f"{p.architecture} with -mcpu={p.name}" for p in PROCESSORS)
        raise UnsupportedError(f'the target "{text}" is none of those supported: {known}')
    return Target(candidates[-1])
