"""A saved model runs where the compiler's libraries are not installed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import relayvm
from tests.end_to_end import models


@pytest.fixture
def bare_python(tmp_path):
    """Runs Python in `tmp_path`, with no package but NumPy and relayvm."""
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
    onnx.save(models.encoder(), tmp_path / "model.onnx")
    finished = bare_python("-m", "relayvm", "compile", "model.onnx", "-o", "new.rvm")
    assert finished.returncode == 1
    missing = "(llvmlite|ml_dtypes|onnx)"
    assert re.match(f"relayvm: error: this command needs {missing}, which is not", finished.stderr)
