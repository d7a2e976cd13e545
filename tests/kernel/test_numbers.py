"""What kernels compute at the edges of each kind of number."""

import itertools
import math

import numpy as np
import pytest
from scipy import special

from relayvm import dtypes, vm
from relayvm.ir.interpreter import interpret
from tests.compiler.witnesses import Witnesses, call, module_of, tensor


def kernel(name, dtype):
    x = tensor("x", "n", dtype=dtype)
    runner = vm.VirtualMachine(vm.compile(module_of([x], call(name, x))))
    return lambda values: runner.run(values).numpy()


def assert_same(got, want):
    """Zeros must have the same sign. Any NaN is as good as another."""
    got, want = np.asarray(got).astype(float), np.asarray(want).astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


FUNCTIONS = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": special.erf}
MAX_ULPS = {"exp": 2, "log": 2, "tanh": 8, "erf": 8}


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_accuracy_over_all_of_float32(name):
    function = kernel(name, "float32")
    x = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
    got, exact = function(x), FUNCTIONS[name](x.astype(float))
    nearest = exact.astype(np.float32)
    is_finite = np.isfinite(nearest)
    assert_same(got[~is_finite], nearest[~is_finite])
    ulps = abs(got - exact)[is_finite] / np.spacing(abs(nearest[is_finite]))
    assert ulps.max() <= MAX_ULPS[name]

    edges = np.array([0, -0.0, np.inf, -np.inf, np.nan, -200], np.float32)
    assert_same(function(edges), FUNCTIONS[name](edges))


@pytest.mark.parametrize("half", dtypes.HALVES)
@np.errstate(all="ignore")
def test_every_half_widens_exactly(half):
    values = np.arange(2**16).astype(np.uint16).view(dtypes.to_numpy(half))
    for result in compiled_and_folded(values, "float32"):
        assert_same(result, values)


@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("half", dtypes.HALVES)
@np.errstate(all="ignore")
def test_narrowing_rounds_once_to_the_nearest(half, wide):
    values = np.arange(2**16).astype(np.uint16).view(dtypes.to_numpy(half)).astype(float)
    finite = np.unique(values[np.isfinite(values)])
    below, above = finite[:-1], finite[1:]
    middle = ((below + above) / 2).astype(wide)
    is_even = below.astype(dtypes.to_numpy(half)).view(np.uint16) % 2 == 0
    x = [values.astype(wide), np.nextafter(middle, -np.inf), middle, np.nextafter(middle, np.inf)]
    want = np.concatenate([values, below, np.where(is_even, below, above), above])
    for result in compiled_and_folded(np.concatenate(x), half):
        np.testing.assert_array_equal(result.astype(float), want)


def compiled_and_folded(values, dtype):
    x = tensor("x", "n", dtype=values.dtype.name)
    module = module_of([x], call("cast", x, dtype))
    return vm.VirtualMachine(vm.compile(module)).run(values).numpy(), interpret(module, values)


@pytest.mark.parametrize("target", dtypes.INTEGERS)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_float_saturates_as_an_integer(source, target):
    powers = [sign * 2.0**bits for sign in (1, -1) for bits in (7, 8, 15, 16, 31, 32, 63, 64)]
    x = np.array([*powers, 0.9, -0.9, -1.5, 1e30, np.inf, -np.inf, np.nan], source)
    x = np.concatenate([x, np.nextafter(x, 0)])
    low, high = dtypes.limits(target)
    want = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()]
    for result in compiled_and_folded(x, target):
        assert result.tolist() == want


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# On Python's integers, which do not wrap. A negative shift counts as a huge one.
ON_INTEGERS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": toward_zero,
    "mod": lambda a, b: a - toward_zero(a, b) * b,
    "floor_divide": lambda a, b: a // b,
    "floor_mod": lambda a, b: a % b,
    "maximum": max,
    "less": lambda a, b: a < b,
    "left_shift": lambda a, b: a << (b if 0 <= b < 64 else 64),
    "right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_wrap_and_never_trap(dtype):
    low, high = dtypes.limits(dtype)
    edges = {low, low + 1, -7, -1, 0, 1, 2, 7, 8, 31, 32, 63, 64, high - 1, high}
    pairs = [(a, b) for a, b in itertools.product(edges, edges - {0}) if min(a, b) >= low]
    a, b = tensor("a", "n", dtype=dtype), tensor("b", "n", dtype=dtype)
    module = module_of([a, b], *(call(name, a, b) for name in ON_INTEGERS))
    results = Witnesses(module, levels=[3]).agree(*np.array(pairs, dtype).T)
    for result, exact in zip(results, ON_INTEGERS.values(), strict=True):
        assert result.tolist() == [(exact(*pair) - low) % (high - low + 1) + low for pair in pairs]


@pytest.mark.parametrize("name", ["left_shift", "divide"])
def test_a_position_may_be_an_operand(name):
    x = tensor("x", 8, dtype="int64")
    positions = call("strided_slice", call("iota", 5000, "int64"), [0], [8])
    rest = call("strided_slice", call(name, x, positions), [int(name == "divide")], [8])
    module = module_of([x], call("nn.pad", rest, 0, [(8 - rest.shape[0], 0)]))
    values = np.full(8, 840)
    want = values << np.arange(8) if name == "left_shift" else [0, *(840 // np.arange(1, 8))]
    assert vm.VirtualMachine(vm.compile(module)).run(values).numpy().tolist() == list(want)
