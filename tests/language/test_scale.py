"""Sizes that only the VM reaches in reasonable time."""

import pytest

import relayvm
from relayvm import vm

PROGRAM = """
type Chain { Link(int64, Chain[]), End }
def @build(%n: int64) -> Chain[] { if (%n == 0i64) { End } else { Link(%n, @build(%n - 1i64)) } }
def @total(%chain: Chain[]) -> int64 {
  match (%chain) { Link(%n, %rest) => %n + @total(%rest), End => 0i64 }
}
def @main(%n: int64) { @total(@build(%n)) }
"""


@pytest.fixture(scope="module")
def machine():
    return vm.VirtualMachine(vm.compile(relayvm.parse(PROGRAM)))


def test_a_million_cells_are_built_folded_and_freed(machine):
    assert machine.run(10**6).numpy() == sum(range(10**6 + 1))


@pytest.mark.full
def test_a_million_cells_go_out_and_back_in(machine):
    chain = machine.invoke("build", 10**6)
    assert machine.invoke("total", chain).numpy() == sum(range(10**6 + 1))


def test_runaway_recursion_is_an_error(machine):
    with pytest.raises(relayvm.ExecutionError, match="recursion"):
        machine.run(-1)
    assert machine.run(3).numpy() == 6
