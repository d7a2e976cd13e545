import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from relayvm import vm
from tests.end_to_end import models


def test_compiling_into_a_pipeline_is_silent(shell):
    assert shell.output("compile encoder.onnx -o new.rvm") == ""
    inputs = models.encoder_inputs()
    models.assert_encoded(vm.VirtualMachine(vm.load("new.rvm")).run(**inputs)[0], inputs)


def test_a_terminal_shows_progress_with_names_as_text(shell):
    Path("encoder.onnx").rename("[bold]x.onnx")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "relayvm", "compile", "[bold]x.onnx", "-o", "new.rvm"]
    process = subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # This is how Linux says that the other end has closed.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0
    for text in (b"Importing [bold]x.onnx", b"Generating machine code", b"Wrote new.rvm"):
        assert text in shown


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [("8,n", (8, "n")), ("[8, ?]", (8, None)), ("('n', -1)", ("n", None)), ("0,None", (0, None))],
)
def test_shape(shell, sizes, shape):
    shell.output(f'compile encoder.onnx --shape "ids={sizes}" --shape mask=?,? -o new.rvm')
    assert vm.load("new.rvm").inputs[0].shape == shape


def test_target_and_optimisation_level(shell):
    shell.output("compile encoder.onnx -o plain.rvm --opt-level 0")
    assert vm.load("plain.rvm").stats["kernels"] > vm.load("encoder.rvm").stats["kernels"]
    shell.output("compile encoder.onnx -o arm.rvm --target 'llvm -mtriple=aarch64-linux-gnu'")
    assert b"-mtriple=aarch64" in Path("arm.rvm").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o ./encoder.onnx", "also being read"),
        ("-o nowhere/new.rvm", "no folder nowhere"),
        ("-o .", "is a folder"),
        ("-o encoder.rvm --target abacus", '"abacus"'),
        ("-o encoder.rvm --shape idz=1,2", "--shape NAME=SIZES"),
        ("-o encoder.rvm --shape ids=1,2 --shape ids=3,4", '"ids" twice'),
    ],
)
def test_a_mistake_changes_no_file(shell, files, options, message):
    assert message in shell.error(f"compile encoder.onnx {options}")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files
