"""A state stays on the GPU between calls, and changes there in place."""

import ctypes

import numpy as np
import pytest

import relayvm
from relayvm import vm
from tests.cuda.c_host import CHost, words_of
from tests.cuda.stand_in import counted
from tests.vm.test_state import ROW, TEXT, step

_executables = []


@pytest.fixture
def exe(gpu):
    if not _executables:
        _executables.append(gpu.compile(TEXT))
    return _executables[0]


def test_a_call_copies_only_what_it_adds(gpu, exe):
    rows, counts = np.zeros((999, 4), "float32"), np.zeros(999, "int64")
    state = vm.VirtualMachine(exe).new_state(rows, counts)
    assert [step(state), step(state, 1)] == [(4, 1), (8, 1)] and not counts.any()
    if gpu.driver:
        cost = counted(gpu.driver.state, lambda: step(state, 2))
        assert cost["device_copied_bytes"] == 0 and cost["uploaded_bytes"] < 100


def test_arrays_on_the_gpu_are_neither_kept_nor_written(exe):
    rows, counts = (relayvm.nd.array(x, relayvm.cuda(0)) for x in (ROW, np.zeros(3, "int64")))
    state = vm.VirtualMachine(exe).new_state(rows, counts)
    rows[...] = 100
    assert step(state) == (8, 1) and not counts.numpy().any()
    seen = state.invoke("rows"), state.invoke("nested")[1]
    assert step(state) == (12, 2)
    assert [x.numpy().sum() for x in seen] == [8, 1]
    state.invoke("rows")[...] = -1
    assert step(state) == (16, 3)


def test_a_bad_index_loses_the_state_and_no_memory(gpu, exe):
    machine = vm.VirtualMachine(exe)
    before = gpu.driver and gpu.driver.state.used
    state = machine.new_state(ROW, [0, 0])
    step(state)
    with pytest.raises(relayvm.ExecutionError, match="index 9 is out of range"):
        step(state, 9)
    assert state.is_lost and step(machine.new_state(ROW, [0])) == (8, 1)
    assert not gpu.driver or gpu.driver.state.used <= before


def test_a_c_host_holds_a_state(gpu, exe):
    def tensors(*arrays):
        capsules = [x.__dlpack__() for x in arrays]
        kept.append(capsules)
        return b"".join(bytes(words_of(x, b"dltensor")) for x in capsules), ctypes.c_int64(2)

    def run(at):
        outputs, inputs = (ctypes.c_void_p * 2)(), tensors(ROW, np.array([[at]]))
        if error := host.call("run_state", state, b"main", *inputs, outputs, ctypes.c_int64(2)):
            return error
        # A versioned tensor has its deleter in word 2, and its data in word 4.
        words = [(ctypes.c_int64 * 5).from_address(address) for address in outputs]
        kinds = zip((ctypes.c_float, ctypes.c_int64), words, strict=True)
        found = tuple(kind.from_address(each[4]).value for kind, each in kinds)
        for address, each in zip(outputs, words, strict=True):
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(each[2])(address)
        return found

    kept, state = [], ctypes.c_void_p()
    with CHost(exe) as host:
        firsts = tensors(ROW, np.zeros(2, "int64"))
        assert host.call("create_state", host.machine, *firsts, ctypes.byref(state)) == ""
        assert [run(0), run(1), run(0)] == [(8, 1), (12, 1), (16, 2)]
        assert "out of range" in run(7) and "the state was lost" in run(0)
        host.library.relayvm_free_state(state)


def test_a_loop_writes_its_slices_in_place(gpu):
    machine = gpu.machine("""
        def @fill(
          %table: Tensor[(n, 8), float32], %at: Tensor[(), int64, [$at]]
        ) -> Tensor[(n, 8), float32] {
          if (%at == 4i64) { %table } else {
            let %row = exp(narrow(%table, axis=0, start=$at, length=1));
            @fill(set_slice(%table, %row, begin=[$at + 1], end=[$at + 2], strides=[1]), %at + 1i64)
          }
        }
        def @main(%table: Tensor[(n, 8), float32]) { @fill(%table, 0i64) }""")
    given = relayvm.nd.array(np.full((99, 8), -1, "float32"), relayvm.cuda(0))
    if gpu.driver:
        cost = counted(gpu.driver.state, lambda: machine.run(given))
        assert (cost["device_copies"], cost["waits"]) == (1, 1)
    wanted = given.numpy()
    for at in range(4):
        wanted[at + 1] = np.exp(wanted[at])
    np.testing.assert_allclose(machine.run(given).numpy(), wanted, rtol=1e-6)
    assert (given.numpy() == -1).all()
