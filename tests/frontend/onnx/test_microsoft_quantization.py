"""The quantised operators of ONNX Runtime's own domain, against it and against NumPy."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

from tests.frontend.onnx import nodes
from tests.frontend.onnx.nodes import SEVEN_BITS, Fixed, floats, integers
from tests.frontend.oracle import assert_same, ints, normal, reference, runners

check_node = partial(nodes.check_node, domain="com.microsoft")
node_model = partial(nodes.node_model, domain="com.microsoft")
either_way = pytest.mark.parametrize("stored", [True, False], ids=["stored", "given"])


def held(stored, *values):
    return [Fixed(x) if stored and x is not None else x for x in values]


def steps(scale, zero, dtype="uint8"):
    """A scale and a zero point, which is given as for uint8."""
    return np.float32(scale), np.array(zero - 128 * (dtype == "int8"), dtype)


def real(codes, scale, zero):
    return (codes.astype("float32") - zero) * scale


def coded(values, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(values / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def narrow(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return integers("int8", *shape, low=limits.min, high=limits.max + 1).astype(dtype)


def check_value(want, op_type, *inputs, **attributes):
    """For what ONNX Runtime cannot run, or only approximates."""
    model, feed = node_model(op_type, *inputs, hides_sizes=True, **attributes)
    for run in runners(model):
        assert_same(run(feed), [want])


def check_near(distance, op_type, *inputs, **attributes):
    model, feed = node_model(op_type, *inputs, hides_sizes=True, **attributes)
    want = reference(model, feed)[0]
    for run in runners(model):
        got = run(feed)[0]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert abs(got.astype(float) - want).max() <= distance


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int8"])
def test_quantize_and_dequantize(dtype):
    scale, zero = floats(1e-4, 0.5, 0.01), integers(dtype, 3)
    check_node("QuantizeLinear", normal(2, 3, 5) * 9, Fixed(scale), Fixed(zero), axis=1)
    check_node("DequantizeLinear", integers(dtype, 2, 3, 5), scale, zero)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_quantize_and_dequantize_4_bits(dtype):
    x, scale, zero = normal(3, 5) * 4, floats(0.2, 0.5, 1), narrow(dtype, 3)
    check_node("DequantizeLinear", Fixed(narrow(dtype, 3, 5)), scale, Fixed(zero), axis=0)
    limits = ml_dtypes.iinfo(dtype)
    want = np.clip(np.rint(x / scale[:, None]) + zero.astype(int)[:, None], limits.min, limits.max)
    check_value(want.astype(dtype), "QuantizeLinear", x, scale, Fixed(zero), axis=0)


@pytest.mark.parametrize(("dtype", "stored"), [("uint8", True), ("int8", True), ("int8", False)])
@pytest.mark.parametrize(("op_type", "function"), [("Add", np.add), ("Mul", np.multiply)])
def test_binary(op_type, function, dtype, stored):
    a, b = integers(dtype, 2, 3, 19), integers(dtype, 3, 1)
    p, q, r = steps(0.0213, 120, dtype), steps(0.0171, 97, dtype), steps(0.0333, 131, dtype)
    want = coded(function(real(a, *p), real(b, *q)), *r)
    inputs = a, *held(stored, *p), b, *held(stored, *q, *r)
    check_node("QLinear" + op_type, *inputs, want=want)


def test_zero_points_may_be_left_out():
    x, scale = integers("int8", 3, 9), Fixed(np.float32(0.0213))
    want = coded(real(x, scale.data, 0) + real(x[::-1], scale.data, 0), 0.037, np.int8(0))
    check_value(want, "QLinearAdd", x, scale, None, x[::-1], scale, None, np.float32(0.037))
    want = coded(1 / (1 + np.exp(-real(x, scale.data, 0))), 0.007, np.int8(0))
    check_value(want, "QLinearSigmoid", x, scale, None, np.float32(0.007))


@pytest.mark.parametrize(("dtype", "stored"), [("uint8", True), ("int8", False)])
@pytest.mark.parametrize(
    ("op_type", "attributes", "function"),
    [
        ("LeakyRelu", {"alpha": 0.3}, lambda x: np.where(x < 0, x * 0.3, x)),
        ("Sigmoid", {}, lambda x: 1 / (1 + np.exp(-x))),
        ("GlobalAveragePool", {"channels_last": 0}, lambda x: x.mean((2, 3), keepdims=True)),
        ("GlobalAveragePool", {"channels_last": 1}, lambda x: x.mean((1, 2), keepdims=True)),
        (
            "AveragePool",
            {"kernel_shape": [7, 5], "channels_last": 0},
            lambda x: x.mean((2, 3), keepdims=True),
        ),
    ],
)
def test_unary(op_type, attributes, function, dtype, stored):
    x, p, r = integers(dtype, 2, 9, 7, 5), steps(0.0213, 120, dtype), steps(0.0071, 77, dtype)
    want = coded(function(real(x, *p)), *r)
    check_node("QLinear" + op_type, x, *held(stored, *p, *r), want=want, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [1, 0, 1, 2]},
        {"pads": [1, 0, 1, 2], "count_include_pad": 1, "channels_last": 1},
        {"ceil_mode": 1, "strides": [2, 2]},
        {"ceil_mode": 1, "strides": [2, 2], "count_include_pad": 1, "pads": [1, 1, 1, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
    ],
)
def test_average_pool(attributes):
    inputs = integers("uint8", 2, 6, 8, 6), *held(True, *steps(0.0213, 120), *steps(0.0171, 99))
    check_node("QLinearAveragePool", *inputs, kernel_shape=[3, 3], **attributes)


def test_max_pool_with_channels_last():
    attributes = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    check_node("NhwcMaxPool", integers("int8", 2, 6, 7, 3), **attributes)


def test_reduce_mean():
    x, p, r = integers("uint8", 2, 9, 7), steps(0.0213, 120), steps(0.0071, 77)
    want = coded(real(x, *p).mean(1), *r)
    check_value(want, "QLinearReduceMean", x, *p, *r, axes=[1], keepdims=0)


@pytest.mark.parametrize(
    ("dtype", "opset", "scale"),
    [("uint8", 13, 1 / 256), ("uint8", 11, 1 / 255), ("int8", 13, 0.007)],
)
def test_softmax(dtype, opset, scale):
    inputs = *steps(0.0613, 120, dtype), *steps(scale, 0, dtype)
    check_node(
        "QLinearSoftmax", integers(dtype, 9, 5, 3), *held(True, *inputs), opset=opset, axis=1
    )


@either_way
def test_where_and_concat(stored):
    a, b, test = integers("uint8", 3, 19), integers("uint8", 1, 19), normal(3, 1) > 0
    p, r = steps(0.0213, 120), steps(0.0171, 97)
    parts = a, *held(stored, *p), b, *held(stored, *r)
    want = coded(np.where(test, real(a, *p), real(b, *r)), *r)
    check_node("QLinearWhere", test, *parts, *held(stored, *r), want=want)
    want = np.concatenate([coded(real(a, *p), *r), b])
    check_node("QLinearConcat", *held(stored, *r), *parts, axis=-2, want=want)


@pytest.mark.parametrize(("channels_last", "stored"), [(1, True), (1, False), (0, True)])
def test_conv(channels_last, stored):
    weight = integers("int8", 6, 2, 3, 3, **SEVEN_BITS), abs(normal(6)) / 99, np.zeros(6, "int8")
    rest = *steps(0.02, 120), *weight, *steps(0.09, 128), integers("int32", 6, low=-999, high=999)
    attributes = {"channels_last": channels_last, "group": 2, "pads": [1, 0, 1, 2]}
    check_node("QLinearConv", integers("uint8", 2, 4, 5, 4), *held(stored, *rest), **attributes)


def test_mat_mul_of_float8():
    a, b = (np.round(normal(*s) * 2).astype(ml_dtypes.float8_e4m3fn) for s in ((3, 5), (5, 4)))
    scale, zero = np.float32(0.5), np.zeros((), a.dtype)
    want = (a.astype("float32") @ b.astype("float32") / 2).astype(a.dtype)
    check_value(want, "QLinearMatMul", a, *held(True, scale, zero, b, scale, zero, scale, zero))


@pytest.mark.parametrize(
    ("left", "right", "columns", "stored", "requantizes", "attributes"),
    [
        ("uint8", "int8", (7,), True, True, {"transB": 1, "alpha": 1.0}),
        ("uint8", "uint8", (), True, False, {"transA": 1, "alpha": 0.5}),
        ("int8", "int8", (7,), False, True, {"transA": 1, "transB": 1, "alpha": 0.5}),
    ],
)
def test_gemm(left, right, columns, stored, requantizes, attributes):
    limits = SEVEN_BITS if right == "int8" else {}
    a, b, c = integers(left, 5, 37), integers(right, 37, 7, **limits), np.int32(normal(7) * 999)
    p, r = steps(0.02, 120, left), steps(0.3, 99, left) if requantizes else ()
    scale, zero = np.float32(abs(normal(*columns)) / 99), integers(right, *columns, **limits)
    total = ((a.astype(int) - p[1]) @ (b.astype(int) - zero) + c).astype("float32")
    factor = attributes["alpha"] * p[0] * scale
    want = coded(total * (factor / r[0]), 1, r[1]) if requantizes else total * factor
    a, b = (x.T if attributes.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    check_node("QGemm", a, *held(stored, *p, b, scale, zero, c, *r), want=want, **attributes)


@pytest.mark.parametrize(
    ("shape", "columns", "stored"),
    [((37, 7), (7,), True), ((37, 7), (), False), ((2, 37, 7), (2, 1, 7), True)],
)
def test_products_to_float(shape, columns, stored):
    b, zero = (integers("int8", *s, **SEVEN_BITS) for s in (shape, columns))
    scale, bias = np.float32(abs(normal(*columns)) / 99), normal(7)
    check_node("DynamicQuantizeMatMul", normal(2, 5, 37), *held(stored, b, scale, zero, bias))
    a, (a_scale, a_zero) = integers("uint8", 2, 5, 37), steps(0.02, 120)
    total = (a.astype(int) - a_zero) @ (b.astype(int) - zero)
    want = total.astype("float32") * (a_scale * scale)
    b, scale, zero = held(stored, b, scale, zero)
    check_node("MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, want=want)


@pytest.mark.parametrize(("left", "right"), [((5,), ()), ((), (5, 1)), ((2, 5, 1), (5,))])
def test_the_scales_of_a_product_to_float_broadcast_over_it(left, right):
    a, b = integers("uint8", 2, 5, 9), Fixed(integers("int8", 9, 5, **SEVEN_BITS))
    check_node("MatMulIntegerToFloat", a, b, normal(*left), normal(*right))


def test_sums_of_full_bytes_never_saturate():
    a, b, one = np.full((3, 64), 255, "uint8"), np.full((64, 5), -128, "int8"), np.float32(1)
    want = np.full((3, 5), 64 * 255 * -128, "float32")
    check_value(want, "MatMulIntegerToFloat", a, Fixed(b), one, one)


@either_way
def test_mat_mul_integer_16(stored):
    a, b = integers("int16", 2, 3, 9), integers("int16", 9, 4)
    check_node("MatMulInteger16", a, *held(stored, b), want=(a.astype(int) @ b).astype("int32"))


@pytest.mark.parametrize(("columns", "stored"), [((), True), ((24,), True), ((), False)])
def test_attention(columns, stored):
    weight, zero = (integers("int8", *s, **SEVEN_BITS) for s in ((8, 24), columns))
    scale = np.float32(abs(normal(*columns)) / 99)
    weight, bias, scale, zero = held(stored, weight, normal(24), scale, zero)
    x, (x_scale, x_zero) = integers("uint8", 2, 3, 8), steps(0.01, 120)
    inputs = x, weight, bias, x_scale, scale, np.int32([5, 4]), x_zero, zero, normal(2, 2, 2, 2, 4)
    check_node("QAttention", *inputs, outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize(("dtype", "has_segments"), [("uint8", True), ("int8", False)])
def test_embed_layer_normalization(dtype, has_segments):
    ids, segments = (integers("int32", 2, 5, low=0, high=high) for high in (11, 2))
    tables = [integers(dtype, *s) for s in ((11, 8), (7, 8), (2, 8))] + [*integers(dtype, 2, 8)]
    scales, zeros = [*abs(normal(5)) / 99], [*integers(dtype, 5)]
    if not has_segments:
        segments = tables[2] = scales[2] = zeros[2] = None
    mask = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    inputs = *held(has_segments, *tables), mask, *held(has_segments, *scales, *zeros)
    check_node("QEmbedLayerNormalization", ids, segments, *inputs, outputs=2)


def lstm_inputs(sides, columns, stored, lengths=None):
    w, r = (integers("int8", sides, depth, 16, **SEVEN_BITS) for depth in (5, 4))
    scales, zero = abs(normal(2, sides, *columns)) / 99, np.zeros((sides, *columns), "int8")
    rest = held(stored, normal(sides, 12), scales[0], zero, scales[1], zero)
    weights = held(stored, w, r, normal(sides, 32))
    return normal(3, 2, 5), *weights, lengths, *normal(2, sides, 2, 4), *rest


@pytest.mark.parametrize(
    ("direction", "columns", "stored"), [("bidirectional", (16,), True), ("reverse", (), False)]
)
def test_lstm(direction, columns, stored):
    inputs = lstm_inputs(1 + (direction == "bidirectional"), columns, stored)
    check_node("DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=4, direction=direction)


def test_lstm_with_a_sequence_that_ends_early():
    inputs = lstm_inputs(1, (), True, np.int32([3, 1]))
    # ONNX Runtime pads otherwise, so its ranges and its rounding differ a little.
    check_near(1 / 255, "DynamicQuantizeLSTM", *inputs, hidden_size=4)


def n_bits(bits=4, depth=40, block_size=16):
    count = -(-depth // block_size)
    weights = integers("uint8", 5, count, block_size * bits // 8), normal(5, count) / 2**bits
    return weights, {"K": depth, "N": 5, "bits": bits, "block_size": block_size}


@pytest.mark.parametrize(
    ("bits", "zeros", "stored"),
    [
        (4, None, True),
        (4, integers("uint8", 5, 2), True),
        (4, integers("uint8", 10), False),
        (4, normal(5, 3), True),
        (8, None, False),
        (8, integers("uint8", 5, 3), True),
        (2, None, True),
        (2, integers("uint8", 5, 1), True),
    ],
)
def test_mat_mul_n_bits(bits, zeros, stored):
    weights, attributes = n_bits(bits)
    inputs = held(stored, *weights, zeros, None, normal(5))
    check_node("MatMulNBits", normal(2, 3, 40), *inputs, **attributes)


@pytest.mark.parametrize(("is_even", "stored"), [(True, True), (False, True), (True, False)])
def test_mat_mul_n_bits_with_reordered_groups(is_even, stored):
    weights, attributes = n_bits()
    groups = np.arange(40, dtype="int32") // (16 if is_even else 14)
    # With groups, ONNX Runtime ignores zero points that are packed.
    inputs = held(stored, *weights, normal(5, 3), np.random.default_rng(0).permutation(groups))
    check_node("MatMulNBits", normal(3, 40), *inputs, accuracy_level=4, **attributes)


def test_mat_mul_n_bits_with_its_weights_left_out():
    stored = Fixed(np.zeros((0, 2, 8), "uint8")), Fixed(normal(0)), None, None, Fixed(normal(5))
    check_node("MatMulNBits", normal(3, 32), *stored, K=32, N=5, bits=4, block_size=16)


def rounded_product(x, weights, scales, block_size):
    """`x`, in int8 blocks, by 4-bit weights whose zero point is 8."""
    codes = np.stack([weights & 15, weights >> 4], -1).reshape(*scales.shape, -1)
    padding = [(0, 0), (0, -x.shape[1] % block_size)]
    blocks = np.pad(x, padding).reshape(len(x), -1, block_size)
    step = abs(blocks).max(-1, keepdims=True) / 127
    rounded = np.rint(blocks / np.where(step, step, 1)) * step
    return np.einsum("mbk,nbk->mn", rounded, (codes - 8.0) * scales[..., None]).astype("float32")


@pytest.mark.parametrize(("depth", "block_size"), [(64, 32), (40, 16)])
def test_accuracy_level_4_rounds_the_activations(depth, block_size):
    (weights, attributes), x = n_bits(4, depth, block_size), normal(4, depth)
    x[1, :block_size] = 0
    want = rounded_product(x, *weights, block_size)
    check_value(want, "MatMulNBits", x, *held(True, *weights), accuracy_level=4, **attributes)
    check_node("MatMulNBits", x, *held(True, *weights), accuracy_level=4, **attributes)


@pytest.mark.parametrize(
    ("bits", "zeros", "stored", "level"),
    [
        (8, None, True, 4),
        (4, normal(5, 2), True, 4),
        (4, None, False, 4),
        (4, None, True, 3),
    ],
)
def test_activations_are_rounded_only_where_onnx_runtime_does(bits, zeros, stored, level):
    weights, attributes = n_bits(bits, 64, 32)
    inputs = normal(3, 64), *held(stored, *weights, zeros)
    check_node("MatMulNBits", *inputs, accuracy_level=level, **attributes)


def test_rounding_hides_no_nan_or_infinity():
    (weights, attributes), x = n_bits(4, 64, 32), normal(4, 64)
    x[:3, 37] = np.nan, np.inf, -np.inf
    model, feed = node_model(
        "MatMulNBits", x, *held(True, *weights), accuracy_level=4, **attributes
    )
    for run in runners(model):
        assert np.isfinite(run(feed)[0]).sum(1).tolist() == [0, 0, 0, 5]


def test_mat_mul_n_bits_in_float16():
    (weights, scales), attributes = n_bits()
    inputs = normal(3, 40, dtype="float16"), *held(True, weights, scales.astype("float16"))
    check_near(2**-8, "MatMulNBits", *inputs, **attributes)  # A unit in the last place, below 8.


@pytest.mark.parametrize(
    ("kind", "depth", "stored"), [(0, 32, True), (1, 32, True), (0, 21, False), (1, 21, True)]
)
def test_mat_mul_bnb4(kind, depth, stored):
    weights = integers("uint8", (7 * depth + 1) // 2), abs(normal(-(-7 * depth // 16)))
    attributes = {"K": depth, "N": 7, "block_size": 16, "quant_type": kind}
    check_node("MatMulBnb4", normal(2, 3, depth), *held(stored, *weights), **attributes)


def test_mat_mul_bnb4_without_its_transpose():
    weights = held(True, integers("uint8", 7 * 16), abs(normal(14)))
    attributes = {"K": 32, "N": 7, "block_size": 16, "quant_type": 1}
    model, feed = node_model("MatMulBnb4", np.eye(32, dtype="float32"), *weights, **attributes)
    x = normal(3, 7)
    check_value(x @ reference(model, feed)[0].T, "MatMulBnb4", x, *weights, transB=0, **attributes)


IDS = ints([0, 4, -1], [2, 5, -6])  # The last two are out of range, and give zeros.


@pytest.mark.parametrize(
    ("bits", "zeros", "stored"),
    [(4, None, True), (4, (5, 2), False), (8, None, True), (8, (5, 3), True), (2, (5, 1), True)],
)
def test_gather_packed_blocks(bits, zeros, stored):
    table, zeros = integers("uint8", 5, 5 * bits), zeros and integers("uint8", *zeros)
    table, scales, zeros = held(stored, table, normal(5, 3), zeros)
    check_node("GatherBlockQuantized", table, IDS, scales, zeros, bits=bits, block_size=16)


@pytest.mark.parametrize(
    ("dtype", "has_zeros", "gather_axis", "quantize_axis"),
    [(ml_dtypes.uint4, False, 0, 1), (ml_dtypes.int4, True, -1, 0), (ml_dtypes.uint4, True, 1, 1)],
)
def test_gather_blocks_of_4_bits(dtype, has_zeros, gather_axis, quantize_axis):
    blocks = (2, 19, 5) if quantize_axis == 0 else (19, 2, 5)
    zeros = narrow(dtype, *blocks) if has_zeros else None
    table, scales, zeros = held(True, narrow(dtype, 19, 19, 5), normal(*blocks), zeros)
    attributes = {"block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check_node("GatherBlockQuantized", table, np.int32(IDS), scales, zeros, **attributes)


@pytest.mark.parametrize(("scales", "block_size"), [((5, 2), 16), ((5, 1), 0), ((1, 2), 16)])
def test_gather_blocks_of_float8(scales, block_size):
    table, scales = held(True, normal(5, 20).astype(ml_dtypes.float8_e4m3fn), normal(*scales))
    check_node("GatherBlockQuantized", table, IDS, scales, block_size=block_size)
