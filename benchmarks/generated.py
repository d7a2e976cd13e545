"""Models with seeded weights and any size, for machines with no network."""

from __future__ import annotations

import numpy as np
import onnx

from benchmarks.corpus.data import matrix, noise
from benchmarks.graphs import Graph


def encoder(layers: int, heads: int, head_width: int, vocabulary: int) -> onnx.ModelProto:
    """A transformer in BERT's form."""
    graph, width = Graph("encoder"), heads * head_width
    x = graph.Gather(noise(0, (vocabulary, width)), graph.input("ids", "int64", "batch", "tokens"))
    seeds = iter(range(1, 1 << 20))

    def dense(x: str, inputs: int, units: int) -> str:
        product = graph.MatMul(x, matrix(next(seeds), inputs, units))
        return str(graph.Add(product, noise(next(seeds), (units,), 0.1)))

    def by_head(x: str, order: list[int]) -> str:
        split = graph.Reshape(dense(x, width, width), [0, 0, heads, head_width])
        return str(graph.Transpose(split, perm=order))

    def normalized(x: str, change: str) -> str:
        gain = 1 + noise(next(seeds), (width,), 0.1)
        return str(graph.LayerNormalization(graph.Add(x, change), gain))

    for _ in range(layers):
        scores = graph.MatMul(by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1]))
        weights = graph.Softmax(graph.Mul(scores, np.float32(head_width**-0.5)))
        mixed = graph.Transpose(graph.MatMul(weights, by_head(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = normalized(x, dense(graph.Reshape(mixed, [0, 0, width]), width, width))
        wide = dense(x, width, 4 * width)
        gate = graph.Add(graph.Erf(graph.Mul(wide, np.float32(0.5**0.5))), np.float32(1))
        x = normalized(
            x, dense(graph.Mul(graph.Mul(wide, gate), np.float32(0.5)), 4 * width, width)
        )
    graph.output("hidden", x, "float32", "batch", "tokens", width)
    return graph.model()


def residual_network(blocks: int, channels: int) -> onnx.ModelProto:
    graph = Graph("residual_network")

    def convolved(x: str, seed: int, inputs: int, groups: int = 1) -> str:
        weight = noise(seed, (channels, inputs // groups, 3, 3), (9 * inputs // groups) ** -0.5)
        return str(graph.Conv(x, weight, noise(seed, (channels,)), pads=[1] * 4, group=groups))

    x = convolved(graph.input("image", "float32", "batch", 3, "height", "width"), 0, 3)
    x = graph.MaxPool(graph.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    for block in range(blocks):
        inner = graph.Relu(convolved(x, 2 * block + 1, channels, groups=channels))
        x = graph.Relu(graph.Add(x, convolved(inner, 2 * block + 2, channels)))
    logits = graph.MatMul(graph.Flatten(graph.GlobalAveragePool(x)), matrix(0, channels, 10))
    graph.output("classes", graph.Softmax(logits), "float32", "batch", 10)
    return graph.model()
