"""All witnesses agree on a fixed range of random programs."""

import pytest

from tests.random_programs.worker import Worker

BATCH = 50


@pytest.mark.parametrize("first", range(0, 5000, BATCH))
@pytest.mark.sample(7)
def test_witnesses_agree(first):
    with Worker() as worker:
        failures = {seed: worker.check(seed) for seed in range(first, first + BATCH)}
    assert not [f"seed {seed}: {failure}" for seed, failure in failures.items() if failure]
    # Were most runs refused or undecided, agreeing would mean little.
    assert worker.counts["compared runs"] > 3 * BATCH
