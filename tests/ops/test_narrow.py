"""The 8-, 6-, 4- and 2-bit dtypes, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import relayvm
from relayvm import dtypes, vm
from relayvm.ir.expr import Constant, Function, Tuple, Var
from relayvm.ir.module import IRModule
from relayvm.ir.types import TensorType
from relayvm.ops import elementwise, reduction, shape


def compiled(build, dtype):
    x = Var("x", TensorType(["n"], dtype))
    return vm.VirtualMachine(vm.load(vm.compile(Function([x], build(x))).save()))


def every_value(dtype):
    info = ml_dtypes.finfo if dtype in dtypes.NARROW_FLOATS else ml_dtypes.iinfo
    return np.arange(2 ** info(dtype).bits, dtype="uint8").view(dtypes.to_numpy(dtype))


def assert_same_values(got, want):
    assert got.dtype == want.dtype
    got, want = got.astype(float), want.astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("dtype", dtypes.NARROW)
def test_every_value_widens_exactly(dtype):
    values = every_value(dtype)
    got = compiled(lambda x: x.astype("float32"), dtype).run(values).numpy()
    assert_same_values(got, values.astype("float32"))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", dtypes.NARROW)
def test_floats_round_as_in_ml_dtypes(dtype, source):
    exact = every_value(dtype).astype(float)
    exact = np.unique(exact[np.isfinite(exact)])
    beyond = np.outer([1, -1], [0, 1e-42, 1e38, np.inf, *exact[-1] * np.linspace(1, 1.5, 113)])
    edges = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, beyond.ravel()]).astype(source)
    values = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    got = compiled(lambda x: x.astype(dtype), source).run(values).numpy()
    with np.errstate(all="ignore"):
        assert_same_values(got, values.astype(dtypes.to_numpy(dtype)))


@pytest.mark.parametrize("dtype", dtypes.NARROW)
def test_folding_agrees_with_the_kernel(dtype):
    floats = np.array([np.nan, -np.nan, -300, -2.5, -0.0, 0.3, 1.5, 7, 1e9], "float32")
    for values in (floats, floats[:-1].astype("float16"), np.arange(-20, 20), every_value("int4")):
        both = compiled(
            lambda x, known=values: Tuple([x.astype(dtype), Constant(known).astype(dtype)]),
            values.dtype.name,
        )
        assert_same_values(*(result.numpy() for result in both.run(values)))


def test_narrow_tensors_are_moved_and_kept_as_constants():
    values = every_value("float8_e5m2")
    join = compiled(lambda x: shape.concatenate([Constant(values[:40]), x]), "float8_e5m2")
    want = np.concatenate([values[:40], values[::-3]])
    assert join.run(values[::-3]).numpy().tobytes() == want.tobytes()


def test_a_narrow_scalar_survives_the_text_format():
    module = IRModule.from_expr(Function([], Constant(np.array(-3, ml_dtypes.int4))))
    data = relayvm.parse(module.astext())["main"].body.data
    assert (data.dtype.name, int(data)) == ("int4", -3)


@pytest.mark.parametrize(
    "build", [lambda x: x + x, lambda x: x < x, elementwise.exp, reduction.max_, reduction.mean]
)
def test_arithmetic_is_refused(build):
    with pytest.raises(relayvm.TypeCheckError, match="not defined for float8_e4m3fn"):
        build(Var("x", TensorType([3], "float8_e4m3fn")))


def test_python_numbers_are_not_rounded_silently():
    with pytest.raises(relayvm.InputError, match="array of float4_e2m1fn"):
        compiled(lambda x: x, "float4_e2m1fn").run([5])
