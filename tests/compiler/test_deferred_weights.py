"""Weights are packed one by one, once the module that held them all has gone."""

import pickle
import weakref

import numpy as np

import relayvm
from relayvm import vm
from relayvm.compiling import program_of
from relayvm.ir.expr import Constant, DeferredConstant
from relayvm.serialize.writer import write


def layers(weights):
    result = x = relayvm.var("x", shape=("n", 128))
    for each in weights:
        result = relayvm.nn.relu(relayvm.nn.dense(result, Constant(each)))
    return relayvm.IRModule.from_expr(relayvm.Function([x], result))


def test_each_weight_is_freed_when_it_is_packed():
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal((128, 128), "float32") for _ in range(3)]
    expected = x = rng.standard_normal((20, 128), "float32")
    for each in weights:
        expected = np.maximum(expected @ each.T.astype(float), 0)
    program, alive = program_of(layers(weights)), list(map(weakref.ref, weights))
    del weights, each

    packed = [each for each in program.constants if each.size == 128 * 128]
    for number, each in enumerate(packed):
        assert [ref() is not None for ref in alive] == [n >= number for n in range(3)]
        np.asarray(each)
    assert len(packed) == 3
    found = vm.VirtualMachine(vm.load(write(program))).run(x).numpy()
    np.testing.assert_allclose(found, expected, atol=1e-5 * expected.max())


def test_a_deferred_constant_pickles_as_its_value():
    constant = DeferredConstant(relayvm.TensorType((2,)), lambda: np.float32([1, 2]))
    assert pickle.loads(pickle.dumps(constant)).data.tolist() == [1, 2]
