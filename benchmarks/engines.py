"""One way to load and call each engine. Each is imported only by the process that uses it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Feed = dict[str, Array]
Call = Callable[[Feed], Any]


def compile_relayvm(source: Path, image: Path, precision: int | None = None) -> None:
    import relayvm
    from relayvm import vm

    vm.compile(relayvm.import_model(source), precision=precision).save(image)


def load_relayvm(image: Path, threads: int) -> Call:
    from relayvm import vm

    run = vm.VirtualMachine(vm.load(image), threads=threads).run
    return lambda feed: run(**feed)


def load_onnxruntime(source: Path | bytes, threads: int, *, optimise: bool = True) -> Call:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    if not optimise:
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    run = onnxruntime.InferenceSession(source, settings, ["CPUExecutionProvider"]).run
    return lambda feed: run(None, feed)


def load_openvino(source: Path, threads: int, *, as_it_comes: bool = False) -> Call:
    import openvino

    # Left alone, it drops to bfloat16 on processors that have it.
    settings: dict[str, object] = {} if as_it_comes else {"INFERENCE_PRECISION_HINT": "f32"}
    settings["INFERENCE_NUM_THREADS"] = threads
    infer = openvino.compile_model(source, "CPU", settings).create_infer_request().infer
    return lambda feed: infer(feed, share_inputs=True, share_outputs=True).to_tuple()


LOADERS: dict[str, Callable[..., Call]] = {
    "relayvm": load_relayvm,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
}
PEERS = ("onnxruntime", "openvino")


def arrays_of(result: Any) -> list[Array]:
    """Any engine's result, as an array for each output."""
    values = result if isinstance(result, list | tuple) else [result]
    return [np.asarray(value) for value in values]
