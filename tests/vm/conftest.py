import gc

import pytest

from relayvm.vm._native import core
from tests.vm.assembly import INT, identity


@pytest.fixture
def bytes_in_use():
    """A function that gives the bytes of VM memory that something still holds."""
    machine = identity(INT)

    def measure():
        gc.collect()
        machine.trim()
        return core.memory_statistics()["lent"]

    return measure
