"""Nothing recurses over a graph's depth."""

import sys

import numpy as np
import pytest

import relayvm as relay
from relayvm import vm


@pytest.mark.parametrize("length", [1_500, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_long_chain_prints_parses_and_compiles(length):
    assert sys.getrecursionlimit() < length
    x = last = relay.var("x", shape=("n",), dtype="int64")
    given = expected = np.arange(5)
    for _ in range(length // 2):
        last, expected = last * 3 + x, expected * 3 + given  # Both wrap.
    module = relay.IRModule.from_expr(relay.Function([x], last))
    parsed = relay.parse(module.astext())
    assert relay.structural_equal(parsed, module)
    found = vm.VirtualMachine(vm.compile(parsed)).run(given)
    np.testing.assert_array_equal(found.numpy(), expected)
