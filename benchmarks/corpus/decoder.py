"""A small transformer that generates a whole text in one loop, as its caches grow."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from benchmarks.corpus.data import matrix, noise
from benchmarks.engines import Feed
from benchmarks.graphs import Graph

LAYERS, HEADS, HEAD_WIDTH = 4, 4, 64
WIDTH = HEADS * HEAD_WIDTH
VOCABULARY, POSITIONS = 2048, 512
STOP_TOKENS = 32  # The lowest ids end the text.
CACHE = ("float32", HEADS, None, HEAD_WIDTH)


def greedy_decode(path: Path) -> list[Feed]:
    graph = Graph("greedy_decode")
    prompt, limit = graph.input("prompt", "int64", "length"), graph.input("max_tokens", "int64")
    blank = graph.ConstantOfShape([HEADS, 0, HEAD_WIDTH])
    *_, tokens, scores = graph.loop(_step(graph), limit, prompt, 0, *[blank] * (2 * LAYERS))
    graph.output("tokens", tokens, "int64", "n")
    graph.output("scores", scores, "float32", "n")
    onnx.save(graph.model(), path)

    # The seeds decide how many trips are made, and avoid near ties between the best two tokens.
    def feed(seed: int, length: int, limit: int) -> Feed:
        ids = np.random.RandomState(seed).randint(STOP_TOKENS, VOCABULARY, length)
        return {"prompt": ids, "max_tokens": np.array(limit)}

    return [feed(0, 16, 128), feed(1, 3, 128), feed(2, 40, 10)]


def _step(graph: Graph) -> Graph:
    step, _, _ = graph.loop_body()
    ids, seen = step.input("ids", "int64", None), step.input("seen", "int64")
    total = step.Add(seen, step.Size(ids))
    positions = step.Range(seen, total, 1)
    causal = step.LessOrEqual(step.Range(0, total, 1), step.Unsqueeze(positions, [-1]))
    x = step.Add(
        step.Gather(noise(2, (VOCABULARY, WIDTH)), ids),
        step.Gather(noise(3, (POSITIONS, WIDTH)), positions),
    )
    gain = step.weight(1 + noise(1, (WIDTH,), 0.1))
    caches = []
    for layer in range(LAYERS):
        seed = 10 + 10 * layer
        past = [step.input(f"{part}_{layer}", *CACHE) for part in ("keys", "values")]
        attended, *present = _attend(step, step.LayerNormalization(x, gain), past, causal, seed)
        x = step.Add(x, attended)
        wide = step.MatMul(step.LayerNormalization(x, gain), matrix(seed + 2, WIDTH, 4 * WIDTH))
        x = step.Add(x, step.MatMul(step.Relu(wide), matrix(seed + 3, 4 * WIDTH, WIDTH)))
        caches += present
    last = step.LayerNormalization(step.Gather(x, -1), gain)
    logits = step.MatMul(last, matrix(4, WIDTH, VOCABULARY))
    token = step.ArgMax(logits, keepdims=0)

    step.output("again", step.GreaterOrEqual(token, STOP_TOKENS), "bool")
    step.output("next_ids", step.Unsqueeze(token, [-1]), "int64", None)
    step.output("next_seen", total, "int64")
    for number, cache in enumerate(caches):
        step.output(f"next_cache_{number}", cache, *CACHE)
    step.output("token", token, "int64")
    step.output("score", step.Gather(logits, token), "float32")
    return step


def _attend(step: Graph, x: str, past: list[str], causal: str, seed: int) -> tuple[str, str, str]:
    """The layer's output, and its keys and values with those of `x` added."""
    projected = step.MatMul(x, matrix(seed, WIDTH, 3 * WIDTH))
    by_head = step.Transpose(step.Reshape(projected, [-1, 3 * HEADS, HEAD_WIDTH]), perm=[1, 0, 2])
    queries, *new = step.Split(by_head, axis=0, results=3)
    keys, values = (step.Concat(*pair, axis=1) for pair in zip(past, new, strict=True))
    scores = step.MatMul(queries, step.Transpose(keys, perm=[0, 2, 1]))
    scores = step.Where(causal, step.Mul(scores, np.float32(HEAD_WIDTH**-0.5)), np.float32(-1e9))
    by_token = step.Transpose(step.MatMul(step.Softmax(scores), values), perm=[1, 0, 2])
    output = step.MatMul(step.Reshape(by_token, [-1, WIDTH]), matrix(seed + 1, WIDTH, WIDTH))
    return output, keys, values
