"""All witnesses agree on a fixed range of random programs."""

import subprocess
import sys

import pytest

from tests.manual.reader import ROOT
from tests.random_programs.__main__ import save
from tests.random_programs.generator import generate
from tests.random_programs.worker import Worker

BATCH = 50

# For each batch. Were most runs undecided, or none refused or shared, agreeing would mean little.
FLOORS = {
    "compared runs": 170,
    "runs in ONNX Runtime": 150,
    "runs with bad data": 2,
    "runs with bad sizes": 2,
    "shared runs": 2,
}
CEILINGS = {"undecided runs": 25, "undecided elements, in runs": 12, "undecided answers": 6}


@pytest.mark.parametrize("first", range(0, 5000, BATCH))
@pytest.mark.sample(5)
def test_witnesses_agree(first):
    with Worker() as worker:
        failures = {seed: worker.check(seed) for seed in range(first, first + BATCH)}
    assert not [f"seed {seed}: {failure}" for seed, failure in failures.items() if failure]
    counts = worker.counts
    assert not {name: counts[name] for name, least in FLOORS.items() if counts[name] < least}
    assert not {name: counts[name] for name, most in CEILINGS.items() if counts[name] > most}


def test_the_command_checks_seeds_and_replays_a_file(tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "tests.random_programs", *options]
        return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()

    assert {"programs: 3", "failures: 0"} <= set(run("--seeds", "0:3"))
    save(generate(0), path := tmp_path / "0.rly")
    assert run("--replay", path) == ["all witnesses agree"]
