"""Fewer bits and error budgets, from the commands and at the prompt."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from relayvm import vm
from tests.frontend.oracle import model_of
from tests.precision.models import A, X, bits, error, run

NAME = "[red]12\x1b[2J\n"


@pytest.fixture(autouse=True)
def layer(shell):
    model = model_of("g (float[n, 128] x) => (float[n, 192] y) { y = MatMul(x, w) }", w=A.T)
    model.graph.node[0].name = NAME
    onnx.save(model, "layer.onnx")
    np.savez("a.npz", x=X)
    np.save("b.npy", X[:30] ** 3)
    Path("c.json").write_text(json.dumps({"x": X[:2].tolist()}))


def rows_of(text):
    return [line.split() for line in text.splitlines()]


def test_bits_are_passed_on_and_shown_with_names_as_text(shell):
    assert shell.output("compile layer.onnx -o new.rvm --precision 8 --weight-bits 4") == ""
    assert bits(vm.load("new.rvm")) == [(8, 4)]
    rows = rows_of(shell.output("inspect new.rvm"))
    assert ["precision", "8"] in rows and ["weight", "bits", "4"] in rows
    assert rows[-1] == ["0", "8", "4", r"[red]12\x1b[2J\n"]
    assert "4-bit weights" in shell.output("profile new.rvm a.npz --duration 0.01")
    assert "layer" not in shell.output("inspect encoder.rvm")


def test_a_budget_says_what_it_chose_and_measured(shell):
    samples = "--sample a.npz --sample b.npy --sample c.json"
    said = shell.output(f"compile layer.onnx -o new.rvm --tolerance 1e-3 {samples}")
    exe = vm.load("new.rvm")
    worst = max(error(run(exe, x), x.astype(float) @ A.T) for x in (X, X[:30] ** 3, X[:2]))
    assert said.splitlines() == [
        f"The error on the samples is {worst:.2g}, within the tolerance of 0.001.",
        "  1 layer  precision 16",
    ]
    rows = rows_of(shell.output("inspect new.rvm"))
    assert ["tolerance", "0.001"] in rows and ["measured", "error", f"{worst:.2g}"] in rows


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--tolerance 0.1", 1, "give --sample"),
        ("--sample a.npz", 1, "give --tolerance"),
        ("--tolerance nan --sample a.npz", 2, "relative error"),
        ("--precision 4", 2, "--precision"),
        ("--weight-bits 16", 2, "--weight-bits"),
        ("--tolerance 0.1 --sample missing.npz", 1, "missing.npz"),
        ("--tolerance 0.1 --sample layer.onnx", 1, "is not a .npz"),
        ("--tolerance 0.1 --sample a.npz --sample x=[1]", 1, "sample 2"),
        ("--tolerance 0.1 --sample a.npz -o ./a.npz", 1, "also being read"),
    ],
)
def test_a_mistake_changes_no_file(shell, options, status, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in shell.error(f"compile layer.onnx -o encoder.rvm {options}", status)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_settings_at_the_prompt(script):
    lines = [":set precision 16", ":set weight_bits 4", ":set precision 12", ":set weight_bits x"]
    lines += [":profile", ":compare", ":plan", ":save small.rvm"]
    lines += [":set weight_bits default", ":save half.rvm"]
    output, errors = script("\n".join(lines), "layer.onnx a.npz")
    assert "precision is 32, 16 or 8, not 12" in errors and "weight_bits is 8 or 4" in errors
    for wanted in ("int16, 4-bit weights", "interpreted agree", "dequantize"):
        assert wanted in "\n".join(output)
    assert [bits(vm.load(name)) for name in ("small.rvm", "half.rvm")] == [[(16, 4)], [(16, None)]]


def test_a_budget_at_the_prompt(script):
    lines = [":budget", ":budget 1e-3 a.npz b.npy", ":budget much", ":budget -1", ":budget"]
    lines += [":profile", ":kernel", ":save kept.rvm", ":write a.npz", ":budget off"]
    output, errors = script("\n".join([*lines, ":save plain.rvm"]), "layer.onnx a.npz")
    for wanted in ("there is no budget", "or off", "not -1.0", "being read"):
        assert wanted in errors
    assert ["0", "16", "-", r"[red]12\x1b[2J\n"] in rows_of("\n".join(output))
    assert " int16 " in "\n".join(output)
    assert vm.load("kept.rvm").stats["tolerance"] == 1e-3
    assert "layers" not in vm.load("plain.rvm").stats


def test_a_budget_follows_a_new_definition_of_any_function(script):
    head = "def @f(%x: Tensor[(40, 128), float32])"
    lines = [f"{head} {{ %x }}", ":set function f", ":inputs a.npz", ":budget 0.01"]
    lines += [f"{head} {{ nn.dense(%x, %x) }}", ":budget", ":set function main"]
    output, errors = script("\n".join([*lines, ":save plain.rvm"]))
    assert errors == "" and "  1 layer  precision 16" in output
    assert any("no product or convolution" in line for line in output)
    assert "tolerance" not in vm.load("plain.rvm").stats
