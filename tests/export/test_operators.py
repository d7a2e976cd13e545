"""Each operator's samples, exported, agree with its reference in ONNX Runtime."""

import math
import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import relayvm
from relayvm import dtypes
from relayvm.errors import ExecutionError, TypeCheckError, UnsupportedError
from relayvm.ir.expr import Function, Var
from relayvm.ir.module import IRModule
from relayvm.ir.op import get_op
from relayvm.ir.traversal import post_order
from relayvm.ir.types import UNIT, TensorType, walk_type
from tests.export.runtime import check, flat, nodes, runner
from tests.frontend.oracle import onnxruntime
from tests.ops.samples import assert_agree, sample_calls

_errors = onnxruntime.capi.onnxruntime_pybind11_state

# ONNX allows these, but ONNX Runtime has no kernel, so ONNX's own evaluator runs them.
NO_FLOAT64_KERNEL = "Acos|Acosh|Asin|Asinh|Atan|Atanh|Cosh|Erf|Sinh|Tan"
# ONNX Runtime refuses an empty image or row for these.
NEEDS_ELEMENTS = "Conv|ConvInteger|MaxPool|AveragePool|LayerNormalization"


def dtypes_of(function):
    return {t.dtype for t in walk_type(function.checked_type) if isinstance(t, TensorType)}


class Erf(OpRun):
    """The evaluator's own rounds to float32."""

    def _run(self, x):
        return (np.vectorize(math.erf, otypes=[x.dtype])(x),)


def evaluator(model):
    run = ReferenceEvaluator(model, new_ops=[Erf]).run
    names = [port.name for port in model.graph.input]
    return lambda *args: run(None, dict(zip(names, args, strict=True)))


def exported(function):
    model = relayvm.to_onnx(function)
    try:
        run = runner(model)
    except _errors.NotImplemented as error:
        assert "float64" in dtypes_of(function)
        assert re.search(rf"for ({NO_FLOAT64_KERNEL})\(", str(error))
        return evaluator(model)
    # ONNX Runtime cannot exchange bfloat16 with NumPy.
    return evaluator(model) if "bfloat16" in dtypes_of(function) else run


def assert_right(run, call, values):
    data = call.draw(values)
    try:
        expected = flat(call.expected(data, values))
    except ExecutionError:
        return  # ONNX's own operators make their own checks.
    try:
        with np.errstate(all="ignore"):
            found = run(*data)
    except (_errors.Fail, _errors.InvalidArgument, _errors.RuntimeException) as error:
        assert any(array.size == 0 for array in (*data, *expected)), error
        assert re.search(rf"running ({NEEDS_ELEMENTS}) node", str(error))
    else:
        assert_agree(found, expected)


def refusal(call):
    """Why a sample cannot be exported, if it cannot."""
    function = call.function({})
    if function.body.checked_type == UNIT:
        return "needs an output"
    used = {dtype for node in post_order(function) for dtype in dtypes_of(node)}
    return None if used.isdisjoint(dtypes.NARROW) else "use a wider dtype"


@pytest.mark.sample(120)
@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
def test_one_export_serves_every_size(call):
    if reason := refusal(call):
        with pytest.raises(UnsupportedError, match=reason):
            relayvm.to_onnx(call.function({}))
        return
    run = exported(call.function({}))
    for values in call.assignments():
        assert_right(run, call, values)


@pytest.mark.sample(60)
@pytest.mark.parametrize("call", sample_calls(), ids=lambda call: call.id)
def test_fixed_sizes(call):
    for values in [] if refusal(call) else call.assignments():
        try:
            function = call.function(values)
        except TypeCheckError:
            continue
        assert_right(exported(function), call, values)


def apply(name, *arrays, **attrs):
    params = [Var(f"x{i}", TensorType([None] * x.ndim, x.dtype.name)) for i, x in enumerate(arrays)]
    return check(IRModule.from_expr(Function(params, get_op(name)(*params, **attrs))), arrays)


SPECIAL = np.array(
    [0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, 1e-30, 3e9, -1e30, np.inf, -np.inf, np.nan],
    np.float32,
)


@pytest.mark.parametrize(
    "name",
    [
        "round",
        "round_even",
        "trunc",
        "sign",
        "expm1",
        "log1p",
        "isnan",
        "isinf",
        "isfinite",
        "nn.relu",
        "sort",
    ],
)
def test_halves_infinities_and_nan(name):
    apply(name, SPECIAL)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_ascend", [False, True])
def test_sorting_tells_the_largest_float_from_infinity(dtype, is_ascend):
    info = np.finfo(dtype)
    edges = np.array([np.inf, info.max, np.inf, info.smallest_subnormal], dtype)
    apply("argsort", np.concatenate([SPECIAL, edges, -edges, SPECIAL]), is_ascend=is_ascend)


@pytest.mark.parametrize("name", ["maximum", "minimum", "floor_divide", "not_equal", "less_equal"])
def test_pairs_of_special_floats(name):
    apply(name, SPECIAL[:, None], SPECIAL)


SPECIAL_ROWS = (
    np.random.default_rng(0).choice([*SPECIAL[-5:], -np.inf, -np.inf], (60, 3)).astype("f")
)


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "nn.log_softmax"])
def test_rows_with_infinities_and_nan(name):
    apply(name, SPECIAL_ROWS, axis=1)
    apply(name, SPECIAL_ROWS.T, axis=0)


@pytest.mark.parametrize("attrs", [{}, {"padding": 1}, {"strides": 2, "ceil_mode": True}])
def test_max_pooling_keeps_infinities_and_nan(attrs):
    apply("nn.max_pool2d", SPECIAL_ROWS.reshape(1, 4, 5, 9), pool_size=(2, 2), **attrs)


