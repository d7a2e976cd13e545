"""The compiler from end to end: a module in, what an image holds out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from relayvm._floats import default_floats
from relayvm.compiler.analysis.canonical import CanonicalGroup
from relayvm.compiler.emit.functions import emit_function
from relayvm.compiler.emit.signatures import describe_constructors, describe_entry
from relayvm.compiler.emit.tables import Tables
from relayvm.compiler.kernels.lowering import Kernel, LoweredGroup, compile_table, lower
from relayvm.compiler.kernels.native_loops import NativeLoop, lower_loop
from relayvm.compiler.passes.precision import AS_GIVEN, Formats
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.plan import make_plan
from relayvm.compiler.target import Target, parse_target
from relayvm.errors import InputError
from relayvm.ir.collector import collector_paused
from relayvm.ir.expr import Constant
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.ir.passes import run_passes
from relayvm.serialize.program import Accuracy, Constructor, Entry, Layer, Program, Variant
from relayvm.target import PROCESSORS


@collector_paused()
@default_floats()
def compile_program(
    module: IRModule,
    target: str | Sequence[str],
    opt_level: int = 3,
    formats: Formats = AS_GIVEN,
    report: Callable[[str], None] = lambda stage: None,
) -> Program:
    """`report` is told of each stage as it begins."""
    targets, module = best_first(target), infer_types(module)
    constants: dict[Constant, int] = {}
    compiled = [_compile_for(x, module, constants, opt_level, formats, report) for x in targets]
    entries, constructors, _ = compiled[0]
    # Passes keep the order of the module's own functions, and put those that they add last.
    assert all(_numbering(others) == _numbering(entries) for others, *_ in compiled)
    variants = [variant for *_, variant in compiled]
    for number, (better, worse) in enumerate(pairwise(each.processor for each in targets)):
        # A CPU that could run both takes the one that suits it. With no choice, any may run it.
        if better.features == worse.features:
            variants[number] = replace(variants[number], features=better.signature)
    return Program(entries, constructors, tuple(constants), tuple(variants))


def best_first(target: str | Sequence[str]) -> list[Target]:
    """One target for each processor. The loader takes the first that it can run."""
    texts = [target] if isinstance(target, str) else target
    if not (isinstance(texts, Sequence) and texts and all(isinstance(t, str) for t in texts)):
        raise InputError(f'a target is text such as "llvm", or a list of those, not {target!r}')
    by_name: dict[str, Target] = {}
    for each in map(parse_target, texts):
        if each.gpu and len(texts) > 1:
            raise InputError('"cuda" must be the only target; list several GPUs with its -arch=')
        by_name.setdefault(each.processor.name, each)
    return [by_name[processor.name] for processor in PROCESSORS if processor.name in by_name]


def _compile_for(
    target: Target,
    module: IRModule,
    constants: dict[Constant, int],
    opt_level: int,
    formats: Formats,
    report: Callable[[str], None],
) -> tuple[tuple[Entry, ...], tuple[Constructor, ...], Variant]:
    """Adds to `constants`, which all variants share."""
    processor = target.processor
    report("Optimising")
    layers: list[Layer] = []
    module = run_passes(module, pipeline(target, formats, layers), opt_level)

    report("Scheduling kernels")
    plan = make_plan(module, target, opt_level)
    groups: dict[tuple[CanonicalGroup, int], LoweredGroup] = {}
    loops: dict[str, NativeLoop] = {}

    def lowered() -> Iterator[Kernel]:
        for key in dict.fromkeys((each.instance.group, each.device) for each in plan.launches()):
            groups[key] = lower(*key, target).without_statements()
            yield from groups[key].kernels
        for function in (each for each in plan.functions if each.loop and each.loop.is_native):
            loops[function.name] = lower_loop(function, groups, processor)
            yield loops[function.name].kernel
        report("Generating machine code")

    kernels = compile_table(lowered(), target)
    tables = Tables(module, groups, loops, kernels.numbers, constants)
    functions = tuple(emit_function(function, tables) for function in plan.functions)
    entries = tuple(
        describe_entry(name, tables.functions[name], function)
        for name, function in module.definitions.items()
        if not function.attrs.get("Lifted")
    )
    return (
        entries,
        describe_constructors(module),
        Variant(
            str(target),
            processor.architecture,
            processor.features,
            functions,
            kernels.entries,
            tuple(tables.faults),
            kernels.machine_code,
            kernels.gpu_source,
            kernels.gpu_code,
            Accuracy(formats.default.precision, formats.default.weight_bits or 0, tuple(layers)),
        ),
    )


def _numbering(entries: Sequence[Entry]) -> dict[str, int]:
    return {entry.name: entry.function for entry in entries}
