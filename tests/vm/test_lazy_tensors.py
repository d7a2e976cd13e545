"""PyTorch tensors whose memory does not hold their values, which DLPack has no way to say."""

import numpy as np
import pytest
import torch

import relayvm
from relayvm import debug, vm

TEXT = """
def @main(%x: Tensor[(n), float32]) { %x + 1f }
def @first(%pair: (Tensor[(n), float32], int32)) { %pair.0 }
"""


def negated():
    """Its values are -2 and 4, and its memory holds 2 and -4."""
    tensor = torch.tensor([1 + 2j, 3 - 4j]).conj().imag
    assert tensor.is_neg()
    return tensor


@pytest.fixture(scope="module")
def machine():
    return vm.VirtualMachine(vm.compile(relayvm.parse(TEXT)))


def test_a_pending_negation_in_an_input(machine):
    assert machine.run(negated()).numpy().tolist() == [-1, 5]
    assert machine.invoke("first", (negated(), 0)).numpy().tolist() == [-2, 4]
    machine.run_into(output := np.zeros(2, np.float32), negated())
    assert output.tolist() == [-1, 5]


def test_a_pending_negation_in_an_output(machine):
    machine.run_into(output := negated(), [6, -8])
    assert output.tolist() == [7, -7]
    with pytest.raises(relayvm.InputError, match="overlaps input"):
        machine.run_into(output, output)


def test_a_pending_negation_in_an_array():
    assigned = relayvm.nd.empty([2])
    assigned[:] = negated()
    makers = vm.NDArray, relayvm.nd.array, relayvm.nd.from_dlpack, relayvm.nd.empty([2]).copyfrom
    for array in [assigned, *(make(negated()) for make in makers)]:
        assert array.numpy().tolist() == [-2, 4]


def test_a_pending_negation_in_the_debugger(machine):
    module = relayvm.parse(TEXT)
    assert debug.Stepper(machine, [negated()]).resume().result.numpy().tolist() == [-1, 5]
    assert debug.trace(module, {"x": negated()}).result.tolist() == [-1, 5]
    assert debug.trace(module, [(negated(), 0)], function="first").result.tolist() == [-2, 4]
    assert debug.compare(module, [negated()]).agrees


def test_a_tensor_without_memory_is_refused(machine):
    with pytest.raises(relayvm.InputError, match="DLPack"):
        machine.run(torch._efficientzerotensor(3))
    assert machine.run(torch.zeros(0)).shape == (0,)
