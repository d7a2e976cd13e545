"""From fused groups to kernels, with each different one compiled once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from relayvm.compiler.flops import count_flops
from relayvm.compiler.llvm.machine import Target, compile_kernels
from relayvm.compiler.llvm.render import RenderedKernel, render
from relayvm.compiler.passes.access import access_of
from relayvm.compiler.schedule import schedule
from relayvm.ir.blocks import split_block
from relayvm.ir.expr import Call, Constant, Expr, Function, Tuple
from relayvm.kernel import traversal
from relayvm.kernel.nest import Filled, Nest
from relayvm.kernel.scalar import Buffer, Checked, Literal, Scalar
from relayvm.kernel.tensor import Stored, Tensor, compute
from relayvm.ops.core.operator import Primitive
from relayvm.serialize.program import Kernel
from relayvm.sizes import Size


@dataclass(frozen=True)
class Launch:
    number: int  # In the kernel table.
    nest: Nest
    code: RenderedKernel
    name: str
    flops: Size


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
        self._kernels: dict[Hashable, tuple[int, str, RenderedKernel]] = {}

    def lower(self, group: Function) -> LoweredGroup:
        key = _structure(group)
        if key not in self._groups:
            inputs, results = compose(group)
            outputs, nests = self._nests(results)
            name = "_".join(
                operator_name(call).rpartition(".")[2] for call in operator_calls(group)
            )
            flops = sum(map(count_flops, operator_calls(group)))
            launches = tuple(self._add(name, nest, flops * (nest is nests[0])) for nest in nests)
            self._groups[key] = LoweredGroup(inputs, outputs, launches)
        return self._groups[key]

    def _nests(self, results: Sequence[Tensor]) -> tuple[tuple[Output, ...], list[Nest]]:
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
            if filled := [tensor for tensor in tensors if isinstance(tensor, Filled)]:
                nests.append(filled[0].builder.finish())
                made = [Output(tensor.buffer, tensor.rows) for tensor in filled]
            else:
                nest = schedule(tensors, self.target.processor)
                nests.append(nest)
                made = [Output(buffer) for buffer in nest.outputs]
            outputs.update(zip(positions, made, strict=True))
        return tuple(outputs[position] for position in range(len(results))), nests

    def _add(self, name: str, nest: Nest, flops: Size) -> Launch:
        code = render(nest)
        key = code.body, tuple(result.dtype for result in code.results)
        number, _, _ = self._kernels.setdefault(key, (len(self._kernels), name, code))
        return Launch(number, nest, code, name, flops)

    def compile(self) -> tuple[tuple[Kernel, ...], bytes]:
        """The kernel table and the machine code."""
        found = list(self._kernels.values())
        machine_code, offsets = compile_kernels([code for _, _, code in found], self.target)
        table = tuple(
            Kernel(
                name, offset, len(code.arguments), tuple(result.dtype for result in code.results)
            )
            for (_, name, code), offset in zip(found, offsets, strict=True)
        )
        return table, machine_code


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
