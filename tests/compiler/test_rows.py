"""Reductions and row normalisations, at lengths around the vector width."""

import numpy as np
import pytest

from tests.compiler.test_products import EDGES
from tests.compiler.witnesses import Witnesses, call, launches, module_of, tensor


def spelled_layer_norm(x, axis):
    centered = x - call("mean", x, axis, True)
    return centered / call("sqrt", call("mean", centered * centered, axis, True) + 1e-5)


NORMS = {
    "softmax": lambda x, axis: call("nn.softmax", x, axis),
    "log_softmax": lambda x, axis: call("nn.log_softmax", x, axis),
    "standardize": lambda x, axis: call("nn.standardize", x, [axis]),
    "spelled": spelled_layer_norm,
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", NORMS)
def test_a_normalisation_shares_a_kernel_with_its_neighbours(name, axis):
    x, y = tensor("x", "n", "m"), tensor("y", "n", "m")
    total = x + y
    witnesses = Witnesses(module_of([x, y], total, NORMS[name](total, axis) * y), levels=[3])
    assert axis == 0 or launches(witnesses.optimised) == 1
    for edge in EDGES:
        witnesses.agree_at(n=3, m=edge)
        witnesses.agree_at(n=edge, m=17)


@pytest.mark.parametrize("length", EDGES)
@pytest.mark.parametrize("name", NORMS)
@pytest.mark.sample(8)
def test_rows_of_a_fixed_length(name, length):
    x = tensor("x", length, length)
    Witnesses(module_of([x], NORMS[name](x, 1), NORMS[name](x, 0)), levels=[3]).agree_at()


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [1, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64"])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
@pytest.mark.sample(10)
def test_reductions(name, dtype, axes):
    x = tensor("x", "a", "b", "c", dtype=dtype)
    witnesses = Witnesses(module_of([x], call(name, x, axes)), levels=[3])
    for edge in EDGES:
        witnesses.agree_at(a=edge, b=2, c=3)
        witnesses.agree_at(a=2, b=edge, c=17)
        witnesses.agree_at(a=3, b=2, c=edge)


def test_a_nan_in_any_lane_reaches_the_result():
    x = tensor("x", "n", "n")
    results = [call(name, x, axis) for name in ("max", "min", "argmax") for axis in (0, 1)]
    witnesses = Witnesses(module_of([x], *results), levels=[3])
    largest, *_ = witnesses.agree(np.where(np.eye(37), np.nan, 1).astype(np.float32))
    assert np.isnan(largest).all()
