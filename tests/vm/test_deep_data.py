"""Compiled programs over data that is far deeper than Python's stack, or C's."""

import pytest

import relayvm as relay
from relayvm import vm

MILLION = 1_000_000

LISTS = """
type List[A] { Cons(A, List[A]), Nil }
type Chain { Link(Chain), End }

// None of these calls is in tail position.
def @count_down(%n: int64) -> List[int64] {
  if (%n == 0i64) { Nil } else { Cons(%n, @count_down(%n - 1i64)) }
}

def @total(%items: List[int64]) -> int64 {
  match (%items) { Cons(%item, %rest) => %item + @total(%rest), Nil => 0i64 }
}

def @main(%n: int64) {
  let %items = @count_down(%n);
  (@total(%items), %items)
}

def @chain(%n: int64) -> Chain {
  if (%n == 0i64) { End } else { Link(@chain(%n - 1i64)) }
}

def @length(%chain: Chain) -> int64 {
  match (%chain) { Link(%rest) => 1i64 + @length(%rest), End => 0i64 }
}
"""


@pytest.fixture(scope="module")
def machine():
    return vm.VirtualMachine(vm.compile(relay.parse(LISTS)))


def test_a_million_cells_are_built_folded_returned_and_freed(machine, bytes_in_use):
    before = bytes_in_use()
    total, items = machine.run(MILLION)
    assert total.numpy() == MILLION * (MILLION + 1) // 2
    assert len(items) == MILLION
    assert [items[i].numpy() for i in (0, 1, -1)] == [MILLION, MILLION - 1, 1]
    del total, items
    assert bytes_in_use() == before


def test_a_million_cells_are_passed_in(machine):
    assert machine.invoke("total", list(range(MILLION))).numpy() == MILLION * (MILLION - 1) // 2


@pytest.mark.parametrize("depth", [255, 256, 257, 5_000])
def test_nested_values_go_out_and_in_at_any_depth(machine, depth):
    assert machine.invoke("length", machine.invoke("chain", depth)).numpy() == depth


def test_runaway_recursion_fails_at_the_stated_depth(machine):
    with pytest.raises(relay.ExecutionError, match=r"4,?000,?000"):
        machine.invoke("chain", -1)
    assert machine.run(3)[0].numpy() == 6
