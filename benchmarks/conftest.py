"""Times one small graph in relayvm and in ONNX Runtime, as neighbours in one table."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import pytest

from benchmarks import engines
from benchmarks.cases import Case
from benchmarks.graphs import Graph


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--threads", type=int, default=1, help="threads for each engine")


@pytest.fixture(params=["relayvm", "onnxruntime"])
def measure(
    request: pytest.FixtureRequest, benchmark: Any, tmp_path: Path
) -> Callable[[Graph, engines.Feed], None]:
    def check_and_time(graph: Graph, feed: engines.Feed) -> None:
        source = path = tmp_path / "model.onnx"
        onnx.save(graph.model(), source)
        answers = engines.load_onnxruntime(source, 1, optimise=False)(feed)
        if request.param == "relayvm":
            path = tmp_path / "model.rvm"
            engines.compile_relayvm(source, path)
        call = engines.LOADERS[request.param](path, request.config.getoption("threads"))
        Case(feed, answers).check(call(feed))

        parameters = request.node.callspec.params
        others = [f"{name}={value}" for name, value in parameters.items() if name != "measure"]
        benchmark.group = " ".join([request.node.originalname.removeprefix("test_"), *others])
        benchmark(call, feed)

    return check_and_time
