"""One loop pattern at a time, with the sizes that vary in real models left open."""

import numpy as np
import pytest

from benchmarks.corpus.data import matrix, noise
from benchmarks.graphs import Graph


@pytest.fixture
def measure_layer(measure):
    """Times `layer(graph, x)`. The axes in `varying` have no fixed size."""

    def time_layer(layer, shape, varying=(0,)):
        graph = Graph("layer")
        sizes = [f"n{axis}" if axis in varying else size for axis, size in enumerate(shape)]
        y = layer(graph, graph.input("x", "float32", *sizes))
        graph.output("y", y, "float32", *[None] * len(shape))
        measure(graph, {"x": noise(0, shape)})

    return time_layer


@pytest.mark.parametrize(
    ("rows", "inner", "columns"),
    [(1, 768, 3072), (9, 384, 1536), (128, 768, 768), (1024, 1024, 1024)],
)
def test_matmul(measure_layer, rows, inner, columns):
    measure_layer(lambda graph, x: graph.MatMul(x, matrix(1, inner, columns)), (rows, inner))


@pytest.mark.parametrize(
    ("channels", "side", "window", "groups"),
    [(64, 56, 3, 1), (256, 14, 3, 1), (512, 28, 1, 1), (144, 56, 3, 144)],
)
def test_convolution(measure_layer, channels, side, window, groups):
    weights = noise(1, (channels, channels // groups, window, window))

    def layer(graph, x):
        return graph.Relu(graph.Conv(x, weights, group=groups, pads=[window // 2] * 4))

    measure_layer(layer, (1, channels, side, side), varying=(0, 2, 3))


@pytest.mark.parametrize("tokens", [128, 1024])
def test_attention(measure_layer, tokens):
    def layer(graph, x):
        scores = graph.MatMul(x, graph.Transpose(x, perm=[0, 2, 1]))
        return graph.MatMul(graph.Softmax(graph.Div(scores, np.float32(8))), x)

    measure_layer(layer, (12, tokens, 64), varying=(1,))


@pytest.mark.parametrize("operator", ["Exp", "Erf", "Tanh", "Sigmoid", "Softmax", "ReduceMax"])
def test_one_operator(measure_layer, operator):
    measure_layer(lambda graph, x: getattr(graph, operator)(x), (256, 1024))


@pytest.mark.parametrize("axis", [0, 1])
def test_sum(measure_layer, axis):
    measure_layer(lambda graph, x: graph.ReduceSum(x, [axis]), (1024, 1024))


def test_layer_norm(measure_layer):
    gain, bias = noise(1, (2, 768))
    measure_layer(lambda graph, x: graph.LayerNormalization(x, gain, bias), (128, 768))


def test_transpose(measure_layer):
    measure_layer(lambda graph, x: graph.Transpose(x), (1000, 1000), varying=(0, 1))
