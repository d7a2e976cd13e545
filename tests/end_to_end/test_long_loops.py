"""A loop's memory does not depend on its number of trips."""

import numpy as np
import pytest

from relayvm import ExecutionError, vm
from relayvm.vm._native import core
from tests.end_to_end import models

TRIPS = 10_000_000
LIMIT = 2**18  # Bytes: far less than one for each trip.
START = np.arange(9)


def test_ten_million_trips_run_in_constant_memory():
    machine = vm.VirtualMachine(models.compiled(models.counter()), memory_limit=LIMIT)
    machine.run(TRIPS // 100, START)
    before = core.memory_statistics()["mallocs"]
    total = machine.run(TRIPS, START)
    assert core.memory_statistics()["mallocs"] == before
    np.testing.assert_array_equal(total.numpy(), START + TRIPS * (TRIPS - 1) // 2)


def test_the_same_limit_stops_a_loop_that_does_grow():
    machine = vm.VirtualMachine(models.compiled(models.counter(stacked=True)), memory_limit=LIMIT)
    with pytest.raises(ExecutionError, match="memory"):
        machine.run(TRIPS, START)
    _, history = machine.run(4, START)
    np.testing.assert_array_equal(history.numpy(), START + np.array([[0], [1], [3], [6]]))
