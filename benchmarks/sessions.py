"""What it costs to make a session and to call it, beside ONNX Runtime's on one thread.

python -m benchmarks.sessions
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import onnx
import onnxruntime

import relayvm
from benchmarks.corpus.data import noise
from benchmarks.graphs import Graph
from benchmarks.turns import race, row

ENGINES = {"relayvm": relayvm.InferenceSession, "onnxruntime": onnxruntime.InferenceSession}
LAYERS = 4


def layers(width: int) -> onnx.ModelProto:
    graph = Graph("layers")
    x = graph.input("x", "float32", "n", width)
    for number in range(LAYERS):
        x = graph.Tanh(graph.MatMul(x, noise(number, (width, width))))
    graph.output("y", x, "float32", "n", width)
    return graph.model()


def main(folder: Path) -> None:
    os.environ["RELAYVM_CACHE_DIR"] = str(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    row("width", "what", "relayvm (us)", "ONNX Runtime (us)", "speed-up")
    row(*["---"] * 5)
    for width in (4, 2048):
        onnx.save(layers(width), path := folder / "model.onnx")
        x = noise(0, (1, width))
        makers = {name: partial(engine, path, options) for name, engine in ENGINES.items()}
        races = {"a later session": makers}
        for what, value in {"a run on an array": x, "a run on lists": x.tolist()}.items():
            races[what] = {
                name: partial(make().run, None, {"x": value}) for name, make in makers.items()
            }
        for what, rivals in races.items():
            ours, theirs = race(rivals, rounds=3).values()
            row(width, what, ours * 1e6, theirs * 1e6, theirs / ours)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
