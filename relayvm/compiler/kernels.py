"""From fused groups to kernels, with each different one compiled once."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from relayvm import sizes
from relayvm.compiler.cuda import render as cuda_render
from relayvm.compiler.cuda.nvrtc import compile_source
from relayvm.compiler.flops import count_flops
from relayvm.compiler.llvm.machine import compile_kernels
from relayvm.compiler.llvm.render import render
from relayvm.compiler.passes.access import access_of
from relayvm.compiler.rendered import RenderedKernel
from relayvm.compiler.schedule import cpu, gpu
from relayvm.compiler.target import Target
from relayvm.ir.blocks import split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple
from relayvm.kernel import traversal
from relayvm.kernel.nest import Filled, Nest
from relayvm.kernel.scalar import Buffer, Checked, Literal, Scalar
from relayvm.kernel.tensor import Stored, Tensor, compute
from relayvm.ops.core.operator import Primitive
from relayvm.serialize.program import GPU, HOST, DeviceCode, Kernel
from relayvm.sizes import Size

_MOST_FOR_THE_HOST = 16
_MOST_GPU_INPUTS = 200  # A kernel's parameters, sizes among them, must fit in 4 KB.


@dataclass(frozen=True)
class Launch:
    number: int  # In the kernel table.
    nest: Nest
    code: RenderedKernel
    name: str
    flops: Size
    device: int


@dataclass(frozen=True)
class Output:
    buffer: Buffer
    rows: Buffer | None = None  # Says how much of a worst-case buffer was filled.


@dataclass(frozen=True)
class LoweredGroup:
    inputs: tuple[Buffer, ...]
    outputs: tuple[Output, ...]
    launches: tuple[Launch, ...]


class KernelLibrary:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._groups: dict[Hashable, LoweredGroup] = {}
        self._kernels: dict[Hashable, Launch] = {}  # The first launch of each.

    def best_device(self, group: Function) -> int:
        """The GPU, but for work on a few scalars, and for operators with no schedule there."""
        inputs, results = compose(group)
        is_tiny = all(sizes.prove(result.size <= _MOST_FOR_THE_HOST) for result in results)
        is_scalar_work = is_tiny and not any(buffer.shape for buffer in inputs)
        fits = len(inputs) <= _MOST_GPU_INPUTS and all(map(gpu.has_schedule, results))
        return GPU if fits and not is_scalar_work else HOST

    def lower(self, group: Function, device: int = HOST) -> LoweredGroup:
        key = _structure(group), device
        if key not in self._groups:
            inputs, results = compose(group)
            outputs, nests = self._nests(results, device)
            name = "_".join(
                operator_name(call).rpartition(".")[2] for call in operator_calls(group)
            )
            flops = sum(map(count_flops, operator_calls(group)))
            launches = tuple(
                self._add(name, nest, flops * (nest.outputs == nests[-1].outputs), device)
                for nest in nests
            )
            self._groups[key] = LoweredGroup(inputs, outputs, launches)
        return self._groups[key]

    def _nests(
        self, results: Sequence[Tensor], device: int
    ) -> tuple[tuple[Output, ...], list[Nest]]:
        """Results that have one shape, or one nest, share a kernel."""
        together: dict[Hashable, list[int]] = {}
        for position, result in enumerate(results):
            together.setdefault(
                result.builder if isinstance(result, Filled) else result.shape, []
            ).append(position)
        outputs: dict[int, Output] = {}
        nests: list[Nest] = []
        for positions in together.values():
            tensors = [results[position] for position in positions]
            filled = [tensor for tensor in tensors if isinstance(tensor, Filled)]
            if filled and device == HOST:
                nests.append(filled[0].builder.finish())
                made = [Output(tensor.buffer, tensor.rows) for tensor in filled]
            else:
                if device == GPU and self.target.gpu:
                    nests += gpu.schedule(tensors, self.target.gpu)
                else:
                    nests.append(cpu.schedule(tensors, self.target.processor))
                made = [Output(buffer) for buffer in nests[-1].outputs]
            outputs.update(zip(positions, made, strict=True))
        return tuple(outputs[position] for position in range(len(results))), nests

    def _add(self, name: str, nest: Nest, flops: Size, device: int) -> Launch:
        code = render(nest, self.target.processor) if device == HOST else cuda_render.render(nest)
        key = code.body, tuple(result.dtype for result in code.results)
        launch = Launch(len(self._kernels), nest, code, name, flops, device)
        return replace(launch, number=self._kernels.setdefault(key, launch).number)

    def _on(self, device: int) -> list[Launch]:
        return [kernel for kernel in self._kernels.values() if kernel.device == device]

    def compile(self) -> tuple[tuple[Kernel, ...], bytes]:
        """The kernel table and the host's machine code."""
        machine_code, offsets = compile_kernels([k.code for k in self._on(HOST)], self.target)
        places = {HOST: iter(offsets), GPU: itertools.count()}
        table = tuple(
            Kernel(
                each.name,
                next(places[each.device]),
                len(each.code.arguments),
                tuple(result.dtype for result in each.code.results),
                each.device,
            )
            for each in self._kernels.values()
        )
        return table, machine_code

    def compile_for_gpu(self) -> tuple[str, tuple[DeviceCode, ...]]:
        """The source of the GPU's kernels and its code, if the target has a GPU."""
        if self.target.gpu is None:
            return "", ()
        source = cuda_render.module_text([(k.name, k.code) for k in self._on(GPU)])
        return source, compile_source(source, self.target.gpu)


