"""Long float32 sums keep their digits, in every kind of product and in running totals."""

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.ir.interpreter import interpret
from tests.compiler.witnesses import Witnesses, call, module_of, tensor, weight

# One float32 total would be off by 2e-3.
LENGTH, TERM = 200_003, np.float32(0.7)


def assert_keeps_digits(module, shapes, expected):
    inputs = [np.ones(shape, "float32") for shape in shapes]
    inputs[0] *= TERM
    machine = vm.VirtualMachine(vm.compile(module))
    for result in (machine.run(*inputs).numpy(), interpret(module, *inputs)):
        np.testing.assert_allclose(result, np.broadcast_to(expected, result.shape), rtol=1e-5)


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize("operator", ["nn.matmul", "nn.dense"])
def test_a_product_of_inputs(operator, rows):
    order = 1 if operator == "nn.matmul" else -1
    a, b = tensor("a", "m", "k"), tensor("b", *("k", "n")[::order])
    shapes = [(rows, LENGTH), (LENGTH, 3)[::order]]
    assert_keeps_digits(module_of([a, b], call(operator, a, b)), shapes, LENGTH * float(TERM))


@pytest.mark.parametrize("rows", [1, 7])
def test_a_product_with_packed_weights(rows):
    x, ones = tensor("x", "m", LENGTH), relayvm.const(np.ones((20, LENGTH), "float32"))
    module = module_of([x], call("nn.dense", x, ones))
    assert_keeps_digits(module, [(rows, LENGTH)], LENGTH * float(TERM))


@pytest.mark.parametrize(("channels", "side"), [(3, 255), (22_000, 3)])
def test_a_convolution(channels, side):
    x, w = tensor("x", 1, channels, side + 1, side + 2), tensor("w", 2, channels, side, side)
    module = module_of([x, w], call("nn.conv2d", x, w))
    assert_keeps_digits(module, [x.shape, w.shape], channels * side * side * float(TERM))


def test_attention_over_many_keys():
    v, q, k = tensor("v", 1, "k", 3), tensor("q", 1, "m", 2), tensor("k", 1, 2, "k")
    weights = call("nn.softmax", call("nn.broadcast_matmul", q, k))
    module = module_of([v, q, k], call("nn.broadcast_matmul", weights, v))
    assert_keeps_digits(module, [(1, LENGTH, 3), (1, 5, 2), (1, 2, LENGTH)], TERM)


def test_a_sparse_product():
    x, parts = tensor("x", 2, LENGTH), (np.arange(LENGTH), [0, LENGTH])
    matrix = [np.ones(LENGTH, "float32"), *(np.array(part, "int32") for part in parts)]
    product = call("nn.sparse_dense", x, *map(relayvm.const, matrix))
    assert_keeps_digits(module_of([x], product), [x.shape], LENGTH * float(TERM))


def test_a_running_total_and_a_segment():
    x = tensor("x", "n")
    totals = np.arange(1, LENGTH + 1) * float(TERM)
    assert_keeps_digits(module_of([x], call("cumsum", x)), [LENGTH], totals)
    logarithms = np.log(np.arange(1, LENGTH + 1)) + TERM
    assert_keeps_digits(module_of([x], call("logcumsumexp", x)), [LENGTH], logarithms)
    ids = relayvm.zeros_like(x).astype("int32")
    assert_keeps_digits(module_of([x], call("segment_sum", x, ids, 1)), [LENGTH], totals[-1])


def test_no_term_is_lost_between_parts():
    a, b = tensor("a", "m", "k"), tensor("b", "k", 19)
    witnesses = Witnesses(module_of([a, b], call("nn.matmul", a, b)), levels=[3])
    for k in (0, 1023, 1024, 1025, 2048, 2051):
        witnesses.agree_at(m=7, k=k)
    x = tensor("x", 1, 400, 4, "w")
    Witnesses(module_of([x], call("nn.conv2d", x, weight(20, 400, 2, 3))), [3]).agree_at(w=6)
