"""relayvm builds and works with the oldest release of each package that pyproject.toml allows."""

import re
import sys
import tomllib

import numpy as np
import onnx
import pexpect
import pytest

from tests.cli import test_repl
from tests.end_to_end import models
from tests.end_to_end.test_packaging import MAIN_JOB, PYTHON, ROOT, call, copy_checkout
from tests.serve import harness, test_connections

pytestmark = pytest.mark.full

THROUGH_DLPACK = """
import ml_dtypes, numpy as np, relayvm
from relayvm import vm

class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

text = 'def @main(%x: Tensor[(?), bfloat16]) { cast(%x + %x, dtype="float32") }'
x, out = vm.NDArray(np.array([1, 2], ml_dtypes.bfloat16)), np.zeros(2, np.float32)
vm.VirtualMachine(vm.compile(relayvm.parse(text))).run_into(Foreign(out), Foreign(x))
print(out)
"""


def lower_bounds():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    for requirement in (
        *settings["build-system"]["requires"],
        *project["dependencies"],
        *project["optional-dependencies"]["serve"],
    ):
        found = re.fullmatch(r"([\w-]+)>=([\d.]+)(,<[\d.]+)?", requirement)
        assert found, f"{requirement} has no lower bound"
        yield f"{found[1]}=={found[2]}"


def test_each_interface_works(tmp_path, monkeypatch):
    source, tools = tmp_path / "source", tmp_path / "environment" / "bin"
    python, relayvm = tools / "python", tools / "relayvm"
    monkeypatch.delenv("PYTHONPATH", raising=False)
    copy_checkout(source)
    call(PYTHON, "-m", "venv", tools.parent, cwd=tmp_path)
    install = [tools / "pip", "install", "--no-compile"]
    call(*install, *lower_bounds(), cwd=tmp_path)
    call(*install, "--no-build-isolation", "--no-deps", source, cwd=tmp_path)

    onnx.save(models.counter(stacked=True), tmp_path / "model.onnx")
    assert call(python, "-c", MAIN_JOB, cwd=tmp_path) == "[13 23]\n"
    assert call(python, "-c", THROUGH_DLPACK, cwd=tmp_path) == "[2. 4.]\n"

    onnx.save(models.counter(), tmp_path / "counter.onnx")
    call(relayvm, "export", "counter.onnx", "-o", "again.onnx", cwd=tmp_path)
    # Only on a terminal does compiling show its progress, with rich.
    compiling = f"{relayvm} compile again.onnx -o counter.rvm"
    assert b"Wrote counter.rvm" in pexpect.run(compiling, cwd=tmp_path, timeout=120)
    call(relayvm, "run", "counter.rvm", "trips=3", "start=[10]", "-o", "out.npz", cwd=tmp_path)
    assert np.load(tmp_path / "out.npz")["total"].tolist() == [13]

    # These helpers start `sys.executable` on the package in their ROOT, or else on its own.
    monkeypatch.setattr(sys, "executable", str(python))
    for module in (test_repl, harness):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    test_repl.test_on_a_terminal(tmp_path)
    with harness.command(tmp_path / "counter.rvm") as (_, server):
        assert server.infer("counter", harness.count_request(3)).data() == {"total": [13, 23]}
        assert server.metric("relayvm_requests_total", model="counter", status="200") == 1
        test_connections.test_an_offer_to_change_protocols_is_declined_and_the_body_is_read(
            server, chunked=True, step=1000
        )
