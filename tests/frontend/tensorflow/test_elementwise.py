import math

import numpy as np
import pytest

import relayvm
from tests.frontend.tensorflow.oracle import case, check, each, normal, runners, tf, traced

EDGES = np.float32([-np.inf, -7.25, -2.5, -1, -0.5, 0, 0.1, 0.5, 1, 1.5, 2, 9, np.inf, np.nan])
FINITE = np.float32([-7.25, -2.5, -1, 0.1, 0.5, 1, 3])
WHOLE = np.int32([-7, -3, -1, 1, 2, 6])


def raw(names, *inputs):
    def function(*operands):
        given = dict(zip("xy", operands, strict=False))
        return [getattr(tf.raw_ops, name)(**given) for name in names.split()]

    return case(names, function, *inputs)


def sums(a, b):
    return [tf.add_n([a, b, a]), tf.raw_ops.AccumulateNV2(inputs=[a, b], shape=[2, 3])]


def clip(x, low, high):
    return tf.raw_ops.ClipByValue(t=x, clip_value_min=low, clip_value_max=high)


def near_gelu(x, y):
    root = math.sqrt(0.5)
    return [
        tf.nn.gelu(x),
        tf.nn.gelu(x, approximate=True),
        0.5 * x * tf.math.erfc(-y * root),
        0.5 * x * tf.math.erfc(x * root),
        0.5 * x * tf.math.erfc(-x * 0.7),
        0.4 * x * tf.math.erfc(-x * root),
    ]


CASES = [
    raw("Abs Ceil Floor Neg Reciprocal Inv Round Rint Rsqrt Sign Sqrt Square", EDGES),
    raw("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh", EDGES),
    raw("Erf Erfc Erfinv Exp Expm1 Lgamma Log Log1p Sigmoid", EDGES),
    raw("Abs Neg Round Sign Square", WHOLE),
    raw("Add AddV2 Sub Mul Div RealDiv Maximum Minimum SquaredDifference", EDGES[:, None], EDGES),
    raw("Atan2 Pow DivNoNan MulNoNan Xdivy Xlogy Xlog1py", EDGES[:, None], EDGES),
    raw("FloorDiv FloorMod Mod TruncateDiv TruncateMod", FINITE[:, None], FINITE),
    raw("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum", WHOLE[:, None], WHOLE),
    raw("Pow", WHOLE[:, None], np.int32([0, 1, 5])),
    raw("AddV2 Sub Mul", np.uint8([3, 200]), np.uint8(100)),
    raw("AddV2 Mul", normal(0, 3), normal(3)),
    raw("Mul RealDiv", np.float16([1.5, -3]), np.float16(0.3)),
    case("Pow", lambda x: [x**2, x**3, x**0.5, x**-1, 2**x], FINITE),
    case("AddN AccumulateNV2", sums, normal(2, 3), normal(3, 2).T, fixed=[0, 1]),
    case("ClipByValue", clip, EDGES, np.float32(-1), np.float32(2)),
    case("ClipByValue", clip, WHOLE, WHOLE[::-1].copy(), WHOLE * 0 + 1),
    case("Erfc Mul", near_gelu, 2 * normal(3, 5), normal(5, 3).T),
]


@each(CASES)
def test_elementwise(case):
    case.check()


def test_dividing_an_integer_by_zero_fails():
    check(lambda x, y: x // y, [WHOLE, WHOLE[::-1].copy()], refused=[[WHOLE, 0 * WHOLE]])


def test_gelu_needs_no_erfc():
    module = relayvm.import_model(traced(tf.nn.gelu, [FINITE], dynamic=True))
    assert " erf(" in str(module)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (tf.math.erfc, math.erfc, np.linspace(-5, 26, 311)),
        (tf.math.lgamma, math.lgamma, [*np.linspace(-20.05, 30.05, 502), 1e-300, 1e300, 1, 2]),
    ],
    ids=["erfc", "lgamma"],
)
def test_special_functions_keep_double_precision(function, exact, points):
    x = np.float64(points)
    (got,) = runners(traced(function, [x], dynamic=True))[1](x)
    floor = 0 if exact is math.erfc else 1e-13  # The logarithm passes through 0.
    np.testing.assert_allclose(got, [exact(value) for value in x], rtol=1e-12, atol=floor)
