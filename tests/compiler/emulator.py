"""Runs a straight-line program's aarch64 kernels on an emulated processor."""

import numpy as np
import unicorn
from unicorn import arm64_const as arm

from relayvm import dtypes, sizes
from relayvm.compiler.analysis.canonical import canonicalize
from relayvm.compiler.analysis.groups import primitive_call
from relayvm.compiler.kernels.lowering import compile_table, lower
from relayvm.compiler.passes.precision import Format, Formats
from relayvm.compiler.pipeline import pipeline
from relayvm.compiler.target import Target
from relayvm.ir.blocks import is_primitive, split_block
from relayvm.ir.expr import Call, Constant, Tuple, TupleGetItem
from relayvm.ir.passes import run_passes
from relayvm.kernel.nest import Filled
from relayvm.kernel.scalar import Buffer
from relayvm.ops.core.operator import Primitive
from relayvm.serialize.program import HOST

_PAGE = 4096
_RETURN = _PAGE  # Any address that holds no code.
_STACK_BYTES = 1 << 20


class _Processor:
    def __init__(self, features):
        self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        # A Cortex-A72 has no extensions, so it stops at an instruction that the baseline lacks.
        is_baseline = features == ("neon",)
        self._cpu.ctl_set_cpu_model(arm.UC_CPU_ARM64_A72 if is_baseline else arm.UC_CPU_ARM64_MAX)
        self._cpu.reg_write(arm.UC_ARM64_REG_CPACR_EL1, 3 << 20)  # Turns vector instructions on.
        self._free = 16 * _PAGE
        self._stack = self.place(bytes(_STACK_BYTES)) + _STACK_BYTES

    def place(self, data):
        """The address of a copy. It starts a page, and the pages around it are not mapped."""
        address, room = self._free, (len(data) // _PAGE + 1) * _PAGE
        self._cpu.mem_map(address, room)
        self._cpu.mem_write(address, data)
        self._free += room + _PAGE
        return address

    def read(self, address, shape, dtype):
        array = np.empty(shape, dtypes.to_numpy(dtype))
        return np.frombuffer(self._cpu.mem_read(address, array.nbytes), array.dtype).reshape(shape)

    def call(self, address, *args):
        for number, arg in enumerate(args):
            self._cpu.reg_write(arm.UC_ARM64_REG_X0 + number, arg)
        self._cpu.reg_write(arm.UC_ARM64_REG_SP, self._stack)
        self._cpu.reg_write(arm.UC_ARM64_REG_LR, _RETURN)
        self._cpu.emu_start(address, _RETURN)
        return self._cpu.reg_read(arm.UC_ARM64_REG_W0)


def _with_nest_as_group(binding):
    """Fusion leaves a nest alone, but it is a kernel too."""
    step = binding.value
    if isinstance(step, Call) and isinstance(step.op, Primitive):
        trace = step.op.trace([arg.checked_type for arg in step.args], step.attrs)
        if isinstance(trace.results[0], Filled):
            return primitive_call([binding], [binding.var])
    return step


class EmulatedProgram:
    """The steps between kernels, such as views, are left to their NumPy references."""

    def __init__(self, module, processor, precision=32):
        target = Target(processor)
        self._main = run_passes(module, pipeline(target, Formats(Format(precision))), 3)["main"]
        bindings, self._result = split_block(self._main.body)
        self._steps = {each.var: _with_nest_as_group(each) for each in bindings}
        calls = [step for step in self._steps.values() if isinstance(step, Call)]
        self._instances = {step: canonicalize(step.op) for step in calls if is_primitive(step.op)}
        self._groups = {s: lower(each.group, HOST, target) for s, each in self._instances.items()}
        self._table = compile_table((k for g in self._groups.values() for k in g.kernels), target)
        assert self._table.entries
        self._processor = _Processor(processor.features)
        self._code = self._processor.place(self._table.machine_code)

    def run(self, *inputs):
        values = dict(zip(self._main.params, inputs, strict=True))
        known = {
            dim: size
            for param, array in values.items()
            for dim, size in zip(param.shape, array.shape, strict=True)
            if not isinstance(dim, int)
        }

        def value_of(expr):
            match expr:
                case Constant():
                    return expr.data
                case Tuple():
                    return tuple(map(value_of, expr.fields))
                case TupleGetItem():
                    return value_of(expr.tuple_value)[expr.index]
                case Call() if expr in self._groups:
                    own = self._instances[expr].sizes.items()
                    at = {symbol: sizes.substitute(size, known) for symbol, size in own}
                    return self._run_group(self._groups[expr], map(value_of, expr.args), at)
                case Call():
                    args = list(map(value_of, expr.args))
                    return expr.op.evaluate(args, expr.attrs.substitute(known))
            return values[expr]

        for var, step in self._steps.items():
            values[var] = value_of(step)
        return value_of(self._result)

    def _run_group(self, group, arrays, known):
        processor = self._processor

        def number(size):
            return sizes.substitute(size, known)

        def place_words(*words):
            return processor.place(np.array(words, np.int64).tobytes())

        given = dict(zip(group.inputs, arrays, strict=True))
        addresses = {buffer: processor.place(array.tobytes()) for buffer, array in given.items()}
        outputs = [output.buffer for output in group.outputs]
        for buffer, _, base in group.outputs:
            room = number(buffer.size) * dtypes.itemsize(buffer.dtype)
            addresses[buffer] = processor.place(given[base].tobytes() if base else bytes(room))
        for kernel in group.kernels:
            words = [
                addresses[arg] if isinstance(arg, Buffer) else number(arg)
                for arg in kernel.code.arguments
            ]
            # The VM clears only the first word.
            scratch = processor.place(bytes(8).ljust(number(kernel.code.scratch_bytes), b"\xff"))
            start = self._code + self._table.entries[self._table.numbers[kernel.identity]].offset
            tasks = number(kernel.nest.task.extent)
            assert processor.call(start, place_words(*words), place_words(scratch), 0, tasks) == 0
        results = [processor.read(addresses[b], [*map(number, b.shape)], b.dtype) for b in outputs]
        return results[0] if len(results) == 1 else tuple(results)
