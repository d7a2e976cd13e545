"""One machine as a server uses it: two callers against one, and memory as shapes keep changing.

python -m benchmarks.concurrency
"""

from __future__ import annotations

import os
import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import relayvm
from relayvm import vm

Array = np.ndarray[Any, Any]
Call = Callable[[Array], Array]

WIDTH, LONGEST, ROUNDS = 256, 128, 7

BLOCK = f"""
<ir_version: 10, opset_import: ["" : 20]>
block (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
    turned = Transpose(x)
    scores = MatMul(x, turned)
    attention = Softmax(scores)
    mixed = MatMul(attention, x)
    wide = MatMul(mixed, up)
    active = Relu(wide)
    y = MatMul(active, down)
}}"""


def build_model() -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(BLOCK), np.random.default_rng(0)
    for name, shape in {"up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH)}.items():
        weight = random.standard_normal(shape, np.float32) / 16
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def single_threaded_engines(model: onnx.ModelProto) -> dict[str, Call]:
    machine = vm.VirtualMachine(vm.compile(relayvm.import_model(model)), threads=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return {
        "relayvm": lambda x: machine.run(x).numpy(),
        "ONNX Runtime": lambda x: session.run(None, {"x": x})[0],
    }


def calls_per_second(call: Call, requests: Sequence[Array], callers: int) -> float:
    def serve(_: int) -> None:
        for x in requests:
            call(x)

    with ThreadPoolExecutor(callers) as threads:
        start = time.perf_counter()
        list(threads.map(serve, range(callers)))
        return callers * len(requests) / (time.perf_counter() - start)


def report_callers(engines: dict[str, Call], requests: Sequence[Array]) -> None:
    """Rounds take turns, so that a change in the machine's load reaches every figure."""
    rates: dict[str, list[list[float]]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, call in engines.items():
            rates[name].append([calls_per_second(call, requests, callers) for callers in (1, 2)])
    print(f"{'calls a second':<16}{'one caller':>12}{'two callers':>13}{'ratio':>8}")
    for name, pairs in rates.items():
        one, two = map(median, zip(*pairs, strict=True))
        print(f"{name:<16}{one:>12,.0f}{two:>13,.0f}{median(b / a for a, b in pairs):>8.2f}")


def report_memory(call: Call, requests: Sequence[Array], calls: int) -> None:
    print(f"\n{'relayvm calls':<16}{'resident MiB':>12}")
    for done in range(1, calls + 1):
        call(requests[done % len(requests)])
        if done % max(calls // 5, 1) == 0 or done == calls // 100:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"{done:<16,}{pages * os.sysconf('SC_PAGESIZE') / 2**20:>12.2f}", flush=True)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000, help="for the figures on memory")
    parser.add_argument("--requests", type=int, default=1000, help="for each caller in a round")
    args = parser.parse_args()

    random = np.random.default_rng(1)
    rows = random.standard_normal((LONGEST, WIDTH), np.float32) / 8
    requests = [rows[:n] for n in random.integers(1, LONGEST + 1, args.requests)]
    engines = single_threaded_engines(build_model())
    ours, theirs = (call(rows) for call in engines.values())
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    report_callers(engines, requests)
    report_memory(engines["relayvm"], requests, args.calls)


if __name__ == "__main__":
    main()
