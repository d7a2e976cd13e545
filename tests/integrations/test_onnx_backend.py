import numpy as np
import pytest
from onnx import helper

import relayvm
from relayvm import onnx_backend
from tests.frontend.oracle import assert_same, model_of, normal, reference

TWO_WAYS = (
    "g (float[N] a, float[N] b) => (float[N] sum, float[N] gap) { sum = Add(a, b) gap = Sub(a, b) }"
)


def test_inputs_and_outputs_go_by_position_or_by_name():
    model, feed = model_of(TWO_WAYS), {"a": normal(3), "b": normal(3) * 3}
    prepared, want = onnx_backend.prepare(model), reference(model, feed)
    assert_same(list(prepared.run(list(feed.values()))), want)
    assert_same(prepared.run(feed)["gap"], want[1])
    with pytest.raises(relayvm.InputError, match="but got 1"):
        prepared.run(normal(3))


def test_an_undeclared_rank_comes_from_the_input():
    model = model_of(
        "g (float[] x, seq(float[]) s) => (seq(float[]) y) { y = SequenceInsert(s, x) }"
    )
    prepared = onnx_backend.prepare(model)
    for x in (normal(2), normal(2, 3), normal(4)):
        assert_same(prepared.run([x, [-x]])[0], [-x, x])


def test_one_node():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), normal(2, 3, 4)
    for opset, axes in [(11, (1, 2)), (13, 2)]:
        (y,) = onnx_backend.run_node(node, [x], opset_version=opset)
        assert_same(y, np.exp(x) / np.exp(x).sum(axes, keepdims=True))


def test_another_device_is_refused():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("TPU")
    with pytest.raises(relayvm.UnsupportedError, match="TPU"):
        onnx_backend.prepare(model_of(TWO_WAYS), "TPU")
