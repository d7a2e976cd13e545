"""The Rust crate's own tests and lints."""

import os
import shutil
import subprocess
import sys

import pytest

import relayvm
from relayvm import vm
from tests.vm.native import NATIVE, ROOT

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="librelayvm is built on Linux"),
    pytest.mark.skipif(not shutil.which("cargo"), reason="the Rust crate needs cargo"),
]

CRATE = ROOT / "bindings" / "rust"


@pytest.fixture
def cargo(tmp_path):
    """Runs in a copy, so that the tree gets no lock file and no build output."""
    crate = shutil.copytree(CRATE, tmp_path / "crate", ignore=shutil.ignore_patterns("target"))

    def run(*args, **variables):
        environment = os.environ | {"RELAYVM_LIB_DIR": str(NATIVE), **variables}
        finished = subprocess.run(
            ["cargo", *args], cwd=crate, env=environment, capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    return run


def test_the_crates_tests_pass(cargo, tmp_path):
    model = tmp_path / "model.rvm"
    vm.compile(relayvm.import_model(CRATE / "tests" / "model.rly")).save(model)
    output = cargo("test", "--offline", "--test", "runtime", RELAYVM_TEST_MODEL=str(model))
    count = (CRATE / "tests" / "runtime.rs").read_text().count("#[test]")
    assert f"ok. {count} passed" in output


def test_clippy_and_rustfmt_find_nothing(cargo):
    assert cargo("clippy", "--offline", "--all-targets", "--", "--deny", "warnings") == ""
    assert cargo("fmt", "--check") == ""
