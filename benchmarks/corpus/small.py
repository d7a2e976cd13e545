"""Graphs with little arithmetic, where the cost lies in the call or in data-dependent sizes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from benchmarks.corpus.data import matrix, noise
from benchmarks.engines import Feed
from benchmarks.graphs import Graph

CLASSES = 80
BOXES_PER_OBJECT = 20


def tiny_mlp(path: Path) -> list[Feed]:
    graph = Graph("tiny_mlp")
    x = graph.input("x", "float32", "batch", 16)
    x = graph.Relu(graph.Gemm(x, matrix(1, 16, 32), noise(2, (32,))))
    x = graph.Softmax(graph.Gemm(x, matrix(3, 32, 4), noise(4, (4,))))
    graph.output("probabilities", x, "float32", "batch", 4)
    onnx.save(graph.model(), path)
    return [{"x": noise(5, (batch, 16))} for batch in (1, 7, 256)]


def detect_post(path: Path) -> list[Feed]:
    """What follows a detector: keep the confident boxes, then the best 300, then those apart."""
    graph = Graph("detect_post")
    boxes = graph.input("boxes", "float32", "anchors", 4)
    scores = graph.input("scores", "float32", "anchors", CLASSES)
    confidence = graph.ReduceMax(scores, axes=[1], keepdims=0)
    label = graph.ArgMax(scores, axis=1, keepdims=0)

    chosen = graph.Squeeze(graph.NonZero(graph.Greater(confidence, np.float32(0.25))), [0])
    count = graph.Min(graph.Shape(chosen), [300])
    best, ranking = graph.TopK(graph.Gather(confidence, chosen), count, results=2)
    chosen = graph.Gather(chosen, ranking)
    survivors = graph.NonMaxSuppression(
        graph.Unsqueeze(graph.Gather(boxes, chosen), [0]),
        graph.Unsqueeze(best, [0, 1]),
        [100],
        np.array([0.45], np.float32),
        center_point_box=1,
    )
    chosen = graph.Gather(chosen, graph.Gather(survivors, 2, axis=1))

    graph.output("found_boxes", graph.Gather(boxes, chosen), "float32", "n", 4)
    graph.output("found_scores", graph.Gather(confidence, chosen), "float32", "n")
    graph.output("found_labels", graph.Gather(label, chosen), "int64", "n")
    onnx.save(graph.model(), path)
    return [
        _detections(8400, objects=25),
        _detections(2100, objects=3),
        _detections(525, objects=0),
    ]


def _detections(anchors: int, objects: int) -> Feed:
    """Faint boxes everywhere, and a cluster of strong ones on each object."""
    random = np.random.RandomState(objects)
    centres, sides = random.uniform(0, 640, (anchors, 2)), random.uniform(20, 200, (anchors, 2))
    boxes = np.hstack([centres, sides]).astype(np.float32)
    scores = (random.rand(anchors, CLASSES) / 10).astype(np.float32)
    clusters = random.choice(anchors, (objects, BOXES_PER_OBJECT), replace=False)
    boxes[clusters] = boxes[clusters[:, :1]] + 4 * random.randn(*clusters.shape, 4)
    labels = random.randint(CLASSES, size=(objects, 1))
    scores[clusters, labels] = random.uniform(0.15, 0.95, clusters.shape)
    return {"boxes": boxes, "scores": scores}
