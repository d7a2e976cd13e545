"""Each dot's portable meaning is the plain sum of products, on a processor with no instruction."""

from unittest import mock

import numpy as np
import pytest

from relayvm import vm
from relayvm.kernel.dots import DOTS, Dot
from tests.compiler.witnesses import call, module_of, tensor


@pytest.mark.parametrize("dot", DOTS.values(), ids=DOTS)
def test_the_meaning_is_exact_over_the_whole_range(dot):
    rng = np.random.default_rng(0)
    rows, panels = (rng.integers(-(2**31), 2**31, s, "int32") for s in ((3, 5), (1, 1, 5, 16)))
    x, w = tensor("x", *rows.shape, dtype="int32"), tensor("w", *panels.shape, dtype="int32")
    with mock.patch.object(Dot, "instruction", lambda *_: None):
        exe = vm.compile(module_of([x, w], call("vm.packed_matmul", x, w, 16, "", dot.depth)))
    left = rows.view(dot.left).reshape(3, 5, -1).astype(int)
    right = panels.view(dot.right).reshape(5, 16, -1).astype(int)
    expected = np.einsum("rkp,kcp->rc", left, right).astype("int32")
    np.testing.assert_array_equal(vm.VirtualMachine(exe).run(rows, panels).numpy(), expected)
