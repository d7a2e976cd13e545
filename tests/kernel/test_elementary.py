"""Each elementary function's error over the whole range of floats, against wider arithmetic."""

import numpy as np
import pytest

from relayvm.compiler.target import parse_target
from relayvm.target import PROCESSORS
from tests.compiler.processors import runner
from tests.compiler.witnesses import call, module_of, tensor

HERE = parse_target("llvm").processor

# The bound, in units in the last place, and NumPy's function.
UNARY = {
    "sin": (2.5, np.sin),
    "cos": (2.5, np.cos),
    "tan": (4, np.tan),
    "asin": (3, np.arcsin),
    "acos": (3, np.arccos),
    "atan": (2.5, np.arctan),
    "sinh": (3, np.sinh),
    "cosh": (3, np.cosh),
    "tanh": (8, np.tanh),
    "asinh": (3, np.arcsinh),
    "acosh": (3, np.arccosh),
    "atanh": (3, np.arctanh),
    "exp": (2, np.exp),
    "expm1": (2.5, np.expm1),
    "log": (2, np.log),
    "log1p": (2, np.log1p),
    "log2": (2, np.log2),
    "log10": (2, np.log10),
}
BINARY = {"power": (1, np.power), "atan2": (3, np.arctan2)}
EDGES = [0, 0.5, 1, 2, 3, 10, 1000, 88.7, 89.4, 709.7, 710.4, 745, 2.0**24 + 2, np.inf, np.nan]


def compiled(name, dtype, count, processor=HERE):
    params = [tensor(f"x{number}", "n", dtype=dtype) for number in range(count)]
    return runner(module_of(params, call(name, *params)), processor)


def numbers(dtype, count, seed=0):
    """Any bits, every moderate scale, and the neighbours of 1 and of multiples of a right angle."""
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    bits = np.frombuffer(random.bytes(count * limits.bits // 8), dtype)
    moderate = 2.0 ** random.uniform(-12, 22, count)
    near_one = 1 + random.standard_normal(count) * 2.0 ** -random.uniform(0, limits.nmant, count)
    angles = np.pi / 2 * np.floor(2.0 ** random.uniform(0, 21, count))
    edges = [*EDGES, limits.max, limits.tiny, limits.smallest_subnormal]
    sizes = np.concatenate([edges, moderate, near_one, angles, random.uniform(0, 3, count)])
    return np.concatenate([sizes.astype(dtype), -sizes.astype(dtype), bits])


def assert_within(found, exact, bound):
    nearest = exact.astype(found.dtype)
    is_plain = np.isfinite(nearest) & (exact != 0)
    np.testing.assert_array_equal(found[~is_plain], nearest[~is_plain])
    assert (np.signbit(found) == np.signbit(exact))[exact == 0].all()
    steps = np.spacing(np.minimum(abs(nearest), np.finfo(found.dtype).max * 0.99))
    assert (abs(found - exact) / steps)[is_plain].max() <= bound


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_number(name, dtype):
    (bound, exact), x = UNARY[name], numbers(dtype, 30_000)
    assert_within(compiled(name, dtype, 1)(x), exact(x.astype(np.longdouble)), bound)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BINARY)
def test_a_function_of_two(name, dtype):
    (bound, exact), few = BINARY[name], numbers(dtype, 30)
    x, y = (each.ravel() for each in np.meshgrid(few, few))
    wanted = exact(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within(compiled(name, dtype, 2)(x, y), wanted, bound)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_answers_are_exact(dtype):
    whole = np.arange(11, dtype=dtype)
    for base, logarithm in ((2, "log2"), (10, "log10")):
        powers = np.array([base**n for n in range(11)], dtype)
        assert (compiled("power", dtype, 2)(whole * 0 + base, whole) == powers).all()
        assert (compiled(logarithm, dtype, 1)(powers) == whole).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["asinh", "expm1", "acos"])
def test_on_arm(name):
    (bound, exact), x = UNARY[name], numbers("float32", 40)
    run = compiled(name, "float32", 1, PROCESSORS[-1])
    assert_within(run(x), exact(x.astype(np.longdouble)), bound)