@pytest.mark.parametrize("name", ["nn.max_pool2d", "nn.avg_pool2d"])
def test_a_window_that_does_not_fit_gives_nothing(name):
    apply(name, np.ones((1, 1, 2, 4), "float32"), pool_size=(3, 3), strides=2)


@pytest.mark.parametrize("how", ["max", "min"])
def test_scattering_keeps_nan(how):
    data, *updates = SPECIAL_ROWS.T
    places, updates = np.arange(120) % 60, np.concatenate(updates)
    apply("scatter_elements", data, places, updates, reduction=how)
    apply("scatter_nd", data, places[None], updates, mode=how)


@pytest.mark.parametrize("has_threshold", [False, True])
def test_boxes_with_nan_scores(has_threshold):
    boxes = np.float32([[[n // 2, 0, n // 2 + 1, 1] for n in range(len(SPECIAL))]])
    operands = boxes, SPECIAL[None, None], np.array(9), np.array(0.5, "f"), np.array(0, "f")
    apply("vision.select_boxes", *operands, use_score_threshold=has_threshold)


@pytest.mark.parametrize(
    ("scores", "side", "min_score", "kept"),
    [
        (np.float64([1, 1 + 1e-12]), np.float32(1), np.float32(0), [1]),
        (np.float32([1, 1]), np.float32(1), np.float64(1 - 1e-12), [0]),
        (np.float32([2, 1]), np.float64(0.5 + 1e-12), np.float32(0), [0]),
        (np.float32([np.finfo("f").max, np.inf]), np.float32(1), None, [1]),
    ],
)
def test_boxes_are_compared_in_their_own_precision(scores, side, min_score, kept):
    boxes = np.array([[[0, 0, 1, 1], [0, 0, 1, side]]], side.dtype)
    limits = (
        np.array(9),
        np.array(0.5, "f"),
        np.array(np.float32(0) if min_score is None else min_score),
    )
    operands = boxes, scores[None, None], *limits
    model = apply("vision.select_boxes", *operands, use_score_threshold=min_score is not None)
    assert runner(model)(*operands)[0][:, 2].tolist() == kept


def test_a_determinant_does_not_overflow_on_the_way():
    matrix = np.diag(np.float32([1e30, 1e30, 1e-30, 3e-30]))
    assert_agree(runner(apply("det", matrix))(matrix), (np.array(3, "float32"),))


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_to_the_largest_integer_is_empty(end):
    apply("strided_slice", SPECIAL, begin=[-1], end=[end], strides=[-1])


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
def test_casts_saturate(dtype):
    apply("cast", SPECIAL, dtype=dtype)


def extremes(dtype):
    low, high = dtypes.limits(dtype)
    return np.array([low, low + 3, high // 2 + 1, high - 1, high, 1, 2, 7, low // 3 or 5], dtype)


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
@pytest.mark.parametrize(
    "name",
    [
        "add",
        "multiply",
        "divide",
        "floor_divide",
        "mod",
        "floor_mod",
        "maximum",
        "minimum",
        "less",
        "equal",
        "left_shift",
        "right_shift",
        "bitwise_xor",
    ],
)
def test_integers_are_exact_up_to_their_limits(name, dtype):
    values = extremes(dtype)
    apply(name, values[:, None], values[values != 0])


@pytest.mark.parametrize("dtype", dtypes.INTEGERS)
@pytest.mark.parametrize(
    "name", ["negative", "abs", "sum", "prod", "max", "min", "argmax", "sort", "cumsum"]
)
def test_integer_rows_are_exact_up_to_their_limits(name, dtype):
    apply(name, extremes(dtype))


@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_take_handles_any_index(mode):
    apply("take", SPECIAL, extremes("int64"), axis=0, mode=mode)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_the_bits_of_floats(bits):
    real, word = f"float{bits}", f"uint{bits}"
    drawn = np.random.default_rng(bits).integers(0, 2**bits, 2000, word)
    info = np.finfo(real)
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp)).astype(real)
    edges = np.concatenate([powers, np.nextafter(powers, 0), np.array([np.inf, info.max], real)])
    floats = np.concatenate([drawn.view(real), edges, -edges])
    apply("reinterpret", floats, dtype=word)

    words = Var("words", TensorType([None], word))
    run = runner(relayvm.to_onnx(get_op("reinterpret")(words, dtype=real)))
    np.testing.assert_array_equal(run(floats.view(word))[0].view(word), floats.view(word))


@pytest.mark.parametrize(
    ("name", "shapes", "op_type"),
    [
        ("nn.conv2d", [(1, 2, 5, 5), (3, 2, 3, 3)], "Conv"),
        ("nn.dense", [(2, 3), (4, 3)], "MatMul"),
        ("nn.avg_pool2d", [(1, 2, 5, 5)], "AveragePool"),
        ("nn.layer_norm", [(2, 3), (3,), (3,)], "LayerNormalization"),
        ("multiply", [(2, 1), (3,)], "Mul"),
    ],
)
def test_what_onnx_has_is_one_node(name, shapes, op_type):
    rng = np.random.default_rng(0)
    model = apply(name, *(rng.normal(size=shape).astype("float32") for shape in shapes))
    assert len(nodes(model.graph, op_type)) == 1
    assert not nodes(model.graph, "Gather")


def test_a_size_from_data_is_compared_without_overflow():
    text = 'def @main(%x: Tensor[(n), int8], %k: int64) { dyn.topk(%x, %k, ret_type="values") }'
    check(text, *((np.int8([1, 3, 2]), np.int64(k)) for k in (-(2**63), 0, 2)))
