"""Compile a recurrent network once, save it, load it, and run it at several lengths."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

import relayvm
from relayvm import vm

Array = np.ndarray[Any, Any]

# The loop makes one trip for each row of x. How many rows there are is left open.
NETWORK = """
<ir_version: 10, opset_import: ["" : 18]>
recurrent (float[steps, 8] x) => (float[32] state, float[steps, 32] history) {
    shape = Shape<end = 1>(x)
    steps = Squeeze(shape)
    state, history = Loop(steps, "", start) <
        body = step (int64 t, bool go, float[32] before)
            => (bool again, float[32] after, float[32] noted) {
            row = Gather(x, t)
            seen = MatMul(row, W)
            recalled = MatMul(before, R)
            total = Add(seen, recalled)
            after = Tanh(total)
            noted = Identity(after)
            again = Identity(go)
        }
    >
}
"""


def build_model(weights: dict[str, Array]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(NETWORK)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def in_numpy(weights: dict[str, Array], x: Array) -> Array:
    state = weights["start"]
    for row in x:
        state = np.tanh(row @ weights["W"] + state @ weights["R"])
    return state


def main() -> None:
    random = np.random.default_rng(0)
    shapes = {"W": (8, 32), "R": (32, 32), "start": (32,)}
    weights = {name: random.standard_normal(shapes[name], np.float32) / 8 for name in shapes}

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recurrent.rvm")
        vm.compile(relayvm.import_model(build_model(weights))).save(path)
        print(f"Compiled once, into {path.name} ({path.stat().st_size:,} bytes).")

        exe = vm.load(path)
        print(f"Loaded {exe}\n")
        machine = vm.VirtualMachine(exe)

        print(f"{'steps':>7}  {'history':<12}  {'time':>10}  difference from NumPy")
        for steps in (0, 1, 10, 1_000, 100_000):
            x = random.standard_normal((steps, 8), np.float32)
            start = time.perf_counter()
            state, history = machine.run(x=x)
            milliseconds = 1e3 * (time.perf_counter() - start)
            difference = np.abs(state.numpy() - in_numpy(weights, x)).max()
            print(f"{steps:>7}  {history.shape!s:<12}  {milliseconds:>7.3f} ms  {difference:.1e}")


if __name__ == "__main__":
    main()
