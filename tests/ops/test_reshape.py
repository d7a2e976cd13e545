"""What -1 stands for beside a size that is 0 at run time."""

import numpy as np
import pytest

from relayvm import vm
from relayvm.ir.expr import Function, Var
from relayvm.ir.interpreter import Interpreter
from relayvm.ir.module import IRModule
from relayvm.ir.types import TensorType
from relayvm.ops import dynamic
from relayvm.ops.shape import reshape
from relayvm.sizes import Symbol

N, M, K = map(Symbol.named, "nmk")
X, Y = Var("x", TensorType([N, M, 4], "int8")), Var("y", TensorType([K], "int64"))
CODES = Var("codes", TensorType([2], "int64"))


def shapes(params, body, *inputs):
    module = IRModule.from_expr(Function(params, body))
    compiled = vm.VirtualMachine(vm.compile(module)).run(*inputs)
    return {compiled.numpy().shape, Interpreter(module).invoke("main", *inputs).shape}


@pytest.mark.parametrize(
    ("newshape", "allowzero", "given", "wanted"),
    [
        ((0, -1), False, (0, 3, 4), (0, 12)),
        ((0, -1), False, (0, 0, 4), (0, 0)),
        ((-3, -1), False, (0, 3, 4), (0, 4)),
        ((-1, M), True, (3, 0, 4), (12, 0)),
        ((N, 2, -1), False, (0, 3, 4), (0, 2, 6)),
        ((K, -1), True, (0, 3, 4), (0, 12)),
    ],
)
def test_a_zero_cancels_a_zero(newshape, allowzero, given, wanted):
    inputs = np.zeros(given, "int8"), np.zeros(0, "int64")
    assert shapes([X, Y], reshape(X, newshape, allowzero), *inputs) == {wanted}


@pytest.mark.parametrize("allowzero", [False, True])
def test_a_zero_from_data_cancels_a_zero(allowzero):
    inputs = np.zeros((0, 3, 4), "int8"), np.array([0, -1])
    assert shapes([X, CODES], dynamic.reshape(X, CODES, allowzero), *inputs) == {(0, 12)}
