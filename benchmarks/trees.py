"""Ensembles of 500 trees, against ONNX Runtime, on one thread and on all.

python -m benchmarks.trees

Single rows are timed twice: all different, as a service sees them, and the same one again and
again, which lets the processor learn each of ONNX Runtime's branches.
"""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestRegressor

import relayvm
from benchmarks.minima import best_seconds
from benchmarks.turns import race, row
from relayvm import vm

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

Array = np.ndarray[Any, Any]

TREES, FEATURES, ROWS, SINGLES = 500, 30, 10_000, 500


def samples(seed: int, count: int) -> tuple[Array, Array]:
    """Rows in which one feature in twenty is missing, and their targets."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((count, FEATURES), np.float32)
    y = np.sin(x @ np.linspace(-0.5, 0.5, FEATURES)) + x[:, 0] * x[:, 1]
    x[random.random(x.shape) < 0.05] = np.nan
    return x, y + 0.1 * random.standard_normal(count)


def models() -> dict[str, onnx.ModelProto]:
    """Each library's trees have their default depth."""
    x, y = samples(0, 5000)
    inputs = [("x", FloatTensorType([None, FEATURES]))]
    boosted = xgboost.XGBRegressor(n_estimators=TREES, learning_rate=0.05).fit(x, y)
    leafwise = lightgbm.LGBMRegressor(n_estimators=TREES, verbose=-1).fit(x, y)
    forest = RandomForestRegressor(TREES, max_features=5, max_samples=1000, random_state=0)
    return {
        "XGBoost": onnxmltools.convert_xgboost(boosted, initial_types=inputs),
        "LightGBM": onnxmltools.convert_lightgbm(leafwise, initial_types=inputs),
        "random forest": skl2onnx.to_onnx(forest.fit(x, y), x[:1]),
    }


def run_each(run: Callable[[Array], object], batches: Sequence[Array]) -> None:
    for batch in batches:
        run(batch)


def compare(name: str, model: onnx.ModelProto) -> None:
    start = time.process_time()
    exe = vm.compile(relayvm.import_model(model))
    building = time.process_time() - start
    x, _ = samples(1, ROWS)
    loads = {
        "different rows": [x[at : at + 1] for at in range(SINGLES)],
        "the same row": [x[:1]] * SINGLES,
        f"{ROWS} rows": [x],
    }
    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        runs = rivals(model, exe, threads)
        np.testing.assert_allclose(runs["ours"](x), runs["peer"](x), rtol=1e-4, atol=1e-5)
        for load, batches in loads.items():
            calls = {who: partial(run_each, run, batches) for who, run in runs.items()}
            seconds = best_seconds(calls, rounds=5) if threads == 1 else race(calls, rounds=3)
            micros = (f"{seconds[who] / len(batches) * 1e6:.1f}" for who in runs)
            row(name, building, threads, load, *micros, seconds["peer"] / seconds["ours"])


def rivals(
    model: onnx.ModelProto, exe: vm.Executable, threads: int
) -> dict[str, Callable[[Array], Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    machine, name = vm.VirtualMachine(exe, threads=threads), model.graph.input[0].name
    return {
        "ours": lambda x: machine.run(x).numpy(),
        "peer": lambda x: session.run(None, {name: x})[0],
    }


def main() -> None:
    row("model", "seconds to build", "threads", "load", "relayvm µs", "ONNX Runtime µs", "speed-up")
    row(*["---"] * 7)
    for name, model in models().items():
        compare(name, model)


if __name__ == "__main__":
    main()
