"""The examples of the pages on deployment, C and Rust, run as they are printed."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.vm.native import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="librelayvm is built on Linux")


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def follow(transcript, folder):
    [model] = blocks("c-and-rust.md", "text")
    (folder / "scale.rly").write_text(model)
    lines = transcript.splitlines()
    script = [f'relayvm() {{ {shlex.quote(sys.executable)} -m relayvm "$@"; }}']
    script += [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output(["sh", "-ec", "\n".join(script)], cwd=folder, env=environment)
    assert output.decode().splitlines() == [line for line in lines if not line.startswith("$ ")]


@on_linux
def test_c(tmp_path):
    (tmp_path / "scale.c").write_text(*blocks("c-and-rust.md", "c"))
    follow(blocks("c-and-rust.md", "console")[0], tmp_path)


@on_linux
@pytest.mark.skipif(not shutil.which("cargo"), reason="the Rust crate needs cargo")
def test_rust(tmp_path):
    project = tmp_path / "scale"
    (project / "src").mkdir(parents=True)
    (tmp_path / "relayvm").symlink_to(ROOT)
    [dependencies] = blocks("c-and-rust.md", "toml")
    package = '[package]\nname = "scale"\nversion = "0.1.0"\nedition = "2021"\n'
    (project / "Cargo.toml").write_text(package + dependencies)
    (project / "src" / "main.rs").write_text(*blocks("c-and-rust.md", "rust"))
    follow(blocks("c-and-rust.md", "console")[1], project)


def test_deployment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(*blocks("deployment.md", "python"), {})
    assert [capsys.readouterr().out] == blocks("deployment.md", "text")
