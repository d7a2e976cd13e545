import gc

import pytest

from relayvm.vm._native import core
from tests.vm.assembly import INT, identity
from tests.vm.native import Builder


@pytest.fixture
def bytes_in_use():
    """A function that gives the bytes of VM memory that something still holds."""
    machine = identity(INT)

    def measure():
        gc.collect()
        machine.trim()
        return core.memory_statistics()["lent"]

    return measure


@pytest.fixture(scope="session")
def builder(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("native"))
