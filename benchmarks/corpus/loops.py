"""Loops, from one that is bound by its matrix products to one that computes almost nothing."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from benchmarks.corpus.data import matrix, noise
from benchmarks.engines import Feed
from benchmarks.graphs import Graph


def lstm_loop(path: Path) -> list[Feed]:
    width, hidden = 300, 512
    state = ("float32", "batch", hidden)
    graph = Graph("lstm_loop")
    x = graph.input("x", "float32", "steps", "batch", width)

    cell, trip, going = graph.loop_body()
    h, c = cell.input("h", *state), cell.input("c", *state)
    seen = cell.MatMul(cell.Gather(x, trip), matrix(1, width, 4 * hidden))
    recalled = cell.MatMul(h, matrix(2, hidden, 4 * hidden))
    gates = cell.Add(cell.Add(seen, recalled), noise(3, (4 * hidden,), 0.1))
    admit, keep, news, emit = cell.Split(gates, axis=1, results=4)
    c = cell.Add(cell.Mul(cell.Sigmoid(keep), c), cell.Mul(cell.Sigmoid(admit), cell.Tanh(news)))
    h = cell.Mul(cell.Sigmoid(emit), cell.Tanh(c))
    cell.output("again", going, "bool")
    for name, value in (("next_h", h), ("next_c", c), ("y", h)):
        cell.output(name, value, *state)

    zeros = graph.ConstantOfShape(graph.Concat(graph.Shape(x, start=1, end=2), [hidden], axis=0))
    h, c, ys = graph.loop(cell, graph.Gather(graph.Shape(x), 0), zeros, zeros)
    graph.output("ys", ys, "float32", "steps", "batch", hidden)
    graph.output("h_last", h, *state)
    graph.output("c_last", c, *state)
    onnx.save(graph.model(), path)
    return [{"x": noise(4, (*sizes, width))} for sizes in ((32, 1), (75, 4), (1, 2))]


def gru_small_loop(path: Path) -> list[Feed]:
    width, hidden = 16, 32
    state = ("float32", "batch", hidden)
    graph = Graph("gru_small_loop")
    x = graph.input("x", "float32", "steps", "batch", width)

    cell, trip, going = graph.loop_body()
    h = cell.input("h", *state)

    def gates(value: str, rows: int, seed: int) -> list[str]:
        weights, bias = matrix(seed, rows, 3 * hidden), noise(seed + 2, (3 * hidden,), 0.1)
        return list(cell.Split(cell.Gemm(value, weights, bias), axis=1, results=3))

    seen, recalled = gates(cell.Gather(x, trip), width, seed=1), gates(h, hidden, seed=2)
    reset, keep = (cell.Sigmoid(cell.Add(seen[gate], recalled[gate])) for gate in (0, 1))
    news = cell.Tanh(cell.Add(seen[2], cell.Mul(reset, recalled[2])))
    h = cell.Add(news, cell.Mul(keep, cell.Sub(h, news)))
    cell.output("again", going, "bool")
    cell.output("next_h", h, *state)
    cell.output("y", h, *state)

    h, ys = graph.loop(cell, graph.Gather(graph.Shape(x), 0), graph.input("h0", *state))
    graph.output("ys", ys, "float32", "steps", "batch", hidden)
    graph.output("h_last", h, *state)
    onnx.save(graph.model(), path)
    return [
        {"x": noise(5, (steps, batch, width)), "h0": noise(6, (batch, hidden), 0.5)}
        for steps, batch in ((500, 1), (37, 3), (1200, 2))
    ]


def scalar_loop(path: Path) -> list[Feed]:
    graph = Graph("scalar_loop")
    body, trip, going = graph.loop_body()
    digest, level = body.input("digest", "int64"), body.input("level", "float32")
    digest = body.Mod(body.Add(body.Mul(digest, 31), trip), 65521)
    level = body.Add(body.Mul(level, np.float32(0.9)), body.Cast(digest, to=onnx.TensorProto.FLOAT))
    body.output("again", going, "bool")
    body.output("next_digest", digest, "int64")
    body.output("next_level", level, "float32")

    digest, level = graph.loop(body, graph.input("n", "int64"), 1, graph.input("x0", "float32"))
    graph.output("checksum", digest, "int64")
    graph.output("x_last", level, "float32")
    onnx.save(graph.model(), path)
    return [{"n": np.array(trips), "x0": np.array(1.5, np.float32)} for trips in (100_000, 7, 0)]
