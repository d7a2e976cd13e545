"""Optimising loses no check, and a failure speaks in the user's names."""

import json

import numpy as np
import pytest

import relayvm
from relayvm import vm
from relayvm.compiler.kernels.llvm import machine
from relayvm.errors import ExecutionError
from tests.compiler.witnesses import Witnesses, call, module_of, tensor


def floats(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    "use", ["shape_of(%0)", "zeros_like(%0)", "ndarray_size(%0)", "let %unused = %0; %x"]
)
def test_an_operator_whose_values_are_not_needed_still_checks_its_sizes(use):
    witnesses = Witnesses(f"""
        def @main(%x: Tensor[(n), float32], %y: Tensor[(m), float32]) {{ %0 = add(%x, %y); {use} }}
    """)
    witnesses.agree(floats(3), floats(1))
    witnesses.refuse(floats(3), floats(2), match="add cannot broadcast size 2 to 3|size 3 to 2")


def test_a_branch_whose_value_is_not_needed_still_checks_its_sizes():
    witnesses = Witnesses("""
        def @main(%c: bool, %x: Tensor[(n), float32], %y: Tensor[(m), float32]) {
          let %unused = if (%c) { sum(%x + %y) } else { 0f }; %x }
    """)
    witnesses.agree(False, floats(3), floats(2))
    witnesses.refuse(True, floats(3), floats(2), match="cannot broadcast")


def test_a_size_never_comes_out_negative():
    witnesses = Witnesses("""
        def @main(%x: Tensor[(n), float32]) { shape_of(nn.pad(%x, 0f, pad_width=[[-3, 0]])) }
    """)
    assert witnesses.agree(floats(5)) == [2]
    for each in witnesses.machines:
        with pytest.raises(ExecutionError, match="would give a result of size -1"):
            each.run(floats(2))


def test_a_check_in_an_arm_that_is_not_taken_does_not_fail():
    witnesses = Witnesses("""
        def @main(%c: bool, %x: Tensor[(n), float32]) {
          if (%c) { ndarray_size(reshape(%x, newshape=[2, 3])) } else { 0 }
        }
    """)
    witnesses.agree(np.False_, floats(5))
    witnesses.refuse(np.True_, floats(5), match="reshape")


def test_an_index_is_checked_in_every_arm_that_uses_it():
    witnesses = Witnesses("""
        def @main(%x: Tensor[(n, k), float32], %i: Tensor[(m), int64]) {
          %0 = take(%x, %i, axis=0, mode="raise");
          %1 = nn.pad(%0, 0f, pad_width=[[0, 0], [1, -1]]);
          add(%1, expand_dims(cast(%i, dtype="float32"), axis=1))
        }
    """)
    witnesses.agree(floats(3, 2), np.array([2, 0]))
    witnesses.refuse(floats(3, 2), np.array([0, 3]), match="index 3")


@pytest.mark.parametrize("place", [0, 7, 15, 16, 36])
def test_a_bad_index_or_divisor_is_found_in_any_lane(place, by_lanes):
    indices, divisors = np.zeros(37, np.int32), np.ones(37, np.int32)
    by_lanes.agree(indices, divisors)
    is_bad = np.arange(37) == place
    by_lanes.refuse(indices + is_bad * np.int32(40), divisors, match="take: index 40")
    by_lanes.refuse(indices, divisors * ~is_bad, match="divide: divides an integer by zero")


@pytest.fixture(scope="module")
def by_lanes():
    return Witnesses("""
        def @main(%i: Tensor[(n), int32], %d: Tensor[(n), int32]) {
          take(%d, %i, axis=0, mode="raise") / %d
        }
    """)


@pytest.mark.parametrize(
    "name", ['zebra"quote', "zebra\nret i32 0", "zebra{}{0}{", "zebra%s%n\\00"]
)
def test_names_stay_text(name, monkeypatch):
    seen, module_text = [], machine.module_text
    monkeypatch.setattr(machine, "module_text", lambda *a: seen.append(module_text(*a)) or seen[-1])
    quoted = json.dumps(name)
    module = relayvm.parse(f"""
        def @main(%{quoted}: Tensor[({quoted}), float32], %i: Tensor[(m), int64]) {{
          %0 = take(%{quoted}, %i, axis=0, mode="raise") /* span={quoted} */;
          add(%0, %{quoted}) /* span={quoted} */
        }}
    """)
    runner = vm.VirtualMachine(vm.compile(module))
    assert seen and "zebra" not in seen[0]
    for indices, cause in [([0, 1, 7], "index 7 is out of range"), ([0, 1], "cannot broadcast")]:
        with pytest.raises(ExecutionError, match=cause) as failure:
            runner.run(floats(3), np.array(indices))
        assert name in str(failure.value)


def test_int32_hashing_of_a_size_wraps():
    x = tensor("x", "n")
    hashed = call("ndarray_size", x) * 2**23
    Witnesses(module_of([x], hashed > 0)).agree_at(n=300)


@pytest.mark.parametrize(
    "lookup",
    [
        'take(%table, %i, axis=0, mode="raise")',
        "gather(%table, %i, axis=0)",
        "gather_nd(%table, expand_dims(%i, axis=0))",
        "adv_index((%table, %i))",
    ],
)
def test_an_index_is_checked_though_every_element_is_the_same(lookup):
    witnesses = Witnesses(f"""def @main(%x: float32, %i: Tensor[(n), int64]) {{
        let %table = broadcast_to(%x, shape=[4]); {lookup} }}""")
    witnesses.agree(np.float32(2), np.arange(37) % 8 - 4)
    for bad in ([4], [0] * 20 + [-5] + [0] * 20):
        witnesses.refuse(np.float32(2), np.array(bad), match="out of range")


@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_nothing_is_taken_from_an_empty_table_of_ones(mode):
    witnesses = Witnesses(f"""def @main(%x: Tensor[(n), float32], %i: Tensor[(m), int64]) {{
        take(ones_like(%x), %i, axis=0, mode="{mode}") }}""")
    witnesses.agree(floats(3), np.arange(9))
    witnesses.refuse(floats(0), np.arange(9))
