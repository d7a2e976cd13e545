"""Each recipe writes the form that it names, with answers that tell right from wrong."""

import json
import sys

import numpy as np
import onnx
import pytest

from benchmarks import cases, compare, corpus, engines
from benchmarks.corpus import narrowing
from benchmarks.corpus.data import matrix, noise
from benchmarks.corpus.narrow import NARROW, Narrow
from benchmarks.graphs import Graph

pytest.importorskip("onnx_ir", reason="the 4-bit quantiser needs it")

STATIC = {"signed": False, "per_channel": True}
BLOCKS = {"block": 32, "symmetric": False}


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    graph = Graph("tiny")
    x = graph.Gather(noise(0, (50, 64)), graph.input("ids", "int64", "n"))
    x = graph.Relu(graph.MatMul(x, matrix(1, 64, 128)))
    x = graph.Gemm(x, matrix(2, 128, 32), noise(3, (32,)))
    graph.output("y", graph.Sub(x, graph.ReduceMean(x, axes=[1])), "float32", "n", 32)
    model = graph.model()
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, folder / "model.onnx")
    oracle = engines.load_onnxruntime(folder / "model.onnx", 1)
    for number, count in enumerate((50, 7, 1)):
        feed = {"ids": np.arange(count)}
        cases.Case(feed, oracle(feed)).save(folder, number)
    return folder


def write(parent, folder, recipe, **options):
    narrowing.write(Narrow("tiny", recipe, options), parent, folder)
    return {node.op_type for node in onnx.load(folder / "model.onnx").graph.node}


@pytest.mark.parametrize(
    ("recipe", "options", "expected"),
    [
        ("static", {"form": "QDQ", "prepare": True, **STATIC}, {"DequantizeLinear", "MatMul"}),
        ("static", {"form": "QOperator", **STATIC}, {"QLinearMatMul", "QGemm"}),
        ("static", {"form": "QOperator", "skip": "^gemm", **STATIC}, {"QLinearMatMul", "Gemm"}),
        ("static", {"form": "QOperator", "operators": ["Gemm"], **STATIC}, {"MatMul", "QGemm"}),
        ("dynamic", {}, {"MatMulInteger"}),
        ("fused_dynamic", {}, {"MatMulInteger"}),
        ("half", {}, {"Cast"}),
        ("four_bit", {"accuracy_level": 4, **BLOCKS}, {"MatMulNBits", "Gemm"}),
        ("nf4", {"block": 64}, {"MatMulBnb4"}),
    ],
)
def test_a_recipe_gives_a_smaller_model_and_a_tolerance_that_fits(
    recipe, options, expected, parent, tmp_path
):
    assert write(parent, tmp_path, recipe, **options) >= expected
    assert (tmp_path / "model.onnx").stat().st_size < (parent / "model.onnx").stat().st_size
    peer = engines.load_onnxruntime(tmp_path / "model.onnx", 1)
    tolerance = cases.load_tolerance(tmp_path)
    examples = [cases.Case.load(tmp_path, number) for number in range(cases.COUNT)]
    worst = max(case.check(peer(case.inputs), tolerance) for case in examples)
    assert tolerance == pytest.approx(max(1.5 * worst, cases.TOLERANCE), rel=0.01)


def test_a_4_bit_model_is_judged_on_its_own_weights_with_exact_activations(parent, tmp_path):
    exact, rounded = tmp_path / "exact", tmp_path / "rounded"
    for folder, level in ((exact, 0), (rounded, 4)):
        folder.mkdir()
        options = {"prepare": True, "operators": ["MatMul", "Gather"], **BLOCKS}
        operators = write(parent, folder, "four_bit", accuracy_level=level, **options)
        assert operators >= {"MatMulNBits", "GatherBlockQuantized"}
        assert not operators & {"MatMul", "Gemm"}
    case = cases.Case.load(exact, 0)
    assert cases.load_tolerance(exact) == cases.TOLERANCE
    assert case.check(cases.Case.load(rounded, 0).answers) == 0
    with pytest.raises(cases.WrongAnswerError):
        case.check(cases.Case.load(parent, 0).answers, cases.load_tolerance(rounded))


def test_a_recipe_that_ruins_the_model_is_refused(parent, tmp_path, monkeypatch):
    def negate(source, target, _):
        model = onnx.load(source)
        model.graph.node[-1].op_type = "Neg"
        onnx.save(model, target)

    monkeypatch.setattr(narrowing.recipes, "half", negate)
    with pytest.raises(cases.WrongAnswerError):
        write(parent, tmp_path, "half")


def test_the_set_is_built_from_its_parents_and_compared_as_a_group(tmp_path, monkeypatch):
    monkeypatch.setenv("RELAYVM_MODELS", str(tmp_path))
    monkeypatch.setitem(NARROW, "tiny_half", Narrow("tiny_mlp", "half", {}))
    monkeypatch.setattr(corpus, "NAMES", ("tiny_mlp", "tiny_half"))
    monkeypatch.setattr(compare, "LOADERS", ["relayvm", "onnxruntime"])
    monkeypatch.setattr(compare.report, "LOADERS", compare.LOADERS)
    monkeypatch.setattr(compare.report, "PEERS", ["onnxruntime"])
    corpus.build("tiny_half")
    figures = tmp_path / "figures.json"
    monkeypatch.setattr(sys, "argv", ["compare", "--narrow", "--rounds=1", f"--json={figures}"])
    compare.main()
    [(name, model)] = json.loads(figures.read_text())["models"].items()
    assert name == "tiny_half"
    assert model["engines"]["relayvm"]["size_ratio"] > 0
    assert 0 < model["engines"]["onnxruntime"]["error"] <= corpus.tolerance_of(name)
