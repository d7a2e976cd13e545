"""A Keras layer reaches the same tuned kernels as the ONNX graph that computes the same."""

import re

import numpy as np
import onnx
import pytest

import relayvm
from benchmarks.turns import relative_error
from relayvm import vm
from tests.frontend.tensorflow.oracle import normal, tf

keras = tf.keras
layers = keras.layers
TUNED = re.compile("packed_conv|packed_matmul|winograd_input|winograd_output|conv2d|matmul|softmax")
STEPS = 7


def built(call, *shapes):
    """A model and its weights. None is left at 0 or 1, where folding it would be trivial."""
    inputs = [keras.Input(shape, name=f"x{n}") for n, shape in enumerate(shapes)]
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], call(*inputs))
    random = np.random.default_rng(0)
    weights = [
        random.uniform(
            0.5 if "variance" in w.name else -0.2, 0.7 if "variance" in w.name else 0.2, w.shape
        ).astype(np.float32)
        for w in model.weights
    ]
    model.set_weights(weights)
    return model, weights


def twin(inputs, body, **weights):
    header = '<ir_version: 10, opset_import: ["": 22]>'
    model = onnx.parser.parse_model(f"{header} twin ({inputs}) => (float[] y) {{ {body} }}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(data), name) for name, data in weights.items()
    )
    return model


def convolution(layer, attributes, to_onnx=(3, 2, 0, 1)):
    def block(x):
        return layers.ReLU()(layers.BatchNormalization(epsilon=1e-5)(layer(x)))

    model, (w, b, scale, shift, mean, variance) = built(block, (None, None, 32))
    body = f"""
        first = Transpose <perm = [0, 3, 1, 2]> (x)
        mixed = Conv <{attributes}> (first, w, b)
        scaled = BatchNormalization (mixed, scale, shift, mean, variance)
        active = Relu (scaled)
        y = Transpose <perm = [0, 2, 3, 1]> (active)"""
    weights = {"b": b, "scale": scale, "shift": shift, "mean": mean, "variance": variance}
    graph = twin("float[n, h, k, 32] x", body, w=w.transpose(to_onnx), **weights)
    return model, graph, [normal(2, 9, 11, 32)]


def pointwise():
    return convolution(layers.Conv2D(48, 1), "group = 1")


def strided():
    return convolution(layers.Conv2D(48, 3, 2, "same"), 'strides = [2, 2], auto_pad = "SAME_UPPER"')


def winograd():
    return convolution(layers.Conv2D(48, 3, padding="same"), "pads = [1, 1, 1, 1]")


def dilated():
    return convolution(layers.Conv2D(48, 3, dilation_rate=2), "dilations = [2, 2]")


def depthwise():
    layer = layers.DepthwiseConv2D(3, padding="same")
    return convolution(layer, "group = 32, pads = [1, 1, 1, 1]", (2, 3, 0, 1))


def dense():
    model, (w, b) = built(layers.Dense(48, "relu"), (None, 32))
    body = "product = MatMul (x, w) shifted = Add (product, b) y = Relu (shifted)"
    return model, twin("float[n, t, 32] x", body, w=w, b=b), [normal(2, STEPS, 32)]


def _attention(model, weights, inputs, sources):
    body = "".join(
        f"""
        {name}_product = MatMul ({source}, {name}_w)
        {name}_flat = Add ({name}_product, {name}_b)
        {name}_heads = Reshape ({name}_flat, in_heads)
        {name} = Transpose <perm = {order}> ({name}_heads)"""
        for name, source, order in zip(
            "qkv", sources, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True
        )
    )
    body += """
        scores = MatMul (q, k)
        scaled = Mul (scores, scale)
        shares = Softmax (scaled)
        mixed = MatMul (shares, v)
        heads = Transpose <perm = [0, 2, 1, 3]> (mixed)
        flat = Reshape (heads, in_rows)
        product = MatMul (flat, o_w)
        y = Add (product, o_b)"""
    named = {f"{name}_w": w.reshape(32, 32) for name, w in zip("qkvo", weights[::2], strict=True)}
    named |= {f"{name}_b": b.reshape(32) for name, b in zip("qkvo", weights[1::2], strict=True)}
    shapes = {"in_heads": [0, 0, 2, 16], "in_rows": [0, 0, 32]}
    return model, twin(inputs, body, scale=np.float32(0.25), **shapes, **named)


