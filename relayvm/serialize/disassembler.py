"""Shows bytecode as text."""

from __future__ import annotations

import json

import numpy as np

from relayvm import dtypes
from relayvm._text import one_line
from relayvm.serialize.opcodes import Kind
from relayvm.serialize.program import HOST, Function, Instruction, Program, Variant


def disassemble(program: Program) -> str:
    """A listing of every function of every variant."""
    return "\n".join(Listing(program, variant).text() for variant in program.variants)


class Listing:
    """The text of one variant, whole or in parts."""

    def __init__(self, program: Program, variant: Variant) -> None:
        self._program = program
        self._variant = variant

    def text(self) -> str:
        heading = f"// target: {one_line(self._variant.target)}\n"
        return "\n".join([heading, *map(self.function, self._variant.functions)])

    def function(self, function: Function) -> str:
        parameters = ", ".join(f"r{register}" for register in range(function.parameters))
        lines = [f"@{one_line(function.name)}({parameters}), {function.registers} registers:"]
        lines += (
            f"{label:5}  {self.instruction(instruction)}"
            for label, instruction in enumerate(function.code)
        )
        return "\n".join(lines) + "\n"

    def instruction(self, instruction: Instruction) -> str:
        words = [instruction.opcode.name]
        for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
            if isinstance(value, tuple):
                shown = f"[{', '.join(self._operand(operand.kind, item) for item in value)}]"
            else:
                shown = self._operand(operand.kind, value)
            words.append(f"{operand.name}={shown}")
        comment = f"  // {one_line(instruction.source)}" if instruction.source else ""
        return " ".join(words) + comment

    def _operand(self, kind: Kind, value: int) -> str:
        match kind:
            case Kind.READS | Kind.WRITES:
                return f"r{value}"
            case Kind.DTYPE:
                return dtypes.ALL[value]
            case Kind.DEVICE:
                return "host" if value == HOST else "gpu"
            case Kind.FUNCTION:
                return f"@{one_line(self._variant.functions[value].name)}"
            case Kind.KERNEL:
                kernel = self._variant.kernels[value]
                return one_line(kernel.name) + ("" if kernel.device == HOST else ":gpu")
            case Kind.CONSTRUCTOR:
                return one_line(self._program.constructors[value].name)
            case Kind.CONSTANT:
                constant = np.asarray(self._program.constants[value])
                return f"#{value}:{constant.dtype.name}{list(constant.shape)}"
            case Kind.FAULT:
                return json.dumps(self._variant.faults[value].message)
            case _:
                return str(value)
