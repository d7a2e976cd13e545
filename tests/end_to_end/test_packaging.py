"""Each way to install gives a relayvm that compiles and runs, away from the checkout.

PYTHON in the environment chooses another interpreter to install for.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.end_to_end import models

pytestmark = pytest.mark.full

ROOT = Path(__file__).parents[2]
PYTHON = os.environ.get("PYTHON", sys.executable)
MAIN_JOB = """
import relayvm
from relayvm import vm

vm.compile(relayvm.import_model("model.onnx")).save("by_python.rvm")
print(vm.VirtualMachine(vm.load("by_python.rvm")).run(3, [10, 20])[0].numpy())
"""


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def copy_checkout(copy):
    """The files that git would take, so that nothing built here can hide a gap."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)


def requirement(kind, source, pip):
    if kind == "git":
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        call("git", "init", cwd=source)
        call("git", "add", ".", cwd=source)
        call("git", *author, "commit", "--no-gpg-sign", "--message=Test", cwd=source)
        return f"git+{source.as_uri()}"
    if kind == "wheel":
        call(pip, "wheel", "--no-deps", "--wheel-dir=dist", ".", cwd=source)
    else:
        call(sys.executable, "-m", "build", "--sdist", cwd=source)
    [built] = (source / "dist").iterdir()
    return built


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_runs_the_main_job(kind, tmp_path):
    source, tools = tmp_path / "source", tmp_path / "environment" / "bin"
    copy_checkout(source)
    call(PYTHON, "-m", "venv", tools.parent, cwd=tmp_path)
    pip = tools / "pip"
    call(pip, "install", "--no-compile", requirement(kind, source, pip), cwd=tmp_path)
    shutil.rmtree(source)

    onnx.save(models.counter(stacked=True), tmp_path / "model.onnx")
    assert call(tools / "python", "-c", MAIN_JOB, cwd=tmp_path) == "[13 23]\n"
    call(tools / "relayvm", "compile", "model.onnx", "-o", "model.rvm", cwd=tmp_path)
    inputs = ["trips=3", "start=[10, 20]"]
    call(tools / "relayvm", "run", "model.rvm", *inputs, "-o", "outputs.npz", cwd=tmp_path)
    assert np.load(tmp_path / "outputs.npz")["history"].tolist() == [[10, 20], [11, 21], [13, 23]]

    [package] = tools.parent.glob("lib/*/site-packages/relayvm")
    shipped = [
        path for kind in ("py", "pyi", "rly", "cuh") for path in ROOT.glob(f"relayvm/**/*.{kind}")
    ]
    needed = {path.relative_to(ROOT / "relayvm") for path in shipped}
    needed |= {Path("py.typed"), Path("vm/_native/relayvm.h")}
    if sys.platform == "linux":
        needed.add(Path("vm/_native/librelayvm.so"))
    assert [path for path in needed if not (package / path).is_file()] == []

    flags = call(tools / "relayvm", "config", "--cflags", "--libs", cwd=tmp_path)
    call(
        "cc", ROOT / "examples/host.c", "-o", "host", "-pthread", *shlex.split(flags), cwd=tmp_path
    )


def test_the_demo_in_a_new_clone(tmp_path):
    copy_checkout(tmp_path)
    printed = call("make", "--no-print-directory", "demo", f"PYTHON={PYTHON}", cwd=tmp_path)
    assert printed.splitlines()[-1].split()[0] == "100000"
