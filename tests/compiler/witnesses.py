"""Running one program in the interpreter and in the VM, which must agree."""

import ctypes
import mmap

import numpy as np
import pytest

import relayvm
from relayvm import dtypes, vm
from relayvm.errors import Error, ExecutionError
from relayvm.ir.expr import Constant, Function, Tuple, Var
from relayvm.ir.infer import infer_types
from relayvm.ir.interpreter import interpret
from relayvm.ir.module import IRModule
from relayvm.ir.op import all_ops
from relayvm.ir.types import TensorType
from tests.ops.samples import assert_agree

_LIBC = ctypes.CDLL(None)


def call(name, *args, **attrs):
    return all_ops()[name](*args, **attrs)


def tensor(name, *shape, dtype="float32"):
    return Var(name, TensorType(shape, dtype))


def module_of(params, *results):
    body = results[0] if len(results) == 1 else Tuple(results)
    return infer_types(IRModule.from_expr(Function(params, body)))


def whole_numbers(shape, dtype="float32", seed=0, most=3):
    """Their sums and products are exact in any order, so a result is either right or wrong."""
    low = 0 if dtype in dtypes.UNSIGNED else -most
    values = np.random.default_rng([seed, *shape]).integers(low, most + 1, shape)
    return np.asarray(values).astype(dtypes.to_numpy(dtype))


def weight(*shape, dtype="float32", most=3):
    return Constant(whole_numbers(shape, dtype, seed=99, most=most))


def inputs_for(module, seed=0, **sizes):
    return [
        whole_numbers([sizes.get(str(dim), dim) for dim in param.shape], param.dtype, seed + number)
        for number, param in enumerate(module["main"].params)
    ]


def fenced(array, *, at_end=True):
    """A copy that touches an unreadable page, so that reading past it is a crash."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (0, page + room):
        address = ctypes.c_void_p(memory.ctypes.data + fence)
        assert _LIBC.mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def launches(executable):
    return executable.bytecode.count("invoke_kernel")


class Witnesses:
    """A module, compiled at each of `levels` and run on one thread and on two."""

    def __init__(self, module, levels=(0, 3), compile=vm.compile):
        self.module = relayvm.parse(module) if isinstance(module, str) else module
        executables = [compile(self.module, opt_level=level) for level in levels]
        self.optimised = executables[-1]
        self.machines = [vm.VirtualMachine(e, threads=n) for e in executables for n in (1, 2)]

    def agree(self, *inputs, compare=assert_agree):
        """Returns the interpreter's result."""
        expected = interpret(self.module, *inputs)
        for number, machine in enumerate(self.machines):
            given = [fenced(np.asarray(x), at_end=number % 2 == 0) for x in inputs]
            compare(machine.run(*given), expected)
        return expected

    def agree_at(self, compare=assert_agree, **sizes):
        return self.agree(*inputs_for(self.module, **sizes), compare=compare)

    def refuse(self, *inputs, match=None):
        with pytest.raises(ExecutionError):
            interpret(self.module, *inputs)
        for machine in self.machines:
            with pytest.raises(Error, match=match):
                machine.run(*(fenced(np.asarray(x)) for x in inputs))
