"""What a call, an input and a loop's trip cost when there is next to nothing to compute."""

import numpy as np
import pytest

from benchmarks.corpus.data import noise
from benchmarks.graphs import Graph


@pytest.mark.parametrize("inputs", [1, 16])
def test_call(measure, inputs):
    graph = Graph("call")
    feed = {f"x{number}": noise(number, (4,)) for number in range(inputs)}
    for name in feed:
        graph.output(f"minus_{name}", graph.Neg(graph.input(name, "float32", "n")), "float32", "n")
    measure(graph, feed)


@pytest.mark.parametrize("shape", [(), (8,)], ids=str)
def test_a_thousand_trips(measure, shape):
    graph = Graph("loop")
    body, _, going = graph.loop_body()
    after = body.Add(body.input("before", "float32", *shape), np.float32(1))
    body.output("again", going, "bool")
    body.output("after", after, "float32", *shape)
    end = graph.loop(body, graph.input("trips", "int64"), graph.input("start", "float32", *shape))
    graph.output("end", end, "float32", *shape)
    measure(graph, {"trips": np.array(1000), "start": np.zeros(shape, np.float32)})
