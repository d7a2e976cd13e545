"""Small whole models agree with the interpreter, and the corpus compiles."""

import numpy as np
import pytest

import relayvm
from benchmarks.cases import COUNT, Case
from benchmarks.corpus import ALL_MODELS, folder_of
from benchmarks.corpus.decoder import greedy_decode
from benchmarks.generated import encoder, residual_network
from benchmarks.turns import relative_error
from relayvm import vm
from relayvm.ir.interpreter import Interpreter
from tests.cuda.fixtures import Gpu
from tests.frontend.oracle import normal


def agrees(gpu, module, *feeds):
    exe = gpu.compile(module)
    assert exe.stats["cpu_operators"] == ()
    machine = vm.VirtualMachine(exe)
    for feed in feeds:
        results = machine.run(**feed), Interpreter(module).invoke("main", **feed)
        for pair in zip(*(x if isinstance(x, tuple) else [x] for x in results), strict=True):
            assert relative_error(*pair) < 1e-5
    return machine


def test_a_transformer(gpu):
    module = relayvm.import_model(encoder(layers=2, heads=2, head_width=16, vocabulary=50))
    feeds = [{"ids": np.arange(rows * n).reshape(rows, n) % 50} for rows, n in [(1, 3), (2, 35)]]
    kernels = agrees(gpu, module, *feeds).profile(**feeds[0]).kernels
    assert [kernel.name.count("matmul") for kernel in kernels if "softmax" in kernel.name] == [2]


def test_a_convolutional_network(gpu):
    module = relayvm.import_model(residual_network(blocks=2, channels=8))
    agrees(gpu, module, {"image": normal(1, 3, 9, 14)}, {"image": normal(3, 3, 16, 8)})


def test_a_looping_decoder(gpu, tmp_path, monkeypatch):
    for name, size in {"LAYERS": 1, "WIDTH": 32, "HEAD_WIDTH": 8, "VOCABULARY": 200}.items():
        monkeypatch.setattr(f"benchmarks.corpus.decoder.{name}", size)
    monkeypatch.setattr("benchmarks.corpus.decoder.CACHE", ("float32", 4, None, 8))
    feeds = greedy_decode(tmp_path / "decoder.onnx")
    short = [{**feed, "max_tokens": np.array(5)} for feed in feeds[:2]]
    agrees(gpu, relayvm.import_model(tmp_path / "decoder.onnx"), *short)


each_built_model = pytest.mark.parametrize(
    "path", sorted(folder_of("").glob("*/model.onnx")), ids=lambda path: path.parent.name
)


@pytest.mark.gpu
@each_built_model
def test_the_corpus_agrees_with_its_references(path):
    machine = Gpu(None).machine(relayvm.import_model(path))
    for number in range(COUNT):
        case = Case.load(path.parent, number)
        case.check(machine.run(**case.inputs), ALL_MODELS[path.parent.name].tolerance)


@pytest.mark.full
@each_built_model
def test_the_corpus_compiles_and_only_selections_stay_on_the_cpu(path):
    left = vm.compile(relayvm.import_model(path), "cuda").stats["cpu_operators"]
    assert {name.split()[0] for name in left} <= {"argwhere", "keep_boxes", "list_boxes"}
