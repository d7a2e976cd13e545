"""The GPU is one more witness of random programs."""

from contextlib import suppress
from functools import partial

import pytest

import relayvm
from relayvm import vm
from tests.cuda.stand_in import StandIn
from tests.random_programs.worker import Worker

BATCH = 10


class Replaying(vm.VirtualMachine):
    """Each call is made twice, as only the second can be a graph."""

    def __init__(self, exe, **options):
        super().__init__(exe, cuda_graphs=True, **options)

    def run(self, *inputs, **named):
        with suppress(relayvm.ExecutionError):
            super().run(*inputs, **named)
        return super().run(*inputs, **named)


def set_up(folder, cuda_graphs):
    """`folder` is the stand-in's, or None for a real GPU."""
    driver, original = folder and StandIn(folder), vm.compile

    def compile_and_prepare(module, target="llvm", **options):
        if cuda_graphs and "cuda" in target:
            options["opt_level"] = 0  # Fused, few programs have enough kernels for a graph.
        if (exe := original(module, target, **options)).source and driver:
            driver.prepare(exe)
        return exe

    vars(vm)["compile"] = compile_and_prepare
    if cuda_graphs:
        vars(vm)["VirtualMachine"] = Replaying


@pytest.mark.parametrize("cuda_graphs", [False, True])
@pytest.mark.parametrize("first", range(0, 300, BATCH))
@pytest.mark.sample(1)
def test_the_gpu_agrees(gpu, first, cuda_graphs):
    target, folder = ("cuda -arch=sm_80", gpu.driver.folder) if gpu.driver else ("cuda", None)
    with Worker(target, partial(set_up, folder, cuda_graphs)) as worker:
        failures = {seed: worker.check(seed) for seed in range(first, first + BATCH)}
    assert not [f"seed {seed}: {failure}" for seed, failure in failures.items() if failure]
    assert worker.counts["compared runs"] > BATCH
