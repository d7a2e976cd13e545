"""The operator pages say what the code does."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tools.operator_page import PAGE, page

ROOT = Path(__file__).parents[2]

CHECK_SAMPLES = """
import my_ops
from tests.ops.samples import SampleCall
from tests.ops.test_compiled import test_fixed_sizes, test_one_executable_serves_every_size

for op in (my_ops.cummax, my_ops.diff, my_ops.deepest_fall):
    for number in range(len(op.samples)):
        test_one_executable_serves_every_size(SampleCall(op, number))
        test_fixed_sizes(SampleCall(op, number))
"""


def run_python(code, folder):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_operator_page_is_current():
    assert PAGE.read_text() == page(), "run: python -m tools.operator_page"


def test_the_guide_makes_a_file_that_runs_without_the_module(tmp_path):
    guide = (ROOT / "docs" / "adding-an-operator.md").read_text()
    scan, compiling, running, others = re.findall(r"```python\n(.*?)```", guide, re.S)
    module = tmp_path / "my_ops.py"
    module.write_text(scan + others)
    run_python(compiling + CHECK_SAMPLES, tmp_path)
    module.unlink()
    assert run_python(running, tmp_path).strip() == running.rpartition("# ")[2].strip()
