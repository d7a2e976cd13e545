"""Large kernels have tasks for many threads, and give the same bits on any number of them."""

import numpy as np
import pytest

from relayvm import vm
from relayvm.ir.interpreter import interpret
from tests.compiler.witnesses import Witnesses, call, inputs_for, module_of, tensor, weight

ROWS, HEADS = tensor("x", "n", 768), tensor("x", 12, "n", 64)
SCORES = call("nn.softmax", call("nn.batch_matmul", HEADS, HEADS) * 0.125, -1)
LAYERS = {
    "product": module_of([ROWS], call("nn.dense", ROWS, weight(768, 768))),
    "attention": module_of([HEADS], call("nn.batch_matmul", SCORES, HEADS, transpose_b=False)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_of_one_sequence(name):
    module, executable = LAYERS[name], vm.compile(LAYERS[name])
    alone, many = (vm.VirtualMachine(executable, threads=n) for n in (1, 7))
    for length in (1, 13, 49, 131, 200):
        shape = [n if isinstance(n, int) else length for n in module["main"].params[0].shape]
        x = np.random.default_rng(length).standard_normal(shape, "float32")
        profile, wanted = alone.profile(x), interpret(module, x)
        np.testing.assert_array_equal(many.run(x).numpy(), profile.result.numpy())
        assert np.linalg.norm(profile.result.numpy() - wanted) < 1e-5 * np.linalg.norm(wanted)
    assert max(kernel.usable_threads for kernel in profile.kernels) >= 64


def test_two_wide_layers_with_a_norm_between_are_no_attention():
    x, first, second = tensor("x", 1, 300), tensor("a", 300, 300), tensor("b", 9000, 300)
    hidden = call("nn.standardize", call("nn.dense", x, first), [1])
    module = module_of([x, first, second], call("nn.dense", hidden, second))
    profile = vm.VirtualMachine(vm.compile(module)).profile(*inputs_for(module))
    assert min(kernel.usable_threads for kernel in profile.kernels if kernel.flops > 1e6) > 8


@pytest.mark.parametrize("depth", [0, 3, 300])
def test_a_product_with_no_columns(depth):
    x, y = tensor("x", "n", depth), tensor("y", depth, 0)
    witnesses = Witnesses(module_of([x, y], call("nn.broadcast_matmul", x, y)), levels=[3])
    for rows in (1, 20):
        assert witnesses.agree_at(n=rows).shape == (rows, 0)
