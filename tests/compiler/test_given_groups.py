"""Functions that come marked `Primitive`, as in text that TVM has fused."""

import numpy as np
import pytest

import relayvm
from relayvm import transform, vm
from relayvm.ir.interpreter import interpret
from tests.ops.samples import assert_agree

MATRIX = "Tensor[(n, 4), float32]"
X = np.arange(12, dtype=np.float32).reshape(3, 4) / 5


def check(text):
    module = relayvm.parse(text)
    assert_agree(vm.VirtualMachine(vm.compile(module, opt_level=0)).run(X), interpret(module, X))


@pytest.mark.parametrize(
    "body",
    [
        "%p",
        "1f",
        "%p + %x",
        "(%p, exp(%p))",
        "if (True) { %p } else { exp(%p) }",
        "exp(sort(%p))",
        'einsum((%p, %p), equation="ij,kj->ik")',
        "split(%p, indices_or_sections=2, axis=1).0",
        "split(%p, indices_or_sections=2, axis=1)",
        'on_device(%p, virtual_device="cpu")',
    ],
)
def test_a_group_that_no_schedule_takes(body):
    check(f"def @main(%x: {MATRIX}) {{ fn (%p: {MATRIX}, Primitive=1) {{ {body} }}(%x) }}")


@pytest.mark.parametrize("mark", ["1", "n"])
def test_a_marked_function_that_has_a_name(mark):
    function = f"(%p: {MATRIX}, Primitive={mark}) {{ exp(%p) }}"
    check(f"def @main(%x: {MATRIX}) {{ let %f = fn {function}; %f(%f(%x)) }}")
    check(f"def @f{function} def @main(%x: {MATRIX}) {{ @f(%x) }}")


def test_true_groups_stay_whole():
    module = relayvm.parse(f"def @main(%x: {MATRIX}) {{ sum(exp(%x) * %x, axis=1) }}")
    assert vm.compile(transform.FuseOps()(module), opt_level=0).stats["kernels"] == 1
