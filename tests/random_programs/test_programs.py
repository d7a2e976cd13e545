"""All witnesses agree on a fixed range of random programs."""

import itertools
import subprocess
import sys

import pytest

from tests.compiler.processors import CAN_PAIR
from tests.manual.reader import ROOT
from tests.random_programs.__main__ import save
from tests.random_programs.generator import generate, has_large_product, is_aimed, is_quantised
from tests.random_programs.steps import forests, functions, schedules, state
from tests.random_programs.worker import Worker

SEEDS, BATCH = range(5000), 50

# For each batch. Were most runs undecided, or none refused or shared, agreeing would mean little.
FLOORS = {
    "compared runs": 170,
    "runs in ONNX Runtime": 150,
    "runs with bad data": 2,
    "runs with bad sizes": 2,
    "shared runs": 2,
}
CEILINGS = {"undecided runs": 25, "undecided elements, in runs": 12, "undecided answers": 6}


# For each batch of quantised programs. Where the processor has no dot product, some are skipped.
PATHS = {"integer product": 2, "integer convolution": 4, "moved bytes": 4, "quantised weights": 1}
PATHS |= {"half weights": 1, "vm.unbundle": 4, "vm.unpack_panels": 1}

# For each batch of programs with a large product. Those take longer, so a batch has fewer.
LARGE_BATCH = 20
SHORTCUTS = {"compared runs": 60, "runs with precision=16": 50, "runs with blocks": 15}
SHORTCUTS |= {"programs with vm.rounded_panels": 5, "programs with vm.roundable": 2}
SHORTCUTS |= {"runs that pair": 10, "runs that decline to pair": 5} if CAN_PAIR else {}

# What the first few programs with each aimed start must reach.
AIMS = {
    schedules.few_rows: {"few rows by dots", "few rows by bands"},
    schedules.product_in_parts: {"tasks in parts"},
    schedules.narrow_product: {"INT16_PAIRS", "PLAIN_WEIGHTS"},
    schedules.masked_attention: {"skipped keys", "few queries"},
    schedules.stencil: {"a stencil"},
    schedules.transposition: {"a register transpose"},
    schedules.short_rows: {"interleaved rows"},
    schedules.joined_rows: {"a row in parts"},
    functions.elementary: {"float32 polynomials", "float64 polynomials"},
    forests.forest: {"tree_ensemble"},
    state.long_loop: {"a native loop", "an update in place"},
    state.decoding: {"a store", "a halved cache"},
}


def is_ordinary(seed):
    return not (is_quantised(seed) or has_large_product(seed) or is_aimed(seed))


def batches(seeds, size=BATCH):
    seeds = list(seeds)
    starts = range(0, len(seeds), size)
    return [pytest.param(seeds[at : at + size], id=str(seeds[at])) for at in starts]


def require_agreement(seeds, floors):
    with Worker() as worker:
        failures = {seed: worker.check(seed) for seed in seeds}
    assert not [f"seed {seed}: {failure}" for seed, failure in failures.items() if failure]
    counts = worker.counts
    assert not {name: counts[name] for name, least in floors.items() if counts[name] < least}
    assert not {name: counts[name] for name, most in CEILINGS.items() if counts[name] > most}


@pytest.mark.parametrize("seeds", batches(filter(is_ordinary, SEEDS)))
@pytest.mark.sample(3)
def test_witnesses_agree(seeds):
    require_agreement(seeds, FLOORS)


@pytest.mark.parametrize("seeds", batches(filter(is_quantised, SEEDS)))
@pytest.mark.sample(1)
def test_witnesses_agree_on_quantised_programs(seeds):
    floors = {f"programs with {path}": least for path, least in PATHS.items()}
    require_agreement(seeds, FLOORS | floors | {"runs in ONNX Runtime": 80})


@pytest.mark.parametrize("seeds", batches(filter(has_large_product, SEEDS), LARGE_BATCH))
@pytest.mark.sample(1)
def test_witnesses_agree_on_large_products(seeds):
    require_agreement(seeds, SHORTCUTS)


@pytest.mark.full
@pytest.mark.parametrize("seeds", batches(filter(is_aimed, SEEDS)))
def test_witnesses_agree_on_aimed_programs(seeds):
    """Only their long loops have data that can be bad, and a batch may have none."""
    require_agreement(seeds, FLOORS | {"runs with bad data": 0})


@pytest.mark.parametrize("start", AIMS, ids=lambda start: start.__name__)
def test_each_aimed_start_reaches_its_paths(start):
    seeds = (seed for seed in filter(is_aimed, SEEDS) if generate(seed).start is start)
    with Worker() as worker:
        for seed in itertools.islice(seeds, 10):
            assert not worker.check(seed), f"seed {seed}"
            if all(worker.counts[f"programs with {path}"] for path in AIMS[start]):
                return
    pytest.fail(f"they reach only {list(worker.counts)}")


def test_the_command_checks_seeds_and_replays_a_file(tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "tests.random_programs", *options]
        return subprocess.check_output(command, cwd=ROOT, text=True).splitlines()

    assert {"programs: 3", "failures: 0"} <= set(run("--seeds", "0:3"))
    save(generate(0), path := tmp_path / "0.rly")
    assert run("--replay", path) == ["all witnesses agree"]
