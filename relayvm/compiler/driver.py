"""The compiler from end to end: a module in, the bytes of an image out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from relayvm.compiler.emit.functions import emit_function
from relayvm.compiler.emit.signatures import describe_constructors, describe_entry
from relayvm.compiler.emit.tables import Tables
from relayvm.compiler.kernels import KernelLibrary
from relayvm.compiler.llvm.machine import parse_target
from relayvm.compiler.passes import pipeline
from relayvm.ir.builders import bind_params_by_name
from relayvm.ir.collector import collector_paused
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.passes import run_passes
from relayvm.serialize import writer
from relayvm.serialize.program import Program, Variant


@collector_paused()
def compile_image(
    module: IRModule,
    target: str,
    params: Mapping[str, Any] | None,
    opt_level: int,
    report: Callable[[str], None] = lambda stage: None,
) -> bytes:
    """`report` is told of each stage as it begins."""
    machine = parse_target(target)
    report("Optimising")
    module = infer_types(_with_params(module, params) if params else module)
    module = run_passes(module, pipeline(machine.processor), opt_level)

    report("Scheduling kernels")
    tables = Tables(module, KernelLibrary(machine))
    functions = tuple(emit_function(name, f, tables) for name, f in module.definitions.items())

    report("Generating machine code")
    kernels, machine_code = tables.kernels.compile()

    report("Writing the image")
    processor = machine.processor
    variant = Variant(
        str(machine),
        processor.architecture,
        processor.features,
        functions,
        kernels,
        tuple(tables.faults),
        machine_code,
    )
    entries = tuple(
        describe_entry(name, tables.functions[name], function)
        for name, function in module.definitions.items()
        if not function.attrs.get("Lifted")
    )
    constants = tuple(constant.data for constant in tables.constants)
    return writer.write(Program(entries, describe_constructors(module), constants, (variant,)))


def _with_params(module: IRModule, params: Mapping[str, Any]) -> IRModule:
    """The module with constants for the parameters of `main` that `params` names."""
    main = bind_params_by_name(module["main"], params)
    return module.with_functions({**module.definitions, "main": main})
