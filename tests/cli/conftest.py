import io
import shlex
import sys
from pathlib import Path

import pytest

import relayvm
from relayvm import vm
from relayvm.cli import main
from tests.end_to_end import models


class Shell:
    """Runs commands as typed after `relayvm`."""

    def __init__(self, capsys):
        self.capsys = capsys

    def run(self, line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *self.capsys.readouterr()

    def output(self, line):
        status, output, errors = self.run(line)
        assert (status, errors) == (0, "")
        return output

    def error(self, line, status=1):
        found, _, errors = self.run(line)
        assert found == status
        return errors

    def compile_text(self, text):
        """Writes text.rvm from Relay text."""
        vm.compile(relayvm.parse(text)).save("text.rvm")


@pytest.fixture(scope="session")
def files():
    return {
        "encoder.onnx": models.encoder().SerializeToString(),
        "encoder.rvm": models.compiled(models.encoder()).save(),
        "counter.rvm": models.compiled(models.counter()).save(),
    }


@pytest.fixture
def shell(files, tmp_path, monkeypatch, capsys):
    """A shell in a new folder that holds `files`."""
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        Path(name).write_bytes(content)
    return Shell(capsys)


@pytest.fixture
def script(shell, monkeypatch):
    """Pipes text to `relayvm repl`, and gives the lines of its output and its errors."""

    def run(text, arguments="", encoding="utf-8"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode(encoding))))
        status, output, errors = shell.run(f"repl {arguments}")
        assert status == bool(errors)
        return output.splitlines(), errors

    return run
