"""A saved model runs where the compiler's libraries are not installed."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import relayvm
from relayvm._lazy import COMPILER_PACKAGES
from tests.end_to_end import models

ROOT = Path(__file__).parents[2]
NO_COMPILER = r"needs \w+, which is not installed, so this relayvm can only run compiled files"


@pytest.fixture
def bare_python(tmp_path):
    """Runs Python in `tmp_path`, with no package but NumPy, relayvm and those that a test adds."""
    packages = tmp_path / "packages"
    packages.mkdir()
    numpy_folder = Path(np.__file__).parent
    for folder in (Path(relayvm.__file__).parent, *numpy_folder.parent.glob("numpy*")):
        (packages / folder.name).symlink_to(folder)
    models.compiled(models.encoder()).save(tmp_path / "model.rvm")

    def run(*arguments):
        command = [sys.executable, "-S", *arguments]
        environment = os.environ | {"PYTHONPATH": str(packages)}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    for name in ("llvmlite", "onnx"):
        assert "ModuleNotFoundError" in run("-c", f"import {name}").stderr
    return run


def test_from_python(bare_python, tmp_path):
    inputs = models.encoder_inputs(5, 7)
    np.savez(tmp_path / "inputs.npz", **inputs)
    script = (
        "import numpy; from relayvm import vm\n"
        "pooled, _ = vm.VirtualMachine(vm.load('model.rvm')).run(**numpy.load('inputs.npz'))\n"
        "print(pooled.numpy().tolist())"
    )
    finished = bare_python("-c", script)
    assert finished.stderr == ""
    models.assert_encoded(np.float32(json.loads(finished.stdout)), inputs)


def test_from_the_command_line(bare_python, tmp_path):
    inputs = models.encoder_inputs()
    np.savez(tmp_path / "inputs.npz", **inputs)
    for command, shown in [
        ("run model.rvm inputs.npz -o outputs.npz", "pooled: float32[2, 4]"),
        ("inspect model.rvm --bytecode", "invoke_kernel"),
        ("bench model.rvm --duration 0.01", "median"),
    ]:
        finished = bare_python("-m", "relayvm", *command.split())
        assert (finished.returncode, finished.stderr) == (0, "")
        assert shown in finished.stdout
    models.assert_encoded(np.load(tmp_path / "outputs.npz")["pooled"], inputs)


def test_compiling_there_names_what_is_missing(bare_python, tmp_path):
    (tmp_path / "packages/ml_dtypes").symlink_to(Path(ml_dtypes.__file__).parent)
    onnx.save(models.encoder(), tmp_path / "model.onnx")
    finished = bare_python("-m", "relayvm", "compile", "model.onnx", "-o", "new.rvm")
    assert finished.returncode == 1
    assert re.match(f"relayvm: error: this command {NO_COMPILER}", finished.stderr)
    importing = "import relayvm; relayvm.import_model('model.onnx')"
    for script in ("from relayvm import to_onnx", "from relayvm.vm import compile", importing):
        assert re.search(NO_COMPILER, bare_python("-c", script).stderr)


def test_the_list_for_serving_is_all_but_the_compiler():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    every = [*project["dependencies"], *project["optional-dependencies"]["serve"]]
    _, *listed = (ROOT / "requirements-serving.txt").read_text().splitlines()
    assert listed == [each for each in every if not each.startswith(COMPILER_PACKAGES)]
