"""Each test that asks for `gpu` runs behind the stand-in driver, or with --gpu on real hardware."""

import pytest

import relayvm
from relayvm import vm
from tests.cuda.stand_in import StandIn

DRIVERS = ["stand-in", pytest.param("hardware", marks=pytest.mark.gpu)]


@pytest.fixture(scope="session")
def stand_in(request, tmp_path_factory):
    if request.config.getoption("gpu"):
        pytest.skip("a process has one driver, and --gpu chose the real one")
    return StandIn(tmp_path_factory.mktemp("driver"))


class Gpu:
    def __init__(self, driver):
        self.driver = driver

    def compile(self, source, flags="", **options):
        """NVRTC takes as long again for each architecture, and the stand-in needs just one."""
        if self.driver and "-arch" not in flags:
            flags += " -arch=sm_80"
        module = relayvm.parse(source) if isinstance(source, str) else source
        exe = vm.load(vm.compile(module, f"cuda {flags}", **options).save())
        if self.driver:
            self.driver.prepare(exe)
        return exe

    def machine(self, source, flags="", **options):
        return vm.VirtualMachine(self.compile(source, flags, **options), relayvm.cuda(0))


@pytest.fixture
def emulated(stand_in):
    """Afterwards no kernel has broken a rule."""
    state = stand_in.state
    yield Gpu(stand_in)
    stand_in.library.stand_in_drain()
    error, state.sticky_error = state.sticky_error, 0
    assert error == 0


@pytest.fixture(params=DRIVERS)
def gpu(request):
    return request.getfixturevalue("emulated") if request.param == "stand-in" else Gpu(None)
