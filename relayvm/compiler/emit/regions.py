"""A region's opcodes: its checks, its arena, and then each launch, view and size."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.flops import count_flops
from relayvm.compiler.emit.frame import Frame, Held
from relayvm.compiler.kernels.lowering import Kernel
from relayvm.compiler.plan.data import Launch, Region, SizeScalar
from relayvm.ir.types import TensorType
from relayvm.kernel.scalar import Buffer, extent_of
from relayvm.serialize import opcodes
from relayvm.serialize.program import Work
from relayvm.sizes import Size


def emit_region(frame: Frame, region: Region) -> None:
    code = frame.code
    # Checks come first, since the arena's size means nothing if one of them fails.
    for call in region.calls():
        frame.check_requirements(call)
    if arena := region.arena:
        code.source = str(region.steps[0].calls[-1].span or "")
        slots = [code.register() for _ in arena.slot_bytes]
        slot_bytes = frame.shape(arena.slot_bytes)
        storage = code.result(opcodes.ALLOC_STORAGE, arena.device, slot_bytes, slots)
        frame.registers.update({var: slots[slot] for var, slot in arena.slots.items()})

    for step in region.steps:
        code.source = str(step.calls[-1].span or "")
        if isinstance(step, Launch):
            _launch(frame, step)
        elif isinstance(step, SizeScalar):
            (size,) = step.value.attrs["values"]
            frame.registers[step.outputs[0]] = code.typed_size(size, step.value.dtype)
        elif step.outputs:
            viewed, shape = frame.operand(step.inputs[0]), frame.shape(step.value.shape)
            frame.registers[step.outputs[0]] = code.result(opcodes.RESHAPE_TENSOR, viewed, shape)
        frame.release(step.releases)
    if arena:
        code.emit(opcodes.KILL, [storage])


def _launch(frame: Frame, launch: Launch) -> None:
    code, lowered = frame.code, frame.tables.groups[launch.instance.group, launch.device]
    for tensor in (x for x in dict.fromkeys(launch.inputs) if x.rank):
        register = frame.operand(tensor)
        if tensor in launch.copies:
            frame.copy_to(launch.device, register)
    inputs = dict(zip(lowered.inputs, launch.inputs, strict=True))
    outputs = list(zip(lowered.outputs, launch.outputs, strict=True))
    registers = {out.buffer: frame.registers[var] for out, var in outputs if var in frame.registers}
    if lowered.outputs and (output := lowered.outputs[0]).base is not None:
        register = frame.operand(inputs[output.base])
        register = register if launch.is_in_place else code.result(opcodes.MOVE, register)
        code.emit(opcodes.OWN, register, _sizes(frame, launch, output.buffer.shape))
        registers[output.buffer] = register

    def register_of(buffer: Buffer) -> int:
        return frame.operand(inputs[buffer]) if buffer in inputs else registers[buffer]

    results = {output.buffer for output in lowered.outputs}

    def shape_of(buffer: Buffer) -> list[int]:
        """Where sizes choose among kernels, what only the losers pass on takes no memory."""
        nests = (each.nest for each in lowered.kernels if buffer in each.nest.outputs)
        is_used = 1 if buffer in results else sum(extent_of(nest.task) for nest in nests) > 0
        return _sizes(frame, launch, [buffer.shape[0] * is_used, *buffer.shape[1:]])

    for kernel in lowered.kernels:
        for buffer in (each for each in kernel.nest.outputs if each not in registers):
            if buffer.shape:
                dtype, shape = dtypes.ALL.index(buffer.dtype), shape_of(buffer)
                registers[buffer] = code.result(opcodes.ALLOC_TENSOR, launch.device, dtype, shape)
            else:
                registers[buffer] = code.register()
        # Kernels that only prepare a part are not counted beside the one that gives the results.
        is_counted = kernel.nest.outputs == lowered.kernels[-1].nest.outputs
        _invoke(frame, launch, kernel, register_of, is_counted)

    if temporaries := [at for x, at in registers.items() if x.shape and x not in results]:
        code.emit(opcodes.KILL, sorted(temporaries))
    for output, var in outputs:
        register = frame.registers[var] = registers[output.buffer]
        if output.rows is not None:
            shape = [registers[output.rows], *_sizes(frame, launch, output.buffer.shape[1:])]
            code.emit(opcodes.RESHAPE_TENSOR, register, register, shape)
            frame.bind([Held(var, register, TensorType((None, *var.shape[1:]), var.dtype))])


def _sizes(frame: Frame, launch: Launch, values: Iterable[Size]) -> list[int]:
    """Registers for sizes that are in terms of the canonical group's."""
    return frame.shape(sizes.substitute(value, launch.instance.sizes) for value in values)


def _invoke(
    frame: Frame,
    launch: Launch,
    kernel: Kernel,
    register_of: Callable[[Buffer], int],
    is_counted: bool,
) -> None:
    nest, code, tables = kernel.nest, kernel.code, frame.tables
    args = [
        register_of(arg) if isinstance(arg, Buffer) else _sizes(frame, launch, [arg])[0]
        for arg in code.arguments
    ]
    faults = []
    for origin, message in code.faults:
        name = launch.instance.group.operators[origin or 0].op.name
        faults.append(tables.fault(launch.calls[origin or 0].span, f"{name}: {message}"))
    tasks = _sizes(frame, launch, [extent_of(nest.task), nest.cost, code.scratch_bytes])
    results = list(map(register_of, code.results))

    # The profiler multiplies the terms out. Their factors are sizes of tensors.
    flops = sum(map(count_flops, launch.calls)) if is_counted else 0
    is_known = all(map(frame.code.is_bound, sizes.symbols(flops)))
    terms = sizes.sorted_terms(flops if is_known else 0)
    counts = tuple((c, *frame.shape(factors)) for factors, c in terms if abs(c) < 2**63)
    work = Work(kernel.name, launch.sources, counts, kernel.format)
    number = tables.kernels[kernel.identity]
    frame.code.emit(opcodes.INVOKE_KERNEL, number, *tasks, args, results, faults, work=work)
