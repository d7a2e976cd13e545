"""Choosing each layer's format, so that a model is as fast as an error budget allows.

One executable holds every layer in every format, and an extra input says which to run. Trying a mix
then costs a run, and no compiling. Errors from different layers add up in their squares. So layers
are coarsened in the order of time saved for error added, as far as the samples allow. Times are
estimated from sizes and never measured, so that the choice is the same in every run.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from relayvm._floats import default_floats
from relayvm.budget.samples import (
    Arguments,
    Outputs,
    Sample,
    as_arguments,
    for_each,
    largest_error,
    listed,
    outputs_of,
)
from relayvm.budget.switching import with_switch
from relayvm.compiler.driver import best_first, compile_program
from relayvm.compiler.passes.precision import Format, Formats, switched_layer
from relayvm.compiler.target import host_features
from relayvm.errors import InputError
from relayvm.ir.infer import infer_types
from relayvm.ir.module import IRModule
from relayvm.serialize import writer
from relayvm.serialize.program import Program, Variant
from relayvm.vm import VirtualMachine, load

# Roughly each format's speed over float32's, and the bits of its weights.
_FORMATS = {
    Format(): (1.0, 32),
    Format(32, 8): (0.9, 8.25),
    Format(32, 4): (0.85, 4.5),
    Format(16): (2.0, 16),
    Format(16, 8): (1.6, 8.25),
    Format(16, 4): (1.5, 4.5),
    Format(8): (2.7, 8.25),
    Format(8, 4): (2.2, 4.5),
}
_FLOPS_PER_BYTE = 8  # That a core does while memory delivers a byte.
_MAX_PROBING_FLOPS = 4e12  # Beyond this, layers are compared on fewer samples, and then in groups.
_RETREAT = 0.8


class Budget(NamedTuple):
    tolerance: float | None
    samples: Iterable[Sample] | None
    function: str = "main"  # That the samples are for.


class _Step(NamedTuple):
    cost: float  # The squared error for each unit of time saved.
    layer: int
    format: int


@default_floats()
def within_budget(
    module: IRModule,
    target: str | Sequence[str],
    opt_level: int,
    coarsest: Format,
    budget: Budget,
    report: Callable[[str], None],
) -> Program:
    """The fastest program found whose outputs stay within the tolerance on the samples."""
    tolerance, name, module = _checked(budget.tolerance), budget.function, infer_types(module)
    if name not in module.definitions:
        raise InputError(f"tolerance needs a function @{name} to run the samples through")
    params = module[name].params
    samples = list(for_each(partial(as_arguments, params=params), listed(budget.samples)))
    formats, here = _ladder(coarsest), _runnable(target)

    report("Compiling every layer in every format")
    every = Formats(alternatives=formats)
    probe = _Probe(
        compile_program(with_switch(module), here[0], opt_level, every), name, formats, samples
    )
    steps = sorted(probe.steps(report))

    def choices(count: int) -> dict[int, int]:
        return {step.layer: step.format for step in steps[:count]}

    def is_too_coarse(count: int) -> bool:
        report(f"Trying {count} of {len(steps)} steps towards fewer bits")
        return not probe.error(choices(count)) <= tolerance

    count = len(steps)
    if count and is_too_coarse(count):
        count = bisect_left(range(1, len(steps)), True, key=is_too_coarse)
    del probe.machine  # It is several times the model's size.
    while True:
        # Fusion differs without the branches, and so do the roundings. Only the real thing counts.
        report("Compiling the chosen formats")
        chosen = Formats(by_layer=tuple(formats[n] for n in probe.switch(choices(count))))
        program = compile_program(module, target, opt_level, chosen)
        machines = (_machine(program, x) for x in program.variants if count and x.target in here)
        errors = (largest_error(partial(x.invoke, name), samples, probe.expected) for x in machines)
        if (error := max(errors, default=0.0)) <= tolerance:
            break
        count = int(count * _RETREAT)
    variants = (
        replace(each, accuracy=replace(each.accuracy, tolerance=tolerance, error=error))
        for each in program.variants
    )
    return replace(program, variants=tuple(variants))


def _checked(tolerance: float | None) -> float:
    if tolerance is None:
        raise InputError("samples are for an error budget, so give a tolerance too")
    is_number = isinstance(tolerance, Real) and not isinstance(tolerance, bool)
    if not (is_number and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance is a relative error, such as 1e-2, not {tolerance!r}")
    return float(tolerance)


def _ladder(coarsest: Format) -> tuple[Format, ...]:
    """The formats to try, from fine to coarse. Operands lose bits first, and then weights alone."""
    precision, least = coarsest.precision, coarsest.weight_bits or 32
    return (
        *(Format(bits) for bits in (32, 16, 8) if bits >= precision),
        *(Format(precision, bits) for bits in (8, 4) if least <= bits < precision),
    )


def _runnable(target: str | Sequence[str]) -> list[str]:
    """The targets that this processor can run, with the one that it would choose first."""
    present = host_features()
    found = [each for each in best_first(target) if each.runs_here]
    found.sort(key=lambda each: not present.issuperset(each.processor.signature))
    if not found:
        raise InputError(
            "tolerance runs the samples on this processor, so one target must be for it, "
            "or for an older one of its kind"
        )
    return list(map(str, found))


class _Probe:
    def __init__(
        self, program: Program, name: str, formats: Sequence[Format], samples: Sequence[Arguments]
    ) -> None:
        [variant] = program.variants
        self._layers, self._formats = variant.accuracy.layers, formats
        self.machine, self._name, self._samples = _machine(program, variant), name, samples
        self._times, self._flops = np.zeros((len(self._layers), len(formats))), 0
        self.expected = list(for_each(self._measure, samples))

    def _measure(self, sample: Arguments) -> Outputs:
        profile = self.machine._profile(self._name, (*sample, self.switch({})), {})
        self._flops += sum(kernel.flops for kernel in profile.kernels)
        for source, (calls, flops) in profile._work_by_source().items():
            if (layer := switched_layer(source)) is not None:
                self._add_times(layer, calls, flops)
        return outputs_of(profile.result)

    def _applied(self, layer: int, number: int) -> Format:
        """What one of the formats comes to for a layer, which is listed in its coarsest."""
        (precision, bits), coarsest = self._formats[number], self._layers[layer]
        return Format(max(precision, coarsest.precision), bits if coarsest.weight_bits else None)

    def _add_times(self, layer: int, calls: int, flops: int) -> None:
        for number in range(len(self._formats)):
            speed, bits = _FORMATS[self._applied(layer, number)]
            traffic = calls * self._layers[layer].weight_bytes * bits / 32
            self._times[layer, number] += max(flops / speed, traffic * _FLOPS_PER_BYTE)

    def switch(self, choices: Mapping[int, int]) -> Any:
        return np.array([choices.get(n, 0) for n in range(len(self._layers))], "int32")

    def error(self, choices: Mapping[int, int], count: int | None = None) -> float:
        samples = [(*sample, self.switch(choices)) for sample in self._samples[:count]]
        return largest_error(partial(self.machine.invoke, self._name), samples, self.expected)

    def steps(self, report: Callable[[str], None]) -> Iterator[_Step]:
        """Each layer is tried alone in one format. Runs of them all compare the formats."""
        layers = [int(n) for n in np.flatnonzero(self._times.min(1) < self._times[:, 0])]
        if not layers:
            return
        runs = _MAX_PROBING_FLOPS / max(self._flops / len(self._samples), 1)
        count, size = max(int(runs / len(layers)), 1), math.ceil(len(layers) / max(runs, 8))

        def squared_error(group: Sequence[int], number: int) -> float:
            return min(self.error(dict.fromkeys(group, number), count), 1e9) ** 2 + 1e-20

        whole = [0, *(squared_error(layers, n) for n in range(1, len(self._formats)))]
        for start in range(0, len(layers), size):
            report(f"Measuring layer {start + 1} of {len(layers)}")
            group = layers[start : start + size]
            # The third format is tried where it is not just the second again.
            differs = len(whole) > 2 and any(self._applied(n, 2) != self._formats[1] for n in group)
            tried = 2 if differs else 1
            share = squared_error(group, tried) / whole[tried] / len(group)
            for layer in group:
                yield from _worthwhile(layer, self._times[layer], [share * x for x in whole])


def _worthwhile(layer: int, times: Sequence[float], errors: Sequence[float]) -> Iterator[_Step]:
    """The moves from one format to a faster one, each dearer than the last."""
    now, cost = 0, 0.0
    while faster := [n for n in range(now + 1, len(times)) if times[n] < times[now]]:
        price, now = min(((errors[n] - errors[now]) / (times[now] - times[n]), n) for n in faster)
        yield _Step(cost := max(cost, price), layer, now)


def _machine(program: Program, variant: Variant) -> VirtualMachine:
    alone = replace(variant, features=())  # It would leave some processors to other variants.
    return VirtualMachine(load(writer.write(replace(program, variants=(alone,))), verify=False))
