"""Targets, and running LLVM to compile kernels for them."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import llvmlite.binding as llvm

from relayvm.compiler.llvm.flatten import flatten_object
from relayvm.compiler.llvm.render import RenderedKernel
from relayvm.errors import UnsupportedError
from relayvm.target import PROCESSORS, Processor

_HARMFUL_PASSES = (
    # It takes two thirds of the time, and moves index arithmetic, divisions too, into inner loops.
    ("-disable-lsr", True),
    # It regroups a tile's integer sums until they no longer fit the registers.
    ("-x86-machine-combiner", False),
    # It aborts the process when it meets half of a wide masked load or store.
    ("-x86-disable-avoid-SFB", True),
)
_options_lock = threading.Lock()


@dataclass(frozen=True)
class Target:
    """`tuning` names the exact CPU to order instructions for. It adds no features."""

    processor: Processor
    tuning: str = "generic"

    def __str__(self) -> str:
        processor = self.processor
        return f"llvm -mtriple={processor.architecture}-linux-gnu -mcpu={processor.name}"


def parse_target(text: str) -> Target:
    """The target for "llvm", which is this CPU, with an optional `-mcpu=` and `-mtriple=`."""
    kind, *flags = text.split() or [""]
    options = dict(flag.partition("=")[::2] for flag in flags)
    if kind != "llvm" or options.keys() - {"-mcpu", "-mtriple"}:
        raise UnsupportedError(f'the target "{text}" is not "llvm", with -mcpu= or -mtriple=')
    triple = options.get("-mtriple", llvm.get_process_triple())
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    candidates = [p for p in PROCESSORS if p.architecture == architecture]
    if not options:
        present = llvm.get_host_cpu_features()
        candidates = [p for p in candidates if p.is_automatic and all(map(present.get, p.features))]
        if candidates:
            return Target(candidates[0], llvm.get_host_cpu_name())
    candidates = [p for p in candidates if options.get("-mcpu", p.name) == p.name]
    if not candidates:
        known = ", ".join(f"{p.architecture} with -mcpu={p.name}" for p in PROCESSORS)
        raise UnsupportedError(f'the target "{text}" is none of those supported: {known}')
    return Target(candidates[-1])


def module_text(kernels: Sequence[RenderedKernel], target: Target) -> str:
    """LLVM IR in which the function `k0` is the first kernel, and so on."""
    parameters = "ptr %words, ptr %worker, i64 %first, i64 %end"
    bits = 8 * target.processor.vector_bytes
    return "\n".join(
        [
            *(f"define i32 @k{i}({parameters}) #0 {{\n{k.body}\n}}" for i, k in enumerate(kernels)),
            *sorted({declaration for kernel in kernels for declaration in kernel.declarations}),
            f'attributes #0 = {{ nounwind "no-builtins" "no-jump-tables"="true" '
            f'"tune-cpu"="{target.tuning}" "prefer-vector-width"="{bits}" }}',
        ]
    )


def compile_kernels(kernels: Sequence[RenderedKernel], target: Target) -> tuple[bytes, list[int]]:
    """Machine code that runs at any page-aligned address, and each kernel's offset in it."""
    machine = _target_machine(target)
    with _without_harmful_passes():
        code, offsets = flatten_object(machine.emit_object(_optimized(kernels, target, machine)))
    return code, [offsets[f"k{i}"] for i in range(len(kernels))]


def assembly_text(kernels: Sequence[RenderedKernel], target: Target) -> str:
    """What `compile_kernels` would assemble."""
    machine = _target_machine(target)
    with _without_harmful_passes():
        return str(machine.emit_assembly(_optimized(kernels, target, machine)))


@contextmanager
def _without_harmful_passes() -> Iterator[None]:
    """LLVM's options belong to the process, which other users of llvmlite may share."""
    with _options_lock:
        for option, when_off in _HARMFUL_PASSES:
            llvm.set_option("relayvm", f"{option}={when_off:d}")
        try:
            yield
        finally:
            for option, when_off in _HARMFUL_PASSES:
                llvm.set_option("relayvm", f"{option}={not when_off:d}")


def _target_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    processor = target.processor
    # Apple's systems keep x18 for themselves.
    reserved = ["reserve-x18"] if processor.architecture == "aarch64" else []
    features = ",".join(f"+{name}" for name in (*processor.features, *reserved))
    level, _, _ = processor.name.partition("+")
    found = llvm.Target.from_triple(f"{processor.architecture}-unknown-linux-gnu")
    return found.create_target_machine(level, features, opt=2, reloc="pic", codemodel="small")


def _optimized(
    kernels: Sequence[RenderedKernel], target: Target, machine: llvm.TargetMachine
) -> llvm.ModuleRef:
    """Kernels arrive vectorised, unrolled and hoisted, so they need few passes."""
    module = llvm.parse_assembly(module_text(kernels, target))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    passes.run(module, llvm.create_pass_builder(machine, options))
    return module
