"""No command replaces a file that it has read as a model, its weights or its inputs."""

import os
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import relayvm
from relayvm import compiling, vm
from relayvm._files import replace_file
from relayvm.cli.commands import inspect
from relayvm.debug import comparing
from relayvm.debug.cases import Case
from relayvm.export import writer
from tests.frontend.oracle import model_of, normal

REFUSAL = "is also being read"
DOUBLE = "def @main(%x: Tensor[(2), float32]) { %x + %x }"


@pytest.fixture(autouse=True)
def sources(shell):
    text = "g (float[N, 32] x) => (float[N, 32] y) { y = MatMul(x, w) }"
    model = model_of(text, w=normal(32, 32))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="out.onnx.data")
    Path("soft.rvm").symlink_to("out.onnx.data")
    os.link("out.onnx.data", "hard.rvm")
    Path("double.rly").write_text(DOUBLE)
    Path("x.json").write_text("[1, 2]")
    os.link("x.json", "x.dot")
    np.savez("in.npz", x=np.float32([1, 2]))


@contextmanager
def nothing_changes():
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    yield
    assert contents() == before


@pytest.mark.parametrize("command", ["compile", "export"])
@pytest.mark.parametrize("output", ["m.onnx", "./out.onnx.data", "soft.rvm", "hard.rvm"])
def test_weights_under_any_name(shell, monkeypatch, command, output):
    monkeypatch.setattr(compiling, "program_of", lambda *_, **__: pytest.fail("refused too late"))
    with nothing_changes():
        assert REFUSAL in shell.error(f"{command} m.onnx -o {output}")


def test_weights_that_no_node_uses(shell):
    model = model_of("g (float[N] x) => (float[N] y) { y = Relu(x) }", spare=normal(512))
    onnx.save(model, "spare.onnx", save_as_external_data=True, location="spare.bin")
    with nothing_changes():
        assert REFUSAL in shell.error("compile spare.onnx -o spare.bin")


def test_the_data_file_of_an_export(shell, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BYTES", 0)
    with nothing_changes():
        assert f"out.onnx.data {REFUSAL}" in shell.error("export m.onnx -o out.onnx")


@pytest.mark.parametrize("part", ["saved_model.pb", "variables/variables.index", "assets/a/b.txt"])
def test_the_parts_of_a_saved_model(shell, part):
    for path in (Path("saved/saved_model.pb"), Path("saved", part)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("The refusal comes before this is read.")
    with nothing_changes():
        assert REFUSAL in shell.error(f"compile saved -o saved/{part}")


def test_a_command_need_not_ask_for_protection(shell, monkeypatch):
    def careless(args):
        replace_file(args.file, vm.load(args.file).bytecode.encode())

    monkeypatch.setattr(inspect, "execute", careless)
    with nothing_changes():
        assert REFUSAL in shell.error("inspect counter.rvm")


@pytest.mark.parametrize(
    "lines",
    [
        ":load m.onnx\n:write m.onnx",
        ":load m.onnx\n:write out.onnx.data",
        ":load m.onnx\n:save soft.rvm",
        ":load m.onnx\n:reset\n1\n:write hard.rvm",
        ":load double.rly\n:write double.rly",
        ":load double.rly in.npz\n:write in.npz",
        ":load double.rly\n:inputs x.json\n:draw x.dot",
        ":load double.rly\n:load m.onnx\n:save double.rly",
        ":load double.rly\n:reset\ndef @f() { 1 }\n:save double.rly",
        ":load counter.rvm\ndef @main() { 1 }\n:save counter.rvm",
    ],
)
def test_at_the_prompt(script, lines):
    with nothing_changes():
        assert REFUSAL in script(lines)[1]


def test_the_inputs_beside_a_comparisons_program(script, monkeypatch):
    module = relayvm.parse(DOUBLE)
    found = replace(comparing.compare(module, [[1, 2]]), _case=Case(module, [np.float32([3, 4])]))
    monkeypatch.setattr(comparing, "compare", lambda *_, **__: found)
    with nothing_changes():
        assert f"in.npz {REFUSAL}" in script(":compare\n:write in.rly", "double.rly in.npz")[1]


def test_the_prompt_saves_definitions_where_they_came_from(script):
    lines = """:load double.rly
        def @f() { 1 }
        :save double.rly
        :save double.rvm
        :load double.rvm
        def @main() { 7 }
        :save double.rly
        :save double.rvm
        :write notes.txt
        :write notes.txt"""
    assert script(lines)[1] == ""
    assert set(relayvm.import_model("double.rly").definitions) == {"main", "f"}
    assert vm.VirtualMachine(vm.load("double.rvm")).run().numpy() == 7
