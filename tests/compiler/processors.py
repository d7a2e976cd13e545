"""Running a program as it is compiled for any row of `PROCESSORS`."""

import pytest

from relayvm import debug, vm
from relayvm.compiler.target import Target, host_features, parse_target
from relayvm.target import PROCESSORS
from tests.compiler.emulator import EmulatedProgram

PAIRING = next(each for each in PROCESSORS if each.has_spare_adders)
# Any CPU with the features can run paired products, whether or not it gains by them.
CAN_PAIR = host_features().issuperset(PAIRING.features)
PAIRING_TARGET = "llvm"
if CAN_PAIR and parse_target("llvm").processor != PAIRING:
    PAIRING_TARGET = str(Target(PAIRING))

needs_pairing = pytest.mark.skipif(not CAN_PAIR, reason="this CPU cannot run paired products")
on_every_processor = pytest.mark.parametrize("processor", PROCESSORS, ids=lambda p: p.name)


def runner(module, processor, precision=32):
    """A function from arrays to the one result. It runs natively, or else under emulation."""
    if host_features().issuperset(processor.features):
        machine = vm.VirtualMachine(vm.compile(module, str(Target(processor)), precision=precision))
        return lambda *inputs: machine.run(*inputs).numpy()
    if processor.architecture != "aarch64":
        pytest.skip(f"this CPU cannot run code for {processor.name}")
    return EmulatedProgram(module, processor, precision).run


def assembly(module, processor):
    return "\n".join(str(each.assembly) for each in debug.kernels(module, str(Target(processor))))
