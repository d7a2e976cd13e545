"""From canonical groups to kernels: a schedule makes each nest, and a renderer its code."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from relayvm.compiler.analysis.canonical import CanonicalGroup, compose
from relayvm.compiler.kernels import cpu, gpu
from relayvm.compiler.kernels.cuda import render as cuda_render
from relayvm.compiler.kernels.cuda.nvrtc import compile_source
from relayvm.compiler.kernels.formats import format_of
from relayvm.compiler.kernels.llvm.machine import compile_kernels
from relayvm.compiler.kernels.llvm.render import render
from relayvm.compiler.kernels.rendered import RenderedKernel
from relayvm.compiler.target import Target
from relayvm.kernel.nest import Filled, Nest
from relayvm.kernel.scalar import Buffer
from relayvm.kernel.tensor import Tensor
from relayvm.serialize import program
from relayvm.serialize.program import GPU, HOST


@dataclass(frozen=True)
class Kernel:
    name: str
    device: int
    nest: Nest
    code: RenderedKernel
    format: str

    @property
    def identity(self) -> Hashable:
        """Groups of other operators or sizes can still come to the same code."""
        return self.code.body, tuple(result.dtype for result in self.code.results)


class Output(NamedTuple):
    buffer: Buffer
    rows: Buffer | None = None  # Says how much of a worst-case buffer was filled.
    base: Buffer | None = None  # The input that it starts as.


@dataclass(frozen=True)
class LoweredGroup:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Output, ...]
    kernels: tuple[Kernel, ...]  # In the order that they run.

    def without_statements(self) -> LoweredGroup:
        """Once they are rendered, they only take memory."""
        kernels = (replace(each, nest=replace(each.nest, body=())) for each in self.kernels)
        return replace(self, kernels=tuple(kernels))


LoweredGroups: TypeAlias = Mapping[tuple[CanonicalGroup, int], LoweredGroup]  # By device too.


def lower(group: CanonicalGroup, device: int, target: Target) -> LoweredGroup:
    """A pure function, so its calls can be remembered, or made side by side."""
    inputs, results = compose(group)
    outputs, nests = _schedule(results, device, target)
    kernels = []
    for nest, tensors in nests:
        code = render(nest, target.processor) if device == HOST else cuda_render.render(nest)
        kernels.append(Kernel(group.name, device, nest, code, format_of(group, tensors, nest)))
    return LoweredGroup(inputs, outputs, tuple(kernels))


def _schedule(
    results: Sequence[Tensor], device: int, target: Target
) -> tuple[tuple[Output, ...], list[tuple[Nest, Sequence[Tensor]]]]:
    """Results that have one shape, or one nest, share a kernel. Each nest comes with its own."""
    together: dict[Hashable, list[int]] = {}
    for position, result in enumerate(results):
        key = result.builder if isinstance(result, Filled) else result.shape
        together.setdefault(key, []).append(position)
    outputs: dict[int, Output] = {}
    found: list[tuple[Nest, Sequence[Tensor]]] = []
    for positions in together.values():
        tensors = [results[position] for position in positions]
        filled = [tensor for tensor in tensors if isinstance(tensor, Filled)]
        if filled and device == HOST:
            builder = filled[0].builder
            nests = [replace(builder.finish(), may_run_long=not builder.is_one_pass)]
        elif device == GPU and target.gpu:
            nests = gpu.schedule(tensors, target.gpu)
        else:
            nests = [cpu.schedule(tensors, target.processor)]
        made = [Output(tensor.buffer, tensor.rows, tensor.base) for tensor in filled]
        made = made or [Output(buffer) for buffer in nests[-1].outputs]
        found += [(nest, tensors) for nest in nests]
        outputs.update(zip(positions, made, strict=True))
    return tuple(outputs[position] for position in range(len(results))), found


@dataclass(frozen=True)
class KernelTable:
    """A program's kernels, with each different one compiled once."""

    numbers: Mapping[Hashable, int]  # By identity.
    entries: tuple[program.Kernel, ...]
    machine_code: bytes
    gpu_source: str = ""
    gpu_code: tuple[program.DeviceCode, ...] = ()


def compile_table(kernels: Iterable[Kernel], target: Target) -> KernelTable:
    distinct: dict[Hashable, Kernel] = {}

    def new_on_host() -> Iterator[RenderedKernel]:
        for kernel in kernels:
            if distinct.setdefault(kernel.identity, kernel) is kernel and kernel.device == HOST:
                yield kernel.code

    machine_code, offsets = compile_kernels(new_on_host(), target)
    on_gpu, gpu_numbers = [k for k in distinct.values() if k.device == GPU], itertools.count()
    entries = tuple(
        program.Kernel(
            each.name,
            offsets[each.code.symbol] if each.device == HOST else next(gpu_numbers),
            len(each.code.arguments),
            tuple(result.dtype for result in each.code.results),
            each.device,
        )
        for each in distinct.values()
    )
    numbers = {identity: number for number, identity in enumerate(distinct)}
    if target.gpu is None:
        return KernelTable(numbers, entries, machine_code)
    source = cuda_render.module_text([(kernel.name, kernel.code) for kernel in on_gpu])
    return KernelTable(numbers, entries, machine_code, source, compile_source(source, target.gpu))
