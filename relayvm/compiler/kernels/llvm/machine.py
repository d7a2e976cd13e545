"""Running LLVM to compile kernels."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import llvmlite.binding as llvm

from relayvm.compiler.kernels.llvm.flatten import append_object
from relayvm.compiler.kernels.rendered import RenderedKernel
from relayvm.compiler.target import Target

_HARMFUL_PASSES = (
    # It takes two thirds of the time, and moves index arithmetic, divisions too, into inner loops.
    ("-disable-lsr", True),
    # It regroups a tile's integer sums until they no longer fit the registers.
    ("-x86-machine-combiner", False),
    # It aborts the process when it meets half of a wide masked load or store.
    ("-x86-disable-avoid-SFB", True),
)
_BATCH_TEXT = 200_000  # So much IR takes LLVM about a tenth of a second.
_options_lock = threading.Lock()


def module_text(kernels: Sequence[RenderedKernel], target: Target) -> str:
    kernels = [each for kernel in kernels for each in (*kernel.callees, kernel)]
    bodies = {kernel.symbol: kernel.body for kernel in kernels}
    parameters = "ptr %words, ptr %worker, i64 %first, i64 %end"
    bits = 8 * target.processor.vector_bytes
    return "\n".join(
        [
            *(f"define i32 @{k}({parameters}) #0 {{\n{x}\n}}" for k, x in bodies.items()),
            *sorted({declaration for kernel in kernels for declaration in kernel.declarations}),
            f'attributes #0 = {{ nounwind "no-builtins" "no-jump-tables"="true" '
            f'"tune-cpu"="{target.tuning}" "prefer-vector-width"="{bits}" }}',
        ]
    )


def compile_kernels(
    kernels: Iterable[RenderedKernel], target: Target
) -> tuple[bytes, dict[str, int]]:
    """Machine code that runs at any page-aligned address, and the offset of each symbol in it.

    LLVM works on a thread of its own, while `kernels` makes the next ones.
    """
    machine, pool = _target_machine(target), ThreadPoolExecutor(1)

    def compile_batch(text: str) -> bytes:
        with _without_harmful_passes():
            return bytes(machine.emit_object(_optimized(text, machine)))

    try:
        objects = [pool.submit(compile_batch, module_text(x, target)) for x in _batches(kernels)]
        code, offsets = bytearray(), dict[str, int]()
        for each in objects:
            offsets |= append_object(code, each.result())
    finally:
        pool.shutdown(cancel_futures=True)
    return bytes(code), offsets


def _batches(kernels: Iterable[RenderedKernel]) -> Iterator[list[RenderedKernel]]:
    batch, length = [], 0
    for kernel in kernels:
        batch.append(kernel)
        if (length := length + len(kernel.body)) > _BATCH_TEXT:
            yield batch
            batch, length = [], 0
    yield batch


def assembly_text(kernels: Sequence[RenderedKernel], target: Target) -> str:
    """What `compile_kernels` would assemble."""
    machine = _target_machine(target)
    with _without_harmful_passes():
        return str(machine.emit_assembly(_optimized(module_text(kernels, target), machine)))


@contextmanager
def _without_harmful_passes() -> Iterator[None]:
    """LLVM's options belong to the process, which other users of llvmlite may share."""
    with _options_lock:
        for option, disabling in _HARMFUL_PASSES:
            llvm.set_option("relayvm", f"{option}={disabling:d}")
        try:
            yield
        finally:
            for option, disabling in _HARMFUL_PASSES:
                llvm.set_option("relayvm", f"{option}={not disabling:d}")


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


def _optimized(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Kernels arrive vectorised, unrolled and hoisted, so they need few passes."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_aggressive_dce_pass()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    passes.run(module, llvm.create_pass_builder(machine, options))
    return module
