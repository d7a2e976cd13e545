"""Emitting a region: kernels and views in a row, whose sizes are all known at its start."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from relayvm import dtypes, sizes
from relayvm.compiler.emit.frame import Frame, Held
from relayvm.compiler.emit.memory import plan_arena
from relayvm.compiler.emit.steps import KernelStep, OtherStep, Step, ViewStep, is_size_scalar
from relayvm.compiler.kernels import Launch, operator_calls, operator_name
from relayvm.ir.expr import Call, Expr
from relayvm.ir.types import TensorType, walk_type
from relayvm.kernel.scalar import Buffer, extent_of
from relayvm.serialize import opcodes
from relayvm.serialize.program import Work


def ends_region(step: Step) -> bool:
    """Whether the sizes of later steps may depend on this one's data."""
    if isinstance(step, KernelStep):
        types = (t for call in operator_calls(step.group) for t in walk_type(call.checked_type))
        return any(isinstance(t, TensorType) and None in t.shape for t in types)
    return not (isinstance(step, ViewStep) or is_size_scalar(step.value))


def emit_region(
    frame: Frame, region: Sequence[Step], first: int, last_use: Mapping[Expr, int], owned: set[Expr]
) -> None:
    """`owned` holds the variables that this block must release. It is kept up to date."""
    code = frame.code
    # Checks come first, since the arena's size means nothing if one of them fails.
    for step in region:
        for call in _calls(step):
            frame.check_requirements(call)
    trimmed = set(region[-1].defines) if ends_region(region[-1]) else set()
    arena = plan_arena(region, first, last_use, trimmed)
    if arena.slots:
        code.source = str(_calls(region[0])[-1].span or "")
        slots = [code.register() for _ in arena.slot_sizes]
        storage = code.result(
            opcodes.ALLOC_STORAGE, arena.device, frame.shape(arena.slot_sizes), slots
        )
        frame.registers.update({var: slots[slot] for var, slot in arena.slots.items()})

    for position, step in enumerate(region, first):
        code.source = str(_calls(step)[-1].span or "")
        if isinstance(step, KernelStep):
            for use in dict.fromkeys(step.uses):
                if use.rank and use not in arena.slots:
                    frame.move_to(step.device, frame.operand(use))
            _run_group(frame, step)
        elif isinstance(step, OtherStep):
            frame.registers[step.defines[0]] = code.typed_size(
                _calls(step)[0].attrs["values"][0], step.value.dtype
            )
        elif step.defines:
            viewed = frame.operand(step.uses[0])
            frame.registers[step.defines[0]] = code.result(
                opcodes.RESHAPE_TENSOR, viewed, frame.shape(step.call.shape)
            )
        owned.update(var for var in step.defines if var not in arena.slots)
        finished = {
            var for var in (*step.uses, *step.defines) if var in owned and last_use[var] == position
        }
        owned -= finished
        frame.release(finished)
    if arena.slots:
        code.emit(opcodes.KILL, [storage])


def _calls(step: Step) -> list[Call]:
    if isinstance(step, KernelStep):
        return operator_calls(step.group)
    call = step.call if isinstance(step, ViewStep) else step.value
    assert isinstance(call, Call)
    return [call]


def _run_group(frame: Frame, step: KernelStep) -> None:
    code, lowered = frame.code, frame.tables.kernels.lower(step.group, step.device)
    inputs = dict(zip(lowered.inputs, step.uses, strict=True))
    outputs = zip(lowered.outputs, step.defines, strict=True)
    registers = {
        output.buffer: frame.registers[var] for output, var in outputs if var in frame.registers
    }
    for launch in lowered.launches:
        for buffer in launch.nest.outputs:
            if buffer in registers:
                continue
            if not buffer.shape:
                registers[buffer] = code.register()
            else:
                dtype = dtypes.ALL.index(buffer.dtype)
                registers[buffer] = code.result(
                    opcodes.ALLOC_TENSOR, step.device, dtype, frame.shape(buffer.shape)
                )
        _launch(
            frame,
            launch,
            operator_calls(step.group),
            lambda b: frame.operand(inputs[b]) if b in inputs else registers[b],
        )

    for output, var in zip(lowered.outputs, step.defines, strict=True):
        register = frame.registers[var] = registers[output.buffer]
        if output.rows is not None:
            shape = [registers[output.rows], *frame.shape(output.buffer.shape[1:])]
            code.emit(opcodes.RESHAPE_TENSOR, register, register, shape)
            frame.bind([Held(var, register, TensorType((None, *var.shape[1:]), var.dtype))])


def _launch(
    frame: Frame, launch: Launch, calls: Sequence[Call], register_of: Callable[[Buffer], int]
) -> None:
    code, kernel = frame.code, launch.code
    args = [
        register_of(arg) if isinstance(arg, Buffer) else code.size(arg) for arg in kernel.arguments
    ]
    faults = []
    for origin, message in kernel.faults:
        call = calls[origin or 0]
        faults.append(frame.tables.fault(call.span, f"{operator_name(call)}: {message}"))
    tasks = frame.shape([extent_of(launch.nest.task), launch.nest.cost, kernel.scratch_bytes])
    results = [register_of(result) for result in kernel.results]
    work = _work(frame, launch, calls)
    code.emit(opcodes.INVOKE_KERNEL, launch.number, *tasks, args, results, faults, work=work)


def _work(frame: Frame, launch: Launch, calls: Sequence[Call]) -> Work:
    """For the profiler, which multiplies the terms out. Their factors are sizes of tensors."""
    spans = dict.fromkeys(call.span for call in calls if call.span)
    sources = tuple(str(span) if span.line else span.source_name for span in spans)
    is_known = all(map(frame.code.is_bound, sizes.symbols(launch.flops)))
    terms = sizes.sorted_terms(launch.flops if is_known else 0)
    flops = tuple((c, *frame.shape(factors)) for factors, c in terms if abs(c) < 2**63)
    return Work(launch.name, sources, flops)
