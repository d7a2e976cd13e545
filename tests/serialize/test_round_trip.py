import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from relayvm import dtypes
from relayvm.serialize.disassembler import disassemble
from relayvm.serialize.opcodes import OPCODES
from relayvm.serialize.program import Instruction, ValueType
from relayvm.serialize.writer import write
from tests.vm.assembly import (
    INT,
    LEAF,
    data,
    doubling,
    function,
    function_of,
    op,
    program,
    read,
    tensor,
    tuple_of,
)


def holding(*constants):
    return replace(doubling(), constants=constants)


def test_every_opcode_and_type_comes_back():
    code = [
        Instruction(
            opcode,
            tuple((0,) * (number % 3) if operand.is_list else 0 for operand in opcode.operands),
            source=f"nœud\0{number // 2}",
        )
        for number, opcode in OPCODES.items()
    ]
    inputs = {
        "": tensor("bfloat16", "n", None, 0, "m", "n"),
        "f": function_of(data("List", INT), ValueType("reference", parts=(tuple_of(),))),
    }
    jumping = function("jumping", 0, [op("goto", 2), op("kill", [1, 2]), op("goto", 1)])
    original = program(inputs, INT, code, functions=[jumping], kernels=["add", "ends"])
    other = replace(doubling().variants[0], architecture="other", features=("a", "b"))
    original = replace(original, variants=(*original.variants, other))
    assert read(write(original)) == original


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_constants_come_back_as_aligned_views(dtype):
    grid = np.arange(15).reshape(3, 5).astype(dtypes.to_numpy(dtype))
    constants = (grid, grid.T, grid[1, 2, ...], grid[:0], grid[::-1])
    image = write(holding(*constants))
    start = np.frombuffer(image, np.uint8).ctypes.data
    for found, expected in zip(read(image).constants, constants, strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        assert found.tobytes() == expected.tobytes()  # In float8_e8m0fnu, 0 becomes NaN.
        if found.size:
            assert found.ctypes.data - start in range(4096, len(image), 64)


def test_constants_are_stored_in_little_endian():
    [found] = read(write(holding(np.array([1, 2], ">i4")))).constants
    assert found.tobytes() == b"\1\0\0\0\2\0\0\0"


def test_equal_constants_are_stored_once_and_copied_once():
    weights = np.arange(1 << 20, dtype=np.float32)
    constants = (weights, weights.copy().reshape(2, -1), -weights)
    original = holding(*constants)
    tracemalloc.start()
    image = write(original)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(image) == 4096 + 2 * weights.nbytes
    assert peak < 1.1 * len(image)
    for found, expected in zip(read(image).constants, constants, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_disassembly():
    code = [
        op("load_const", 1, 0, source="two\nlines"),
        op("invoke_kernel", 0, 0, 0, 0, [1, 1, 1], [], [0], source="sum"),
        op("load_scalar", 1, 4, -1),
        op("alloc_adt", 1, LEAF, [1]),
        op("goto_unless", 0, 1),
        op("tail_invoke", 0, [0]),
    ]
    listed = program({"x": INT}, INT, code, kernels=["add"], constants=[np.ones((2, 3))])
    assert disassemble(listed).splitlines() == [
        "// target: test",
        "",
        "@main(r0), 16 registers:",
        "    0  load_const dst=r1 constant=#0:float64[2, 3]  // two\\nlines",
        "    1  invoke_kernel kernel=add tasks=r0 cost=r0 scratch=r0 args=[r1, r1, r1] results=[]"
        ' faults=["index {} is past {}"]  // sum',
        "    2  load_scalar dst=r1 dtype=int64 bits=-1",
        "    3  alloc_adt dst=r1 constructor=Leaf fields=[r1]",
        "    4  goto_unless test=r0 target=1",
        "    5  tail_invoke function=@main args=[r0]",
    ]
