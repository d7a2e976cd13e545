import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from relayvm import vm

ROOT = Path(__file__).parents[2]
COMMANDS = sorted(path.stem for path in ROOT.glob("relayvm/cli/commands/[a-z]*.py"))


def test_version(shell):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert shell.output("--version") == f"relayvm {project['version']}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_and_option_is_in_the_help_and_the_manual(shell, command):
    manual = (ROOT / "docs/command-line.md").read_text()
    assert command in shell.output("")
    assert f"relayvm {command}" in manual
    for option in re.findall(r"--[a-z-]+", shell.output(f"{command} --help")):
        assert option in manual


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("comple", "invalid choice"),
        ("compile encoder.onnx", "required: -o"),
        ("inspect encoder.rvm --byte", "unrecognized arguments: --byte"),
        ("run encoder.rvm --threads 0", "at least 1"),
        ("run encoder.rvm --timeout nan", "positive number of seconds"),
        ("bench encoder.rvm --size batch", "not NAME=N"),
        ("compile encoder.onnx -o a.rvm --shape 1,2", "not NAME=SIZES"),
        ("compile encoder.onnx -o a.rvm --shape ids=1x2", '"1x2" is not a size'),
    ],
)
def test_misuse(shell, line, message):
    assert message in shell.error(line, status=2)


@pytest.mark.parametrize("line", ["run", "inspect", "bench", "compile -o a.rvm"])
def test_a_missing_file(shell, line):
    assert shell.error(f"{line} gone") == "relayvm: error: gone: No such file or directory\n"


def test_an_interrupt_is_quiet(shell, monkeypatch):
    def interrupted(path, mapped):
        raise KeyboardInterrupt

    monkeypatch.setattr(vm, "load", interrupted)
    assert shell.error("inspect encoder.rvm", status=130) == ""


def test_a_closed_pipe_is_quiet(shell):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "relayvm", "inspect", "encoder.rvm"]
    finished = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (141, b"")
