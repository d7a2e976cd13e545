"""The markers of conftest.py choose the tests that they promise."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SUITE = """
import pytest

@pytest.mark.sample(5)
@pytest.mark.parametrize("n", range(100))
def test_large(n): ...

@pytest.mark.full
def test_slow(): ...

def test_plain(): ...
"""


def test_samples_are_seeded_and_full_takes_everything(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_suite.py").write_text(SUITE)
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}

    def chosen(*options):
        command = [sys.executable, "-m", "pytest", "--collect-only", "--quiet", *options]
        lines = subprocess.check_output(command, cwd=tmp_path, env=env, text=True).splitlines()
        return {line.partition("::")[2] for line in lines if "::" in line}

    sample = chosen()
    assert len(sample) == 6 and "test_plain" in sample and "test_slow" not in sample
    assert chosen() == sample != chosen("--sample-seed=1")
    assert len(chosen("--full")) == 102
    assert chosen("-k", "77") == {"test_large[77]"}
