"""Files that were saved earlier, one for each format version, still run."""

import math

import numpy as np
import pytest

from relayvm import vm
from relayvm.errors import ExecutionError
from relayvm.serialize.layout import VERSION
from tools.format_fixture import FOLDER, WEIGHT


@pytest.fixture(params=range(1, VERSION + 1))
def machine(request):
    path = FOLDER / f"version{request.param}.rvm"
    assert int.from_bytes(path.read_bytes()[8:16], "little") == request.param
    return vm.VirtualMachine(vm.load(path))


@pytest.mark.parametrize("steps", [0, 1, 9])
def test_a_loop_with_weights(machine, steps):
    x = np.random.default_rng(steps).standard_normal((steps, 4), np.float32)
    expected = np.zeros((1, 4))
    for row in x:
        expected = np.tanh(expected @ WEIGHT + row)
    state, positive = machine.run(x=x)
    np.testing.assert_allclose(state.numpy(), expected, atol=1e-6)
    np.testing.assert_array_equal(positive.numpy(), np.argwhere(x > 0))


def test_recursion_over_a_data_type(machine):
    a, b, c = (vm.ADT("Leaf", [row]) for row in np.eye(3, 4, dtype=np.float32))
    tree = vm.ADT("Node", [a, vm.ADT("Node", [b, c])])
    assert machine.invoke("fold", tree).numpy().tolist() == [1, -1, 1, 0]


def test_a_closure_a_reference_and_the_c_library(machine):
    add_sine = machine.invoke("accumulator", 10.0)
    add_sine(1.0)
    assert add_sine(2.0).numpy() == 10 + math.sin(1) + math.sin(2)


def test_a_fault(machine):
    assert machine.invoke("pick", [5, 6], 1).numpy() == 6
    with pytest.raises(ExecutionError, match="index 2 is out of range"):
        machine.invoke("pick", [5, 6], 2)


def test_a_profile_of_a_file_that_names_no_formats():
    machine = vm.VirtualMachine(vm.load(FOLDER / "version1.rvm"))
    profile = machine.profile(np.ones((3, 4), np.float32))
    assert {kernel.format for kernel in profile.kernels} == {""}
    assert sum(kernel.flops for kernel in profile.kernels) >= 3 * 2 * WEIGHT.size
    assert "format" in profile.table()