def operator_calls(group: Function) -> list[Call]:
    return [value for _, value in split_block(group.body)[0] if isinstance(value, Call)]


def operator_name(call: Call) -> str:
    assert isinstance(call.op, Primitive)
    return call.op.name


def _structure(group: Function) -> Hashable:
    """Equal for groups that differ only in their names."""
    bindings, result = split_block(group.body)
    numbers: dict[Expr, int] = {
        var: n for n, var in enumerate([*group.params, *(b.var for b in bindings)])
    }

    def key(expr: Expr) -> Hashable:
        if isinstance(expr, Constant):
            return expr.checked_type, expr.data.tobytes()
        head = (expr.op, expr.attrs) if isinstance(expr, Call) else numbers.get(expr)
        return head, *map(key, expr.children())

    return (
        tuple(param.checked_type for param in group.params),
        key(result),
        *(key(b.value) for b in bindings),
    )


def compose(group: Function) -> tuple[tuple[Buffer, ...], list[Tensor]]:
    """The group's results, as functions of buffers that stand for its parameters."""
    inputs = tuple(Buffer(param.name_hint, param.shape, param.dtype) for param in group.params)
    values: dict[Expr, Any] = {
        param: Stored(buffer) for param, buffer in zip(group.params, inputs, strict=True)
    }

    def value_of(expr: Expr) -> Any:
        if isinstance(expr, Constant):
            return compute(expr.shape, lambda index: Literal(expr.data.tobytes(), expr.dtype))
        return tuple(map(value_of, expr.fields)) if isinstance(expr, Tuple) else values[expr]

    bindings, result = split_block(group.body)
    origin = 0
    for var, value in bindings:
        if not isinstance(value, Call):
            values[var] = value_of(value)
            continue
        assert isinstance(value.op, Primitive)
        made, _ = value.op.run_definition(list(map(value_of, value.args)), value.attrs)
        values[var] = _with_origin(made, origin) if access_of(value).can_fail else made
        origin += 1
    results = value_of(result)
    return inputs, list(results) if isinstance(results, Sequence) else [results]


def _with_origin(tensor: Tensor, origin: int) -> Tensor:
    """Mark the operator's own checks, so that a failure can name its node."""

    def mark(node: Scalar) -> Scalar:
        if not isinstance(node, Checked) or node.origin is not None:
            return node
        return Checked(node.condition, node.value, node.message, node.details, origin, node.dtype)

    return compute(tensor.shape, lambda index: traversal.transform(tensor[index], mark))
