"""The opcodes with which a loop lets its kernel run ahead."""

from __future__ import annotations

from relayvm import dtypes
from relayvm.compiler.emit.assembler import Label
from relayvm.compiler.emit.frame import Frame
from relayvm.compiler.kernels.native_loops import NativeLoop
from relayvm.kernel.scalar import Buffer
from relayvm.serialize import opcodes
from relayvm.serialize.program import HOST, Work


def emit_native_loop(frame: Frame, loop: NativeLoop) -> None:
    code, kernel, skipped = frame.code, loop.kernel, Label()
    budget = code.once(loop.budget, opcodes.UNWATCHED, code.size(loop.iterations))
    code.emit(opcodes.GOTO_UNLESS, budget, skipped)
    with code.scope():
        registers = {buffer: frame.operand(atom) for buffer, atom in loop.given.items()}
        registers[loop.budget] = budget
        for buffer, param in loop.updated.items():
            registers[buffer] = frame.operand(param)
            if param.rank:
                code.emit(opcodes.OWN, registers[buffer], frame.shape(param.shape))
        for param, (rows, count) in loop.stacks.items():
            dtype, shape = dtypes.ALL.index(param.dtype), frame.shape(rows.shape)
            registers[rows] = code.result(opcodes.ALLOC_TENSOR, HOST, dtype, shape)
            registers[count] = code.register()

        code.emit(
            opcodes.INVOKE_KERNEL,
            frame.tables.kernels[kernel.identity],
            *frame.shape([1, kernel.nest.cost, kernel.code.scratch_bytes]),
            [
                registers[x] if isinstance(x, Buffer) else code.size(x)
                for x in kernel.code.arguments
            ],
            [registers[result] for result in kernel.code.results],
            [],
            work=Work(kernel.name),
        )

        for param, (rows, count) in loop.stacks.items():
            stack = frame.operand(param)
            length = code.result(opcodes.GET_DIM, stack, 0)
            total = code.result(opcodes.ADD, length, registers[count])
            shape = [total, *frame.shape(rows.shape[1:])]
            code.emit(opcodes.EXTEND, stack, registers[rows], length, shape)
            code.emit(opcodes.KILL, [registers[rows]])
    code.place(skipped)
