"""The comparison must not credit a wrong answer or a failed engine."""

import json
import os

import numpy as np
import pytest

from benchmarks import cases, corpus, engines, report
from benchmarks.report import Figures
from benchmarks.worker import Engine, EngineError, Worker

SCORES, LABELS = np.float32([1, 2]), np.array([10**9, 0])
LOCAL = [name for name, m in corpus.MODELS.items() if m.module not in ("published", "exported")]


@pytest.mark.parametrize(
    "result",
    [
        [SCORES],
        [SCORES * 1.001, LABELS],
        [SCORES * np.nan, LABELS],
        [SCORES[None], LABELS],
        [SCORES.astype(float), LABELS],
        [SCORES, LABELS + 1],
    ],
)
def test_a_wrong_answer_is_caught(result):
    case = cases.Case({}, [SCORES, LABELS])
    case.check((SCORES * 1.00001, LABELS))
    with pytest.raises(cases.WrongAnswerError):
        case.check(result)


def test_the_speed_up_is_over_the_faster_peer_that_was_right():
    row = {
        "relayvm": Figures(round_seconds=[3, 2]),
        "onnxruntime": Figures(round_seconds=[6, 8]),
        "openvino": Figures(round_seconds=[1], failure="crashed"),
    }
    tables = report.as_markdown({"net": row}, {})
    assert "| net | 2000 | 6000 | - | 3.00 |" in tables
    assert "openvino fails net: crashed" in tables
    assert json.loads(report.as_json({"net": row}, {}))["models"]["net"]["speed_up"] == 3
    assert report.speed_up(row | {"openvino": Figures(round_seconds=[1])}) == 0.5


class Exit:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (7,)


def test_a_worker_reports_errors_and_crashes(tmp_path):
    with Worker() as worker:
        with pytest.raises(EngineError, match="FileNotFoundError"):
            worker.ask(Engine.load, "relayvm", tmp_path / "gone.rvm", 1)
        with pytest.raises(EngineError, match="crashed with status 7"):
            worker.ask(Engine.load, Exit())


@pytest.mark.parametrize("name", LOCAL)
def test_relayvm_answers_rightly_on_the_models_that_need_no_download(name, tmp_path, monkeypatch):
    monkeypatch.setenv("RELAYVM_MODELS", str(tmp_path))
    corpus.build(name)
    engines.compile_relayvm(tmp_path / name / "model.onnx", tmp_path / "model.rvm")
    call = engines.load_relayvm(tmp_path / "model.rvm", threads=2)
    for number in range(cases.COUNT):
        case = cases.Case.load(tmp_path / name, number)
        case.check(call(case.inputs))
