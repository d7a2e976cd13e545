"""The manylinux wheel, installed for serving as docs/platforms.md says."""

import re
import shlex
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import relayvm
from relayvm import vm
from tests.end_to_end import models
from tests.end_to_end.test_deployment import NO_COMPILER
from tests.end_to_end.test_packaging import PYTHON, ROOT, call, copy_checkout
from tests.serve import harness
from tests.vm import test_c_api

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy_checkout(folder := tmp_path_factory.mktemp("source"))
    call("make", "wheel", f"PYTHON={PYTHON}", "VENV=.venv", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def tools(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    call(PYTHON, "-m", "venv", folder, cwd=folder)
    page = (ROOT / "docs/platforms.md").read_text()
    commands = re.findall(r"^\d\. `(pip install [^`]*)`", page, re.MULTILINE)
    assert len(commands) == 2
    for command in commands:
        call("sh", "-c", f"{folder}/bin/{command}", cwd=source)
    return folder / "bin"


def test_it_passes_the_audit(source):
    [wheel] = (source / "dist").iterdir()
    report = call(source / ".venv/bin/auditwheel", "show", wheel, cwd=source)
    [tag] = re.findall(r'platform\s+tag:\s+"(manylinux\w+)"', report)[:1]
    assert tag in wheel.name


def test_it_holds_no_other_library_and_no_folder_of_the_builder(tools):
    [packages] = tools.parent.glob("lib/*/site-packages")
    libraries = list(packages.glob("relayvm*/**/*.so*"))
    assert sorted(path.name.partition(".")[0] for path in libraries) == ["core", "librelayvm"]
    assert not re.search("RPATH|RUNPATH", call("readelf", "--dynamic", *libraries, cwd=tools))


def test_no_compiler_comes_with_it(tools):
    listed = call(tools / "pip", "list", "--format=freeze", cwd=tools).lower().replace("-", "_")
    names = {line.partition("==")[0] for line in listed.split()}
    assert "relayvm" in names and not names & {"llvmlite", "onnx", "rich", "prompt_toolkit"}


def test_a_c_host_links_its_library(tools, tmp_path):
    flags = shlex.split(call(tools / "relayvm", "config", "--cflags", "--libs", cwd=tmp_path))
    assert flags[0].startswith(f"-I{tools.parent}")
    call("cc", test_c_api.EXAMPLE, "-o", "host", "-pthread", *flags, cwd=tmp_path)
    exe = vm.compile(relayvm.parse(test_c_api.TEXT), params={"w": test_c_api.WEIGHT})
    exe.save(tmp_path / "model.rvm")
    test_c_api.check_example([tmp_path / "host"], tmp_path / "model.rvm")


def test_python_runs_a_file(tools, tmp_path):
    text = 'def @main(%x: Tensor[(n), float32]) { cast(%x, dtype="bfloat16") }'
    vm.compile(relayvm.parse(text)).save(tmp_path / "model.rvm")
    script = "from relayvm import vm\n"
    script += "print(vm.VirtualMachine(vm.load('model.rvm')).run([0.1, 3]).numpy().tolist())"
    expected = np.array([0.1, 3], ml_dtypes.bfloat16).tolist()
    assert call(tools / "python", "-c", script, cwd=tmp_path) == f"{expected}\n"


def test_the_commands_run_and_serve_a_file(tools, tmp_path, monkeypatch):
    models.compiled(models.counter()).save(tmp_path / "counter.rvm")
    inputs = ["trips=3", "start=[10]"]
    call(tools / "relayvm", "run", "counter.rvm", *inputs, "-o", "out.npz", cwd=tmp_path)
    assert np.load(tmp_path / "out.npz")["total"].tolist() == [13]

    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(sys, "executable", str(tools / "python"))
    monkeypatch.setattr(harness, "ROOT", tmp_path)
    with harness.command("counter.rvm") as (_, server):
        assert server.infer("counter", harness.count_request(3)).data() == {"total": [13, 23]}


@pytest.mark.parametrize(
    "command",
    [
        "relayvm compile model.onnx -o model.rvm",
        "relayvm compile model.rly -o model.rvm",
        "relayvm export model.rly -o new.onnx",
        "relayvm check model.onnx",
        "relayvm repl",
    ],
)
def test_compiling_says_what_to_do(tools, tmp_path, monkeypatch, command):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    onnx.save(models.counter(), tmp_path / "model.onnx")
    (tmp_path / "model.rly").write_text("def @main(%x: float32) { %x }")
    program, *words = shlex.split(command)
    line = [tools / program, *words]
    finished = subprocess.run(line, cwd=tmp_path, input="", capture_output=True, text=True)
    assert finished.returncode == 1 and re.search(NO_COMPILER, finished.stderr.splitlines()[-1])
