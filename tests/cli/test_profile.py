import csv
import json
from pathlib import Path

PRODUCT = """
def @square(%x: Tensor[(n, n), float32]) { nn.dense(%x, %x) }
def @main(%x: float32) { %x }
"""
COMMAND = "profile text.rvm --function square --size n=20 --duration 0.01"


def test_each_format_reports_the_kernel(shell):
    shell.compile_text(PRODUCT)
    assert shell.output(COMMAND).splitlines()[1].split()[:2] == ["dense", "1"]
    [kernel] = json.loads(shell.output(f"{COMMAND} --format json"))["kernels"]
    [row] = csv.DictReader(shell.output(f"{COMMAND} --format csv").splitlines())
    assert kernel["flops"] == int(row["flops"]) == 2 * 20**3


def test_a_trace_is_written_but_not_over_the_model(shell):
    shell.compile_text(PRODUCT)
    shell.output(f"{COMMAND} --trace trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["call", "dense"]
    assert "is also being read" in shell.error(f"{COMMAND} --trace text.rvm")
