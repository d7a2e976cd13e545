"""The GPU is one more witness of random programs."""

from functools import partial

import pytest

from relayvm import vm
from tests.cuda.stand_in import StandIn
from tests.random_programs.worker import Worker

BATCH = 10


def use_the_stand_in(folder):
    driver, original = StandIn(folder), vm.compile

    def compile_and_prepare(*arguments, **options):
        if (exe := original(*arguments, **options)).source:
            driver.prepare(exe)
        return exe

    vars(vm)["compile"] = compile_and_prepare


@pytest.mark.parametrize("first", range(0, 300, BATCH))
@pytest.mark.sample(1)
def test_the_gpu_agrees(gpu, first):
    with Worker("cuda", gpu.driver and partial(use_the_stand_in, gpu.driver.folder)) as worker:
        failures = {seed: worker.check(seed) for seed in range(first, first + BATCH)}
    assert not [f"seed {seed}: {failure}" for seed, failure in failures.items() if failure]
    assert worker.counts["compared runs"] > BATCH
