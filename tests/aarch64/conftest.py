from contextlib import ExitStack

import pytest

from tests.aarch64.machine import EmulatedMachine, build_host


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    return build_host(tmp_path_factory.mktemp("aarch64"))


@pytest.fixture
def emulate(host):
    """Makes machines that last until the test ends."""
    with ExitStack() as stack:
        yield lambda exe, **settings: stack.enter_context(EmulatedMachine(host, exe, **settings))