def self_attention():
    found = built(lambda x: layers.MultiHeadAttention(2, 16)(x, x), (None, 32))
    return *_attention(*found, "float[n, t, 32] x", "xxx"), [normal(2, STEPS, 32)]


def cross_attention():
    """TensorFlow has no way to say that its inputs share their batch size."""
    found = built(layers.MultiHeadAttention(2, 16), *[(None, 32)] * 3)
    inputs = "float[n, t, 32] a, float[n, s, 32] b, float[n, s, 32] c"
    feed = [normal(2, STEPS, 32), normal(2, 9, 32), normal(2, 9, 32) ** 2]
    return *_attention(*found, inputs, "acb"), feed


def _recurrent(layer, operator, gates, attributes=""):
    def reordered(weight):
        parts = np.split(weight, len(gates), -1)
        return np.concatenate([parts[gate] for gate in gates], -1)

    model, weights = built(layer, (None, 32))
    w, r, b = map(reordered, weights)
    b = b if b.ndim == 2 else np.stack([b, np.zeros_like(b)])
    body = f"""
        steps = Transpose <perm = [1, 0, 2]> (x)
        states = {operator} <hidden_size = 16 {attributes}> (steps, w, r, b)
        only = Squeeze (states, direction)
        y = Transpose <perm = [1, 0, 2]> (only)"""
    weights = {"w": w.T[None], "r": r.T[None], "b": b.reshape(1, -1), "direction": [1]}
    return model, twin("float[n, t, 32] x", body, **weights), [normal(2, STEPS, 32)]


def lstm():
    return _recurrent(layers.LSTM(16, return_sequences=True), "LSTM", (0, 3, 1, 2))


def gru():
    layer = layers.GRU(16, return_sequences=True)
    return _recurrent(layer, "GRU", (0, 1, 2), ", linear_before_reset = 1")


def outcome(model, feed):
    """The result, the launches of tuned kernels by kind, and the number of all launches."""
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(model)), threads=1)
    kernels, tuned = machine.profile(*feed).kernels, {}
    for kernel in kernels:
        if kind := " ".join(TUNED.findall(kernel.name)):
            tuned[kind] = tuned.get(kind, 0) + kernel.calls
    return machine.run(*feed).numpy(), tuned, sum(kernel.calls for kernel in kernels)


ATTENTION = {"packed_matmul": 4, "matmul softmax matmul": 1}
RECURRENT = {"packed_matmul": 1 + STEPS}  # The inputs are projected once, before the loop.
WANTED = {
    pointwise: {"packed_conv": 1},
    strided: {"packed_conv": 1},
    dilated: {"packed_conv": 1},
    # No tile is inexact, so the direct convolution that would redo one is not launched.
    winograd: {"winograd_input": 1, "packed_matmul": 1, "winograd_output": 1},
    depthwise: {"conv2d": 1},
    dense: {"packed_matmul": 1},
    self_attention: ATTENTION,
    cross_attention: ATTENTION,
    lstm: RECURRENT,
    gru: RECURRENT,
}


@pytest.mark.parametrize("pair", WANTED)
def test_twins(pair):
    model, graph, feed = pair()
    (got, tuned, launches), (want, twins_tuned, twins_launches) = (
        outcome(source, feed) for source in (model, graph)
    )
    assert relative_error(got, want) < 1e-5
    assert tuned == twins_tuned == WANTED[pair]
    assert launches <= twins_launches
