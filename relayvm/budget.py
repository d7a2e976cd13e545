"""Choosing each layer's format, so that a model is as fast as an error budget allows.

One executable holds every layer in every format, and an extra input says which to run. Trying a mix
then costs a run, and no compiling. Errors from different layers add up in their squares. So layers
are coarsened in the order of time saved for error added, as far as the samples allow.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from relayvm import dtypes
from relayvm.compiler.passes.precision import Format, Formats
from relayvm.errors import ExecutionError, FormatError, InputError
from relayvm.ir.expr import Function, Var
from relayvm.ir.module import IRModule
from relayvm.ir.types import TensorType
from relayvm.serialize import writer
from relayvm.serialize.program import Program
from relayvm.vm import ADT, NDArray, VirtualMachine, load

Sample: TypeAlias = "Mapping[str, Any] | Sequence[Any]"
Build: TypeAlias = Callable[[IRModule, Formats], Program]
_Results: TypeAlias = list[list[Any]]  # For each sample, its outputs' arrays.

# From fine to coarse: each one's measured speed over float32's, and the bits of its weights.
_FORMATS = {
    Format(): (1.0, 32),
    Format(16): (2.0, 16),
    Format(8): (2.7, 8.25),
    Format(8, 4): (2.2, 4.5),
}
_FLOPS_PER_BYTE = 8  # That a core does while memory delivers a byte.
_MAX_PROBING_FLOPS = 4e12  # Beyond this, layers are compared on fewer samples, and then in groups.
_RETREAT = 0.8


class _Step(NamedTuple):
    cost: float  # The squared error for each unit of time saved.
    layer: int
    format: int


def within_budget(
    module: IRModule,
    build: Build,
    coarsest: Format,
    tolerance: float,
    samples: Sequence[Sample],
    report: Callable[[str], None],
) -> Program:
    """The fastest program found whose outputs stay within `tolerance` on the samples."""
    allowed = [
        each
        for each in _FORMATS
        if each.precision >= coarsest.precision
        and (each.weight_bits or 8) >= (coarsest.weight_bits or 8)
    ]
    report("Compiling every layer in every format")
    probe = _Probe(module, build, allowed, samples)
    steps = sorted(probe.steps(report))

    def choices(count: int) -> dict[int, int]:
        return {step.layer: step.format for step in steps[:count]}

    def is_too_coarse(count: int) -> bool:
        report(f"Trying {count} of {len(steps)} steps towards fewer bits")
        return not probe.error(choices(count)) <= tolerance

    count = len(steps)
    if is_too_coarse(count):
        count = bisect_left(range(1, len(steps)), True, key=is_too_coarse)
    expected = probe.expected
    del probe.machine  # It is several times the model's size.
    while True:
        # Fusion differs without the branches, and so do the roundings. Only the real thing counts.
        report("Compiling the chosen formats")
        by_layer = {layer: allowed[n] for layer, n in choices(count).items()}
        program = build(module, Formats(by_layer=by_layer))
        error = _error(_machine(program), samples, expected) if count else 0.0
        if error <= tolerance:
            break
        count = int(count * _RETREAT)
    variants = (
        replace(each, accuracy=replace(each.accuracy, tolerance=tolerance, error=error))
        for each in program.variants
    )
    return replace(program, variants=tuple(variants))


class _Probe:
    def __init__(
        self, module: IRModule, build: Build, formats: Sequence[Format], samples: Sequence[Sample]
    ) -> None:
        main = module["main"]
        self._switch = Var("formats of the layers", TensorType((None,), "int32"))
        switched = Function(
            [*main.params, self._switch], main.body, main.ret_type, attrs=main.attrs
        )
        program = build(
            module.with_functions({**module.definitions, "main": switched}),
            Formats(alternatives=formats),
        )
        self._layers, self._formats = program.variants[0].accuracy.layers, formats
        self.machine, self._samples = _machine(program), samples
        self._times = np.zeros((len(self._layers), len(formats)))
        self.expected: _Results = []
        self._flops = 0
        for sample in samples:
            args, inputs = _arguments(sample, self._extra({}))
            profile = self.machine.profile(*args, **inputs)
            self.expected.append(list(_arrays(profile.result)))
            self._flops += sum(kernel.flops for kernel in profile.kernels)
            for source, (calls, flops) in profile.work_by_source().items():
                if source.isdecimal() and int(source) < len(self._layers):
                    self._add_times(int(source), calls, flops)

    def _add_times(self, layer: int, calls: int, flops: int) -> None:
        size = self._layers[layer].weight_bytes
        for number, each in enumerate(self._formats):
            speed, bits = _FORMATS[each if size else Format(max(each.precision, 16))]
            self._times[layer, number] += max(
                flops / speed, calls * size * bits / 32 * _FLOPS_PER_BYTE
            )

    def _extra(self, choices: Mapping[int, int]) -> dict[str, Any]:
        numbers = np.zeros(len(self._layers) + 1, "int32")
        numbers[list(choices)] = list(choices.values())
        return {self._switch.name_hint: numbers}

    def error(self, choices: Mapping[int, int], count: int | None = None) -> float:
        return _error(self.machine, self._samples[:count], self.expected, self._extra(choices))

    def steps(self, report: Callable[[str], None]) -> Iterator[_Step]:
        """Each layer is tried alone in one format. Runs of them all compare the formats."""
        layers = [
            int(n) for n in np.flatnonzero(self._times.min(1, initial=np.inf) < self._times[:, 0])
        ]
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
            # Only a layer with constant weights differs between 16 bits and fewer.
            has_weights = any(self._layers[n].weight_bytes for n in group)
            tried = min(2 if has_weights else 1, len(whole) - 1)
            share = squared_error(group, tried) / whole[tried] / len(group)
            for layer in group:
                yield from _worthwhile(layer, self._times[layer], [share * x for x in whole])


def _worthwhile(layer: int, times: Sequence[float], errors: Sequence[float]) -> Iterator[_Step]:
    """The moves from one format to a faster one, each dearer than the last."""
    now, cost = 0, 0.0
    while faster := [n for n in range(now + 1, len(times)) if times[n] < times[now]]:
        price, now = min(((errors[n] - errors[now]) / (times[now] - times[n]), n) for n in faster)
        yield _Step(cost := max(cost, price), layer, now)


def _machine(program: Program) -> VirtualMachine:
    try:
        return VirtualMachine(load(writer.write(program), verify=False))
    except FormatError as error:
        raise InputError(
            f"tolerance needs a target that can run the samples here: {error}"
        ) from None


def _arguments(sample: Sample, extra: Mapping[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    return ((), {**sample, **extra}) if isinstance(sample, Mapping) else (sample, dict(extra))


def _error(
    machine: VirtualMachine,
    samples: Sequence[Sample],
    expected: _Results,
    extra: Mapping[str, Any] = {},
) -> float:
    """The largest relative L2 error of any output on any sample."""
    worst = 0.0
    for sample, wanted in zip(samples, expected, strict=False):
        args, inputs = _arguments(sample, extra)
        try:
            found = list(_arrays(machine.run(*args, **inputs)))
        except ExecutionError:
            return math.inf  # The rounding has sent it down another path.
        if len(found) != len(wanted):
            return math.inf
        worst = max([worst, *map(_distance, found, wanted)])
    return worst


def _distance(found: Any, wanted: Any) -> float:
    if found.dtype.name not in dtypes.FLOATS or found.shape != wanted.shape:
        return 0.0 if np.array_equal(found, wanted) else math.inf
    found, wanted = found.astype(float), wanted.astype(float)
    is_finite = np.isfinite(wanted)
    if not np.array_equal(
        np.where(np.isfinite(found), 0, found), np.where(is_finite, 0, wanted), True
    ):
        return math.inf
    gap, size = (
        np.linalg.norm(x) for x in (found[is_finite] - wanted[is_finite], wanted[is_finite])
    )
    return 0.0 if gap == 0 else float(gap / size) if size else math.inf


def _arrays(value: Any) -> Iterator[Any]:
    """The tensors in a result, and the tags of its data values."""
    if isinstance(value, NDArray):
        yield value.numpy()
    elif isinstance(value, ADT):
        yield np.array(value.tag)
        yield from _arrays(list(value.fields))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _arrays(item)
