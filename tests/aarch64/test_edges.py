"""Rows of every length up to two of the widest vectors, between pages that cannot be touched."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.compiler.kernels.llvm.memory import Memory
from relayvm.ir.interpreter import interpret
from tests.aarch64.machine import BASELINE, CrashError
from tests.compiler.witnesses import whole_numbers
from tests.ops.samples import assert_agree

pytestmark = pytest.mark.full

BODIES = {
    "a map": "%x + take(%x, 0, axis=0)",
    "a reduction": "max(%x, axis=1)",
    "columns": "max(%x, axis=0)",
    "padding": "nn.pad(%x, take(%x, 0), pad_width=[[1, 1], [3, 2]])",
    "joining": "concatenate((%x, %x + %x, %x), axis=1)",
    "backward": "reverse(%x, axis=1)",
    "every second": "strided_slice(%x, begin=[0], end=[99], strides=[2], axes=[1])",
    "every third": "strided_slice(%x, begin=[0], end=[99], strides=[3], axes=[1])",
    "a transposition": "transpose(%x)",
    "a gather": 'take(%x, cast(take(%x, 0, axis=0), dtype="int32"), axis=1, mode="wrap")',
    "a pool": "nn.max_pool1d(expand_dims(%x, axis=0), pool_size=[3], strides=[2], padding=[1])",
}


def module_with(body, dtype):
    return relayvm.parse(f"def @main(%x: Tensor[(n, m), {dtype}]) {{ {body} }}")


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", BODIES)
def test_no_lane_strays_or_is_lost(emulate, name, dtype):
    module = module_with(BODIES[name], dtype)
    exe = vm.compile(module, BASELINE)
    machines = [emulate(exe, guards=side) for side in ("start", "end")]
    for shape in [(rows, length) for rows in (1, 3) for length in range(1, 34)]:
        x = whole_numbers(shape, dtype, most=60)
        for machine in machines:
            assert_agree(machine.run(x), interpret(module, x))


def test_a_whole_vector_past_the_end_is_caught(emulate, monkeypatch):
    def load_whole(self, start, lane, mask=None):
        return self._load_at(self.address(start), lane.width)

    monkeypatch.setattr(Memory, "_load_run", load_whole)
    exe = vm.compile(module_with("%x * 3f", "float32"), BASELINE)
    with pytest.raises(CrashError, match="SIGSEGV"):
        emulate(exe, guards="end").run(np.ones((1, 3)))
