"""Writes a narrow model's folder, with a tolerance that follows from ONNX Runtime's own error."""

from __future__ import annotations

import tempfile
from pathlib import Path

import onnx

from benchmarks import cases
from benchmarks.cases import Case
from benchmarks.corpus import recipes
from benchmarks.corpus.narrow import Narrow
from benchmarks.engines import load_onnxruntime

# Engines that round activations at other points err by a like amount, but in another direction.
MARGIN = 1.5
# A recipe that does worse has ruined the model, and its tolerance would pass an answer of zeros.
WORST_ERROR = 0.6


def write(form: Narrow, parent: Path, folder: Path) -> None:
    target = folder / "model.onnx"
    examples = [Case.load(parent, number) for number in range(cases.COUNT)]
    samples = [case.inputs for case in examples]
    getattr(recipes, form.recipe)(parent / "model.onnx", target, samples, **form.options)
    examples = _with_exact_activations(target, examples)
    peer = load_onnxruntime(target, 1)
    worst = max(case.check(peer(case.inputs), WORST_ERROR) for case in examples)
    for number, case in enumerate(examples):
        case.save(folder, number)
    cases.save_tolerance(folder, max(MARGIN * worst, cases.TOLERANCE))


def _with_exact_activations(path: Path, examples: list[Case]) -> list[Case]:
    """A 4-bit model answers for itself, since its weights' error would hide a kernel's fault."""
    model = onnx.load(path)
    products = [node for node in model.graph.node if node.op_type in ("MatMulNBits", "MatMulBnb4")]
    if not products:
        return examples
    for node in products:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    with tempfile.TemporaryDirectory() as scratch:
        exact = Path(scratch, "model.onnx")
        onnx.save(model, exact)
        oracle = load_onnxruntime(exact, 1, optimise=False)
        return [Case(case.inputs, oracle(case.inputs)) for case in examples]
