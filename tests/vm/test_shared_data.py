"""Values with shared parts, which have far more paths than nodes."""

import numpy as np
import pytest

import relayvm as relay
from relayvm import vm
from relayvm.vm import ADT
from relayvm.vm.stepping import PausedRun

TEXT = """
type List[A] { Cons(A, List[A]), Nil }
type Pairs[A] { Leaf(A), Node(Pairs[A], Pairs[A]) }
type Rose { Rose(List[Rose]) }

def @main(%t: Pairs[Tensor[(2), int32]]) { %t }
def @roses(%t: Rose) { %t }

def @grow(%n: int32) -> Pairs[int32] {
  if (%n == 0) { Leaf(7) } else { let %t = @grow(%n - 1); Node(%t, %t) }
}

// Each tree has one owner, a cell that two lists end in.
def @tails(%n: int32) -> Rose {
  if (%n == 0) { Rose(Nil) } else {
    let %tail = Cons(@tails(%n - 1), Nil);
    Rose(Cons(Rose(%tail), %tail))
  }
}

def @two_types(%both: (Pairs[int32], Pairs[float32])) { %both }
def @two_shapes(%both: (Pairs[Tensor[(2), int32]], Pairs[Tensor[(3), int32]])) { %both }
def @twice(%items: List[Tensor[(2), int32]]) { (%items, %items) }
def @tensor(%x: Tensor[(?), int32]) { %x }
"""


@pytest.fixture(scope="module")
def machine():
    return vm.VirtualMachine(vm.compile(relay.parse(TEXT)))


@pytest.fixture(params=["vm", "debug"])
def call(request, machine):
    if request.param == "vm":
        return machine.invoke
    executor = relay.create_executor("debug", relay.parse(TEXT))
    return lambda name, *args: executor.evaluate(relay.GlobalVar(name))(*args)


def doubled(leaf, depth):
    tree = ADT("Leaf", [leaf])
    for _ in range(depth):
        tree = ADT("Node", [tree, tree])
    return tree


def depth_and_leaf(tree):
    """Those of a path that turns left and right in turn."""
    depth = 0
    while tree.constructor == "Node":
        tree, depth = tree[depth % 2], depth + 1
    return depth, tree[0].numpy().tolist()


@pytest.mark.parametrize("depth", [60, 300])
@pytest.mark.parametrize("leaf", [np.int32([4, 5]), [4, 5]], ids=["as it is", "converted"])
def test_in_and_out(call, leaf, depth):
    assert depth_and_leaf(call("main", doubled(leaf, depth))) == (depth, [4, 5])


def test_a_program_makes_one(call):
    assert depth_and_leaf(call("grow", 60)) == (60, 7)


def test_lists_share_items_and_tails(call):
    rose, depth = call("roses", call("tails", 60)), 0
    while rose[0]:
        rose, depth = rose[0][1], depth + 1
    assert depth == 60


def test_one_part_at_two_types(call):
    tree = doubled(3, 60)
    both = call("two_types", (tree, tree))
    for each, dtype in zip(both, ["int32", "float32"], strict=True):
        while each.constructor == "Node":
            each = each[1]
        assert (each[0].dtype, each[0].numpy()) == (dtype, 3)
    tree = doubled(np.int32([4, 5]), 60)
    with pytest.raises(relay.InputError, match=r"must have (size )?3"):
        call("two_shapes", (tree, tree))


def test_what_follows_a_shared_part_is_checked(call):
    tree = ADT("Node", [doubled(np.int32([4, 5]), 60), ADT("Leaf", [np.int32([4])])])
    with pytest.raises(relay.InputError, match=r"must have (size )?2"):
        call("main", tree)


def test_two_outputs_share_no_memory(call):
    first, second = call("twice", [[4, 5]])
    first[0].numpy()[:] = 0
    assert second[0].numpy().tolist() == [4, 5]


def test_a_paused_run_shows_one(machine):
    run = PausedRun(machine, "main", [doubled([4, 5], 60)])
    assert depth_and_leaf(run.register(0, 0)) == (60, [4, 5])


@pytest.mark.parametrize("rows", [[1], [], range(10**30)])
def test_lists_that_stand_for_a_vast_tensor_are_refused(machine, rows):
    for _ in range(40):
        rows = [rows, rows]
    with pytest.raises(relay.InputError, match='"x" has over 268,435,456 items'):
        machine.invoke("tensor", rows)
