"""Whole models as ONNX Runtime's quantisers and its optimiser write them, and faulty ones."""

import numpy as np
import onnx
import pytest

import relayvm
from relayvm import dtypes
from relayvm.ir.expr import Call, Constant
from relayvm.ir.traversal import post_order
from relayvm.ops.qnn.conversions import dequantize
from tests.frontend.onnx.nodes import Fixed, integers, node_model
from tests.frontend.oracle import (
    assert_same,
    ints,
    model_of,
    normal,
    onnxruntime,
    reference,
    runners,
)

quantization = pytest.importorskip("onnxruntime.quantization")

IMAGES = {"x": normal(2, 3, 8, 8)}
TOKENS = {"ids": ints([0, 3, 8], [5, 5, 1])}


def image_model():
    """Its means are of odd counts. Others land between two codes, where float noise decides."""
    graph = """g (float[n, 3, 8, 8] x) => (float[n, 5] logits, float[n, 5] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, filters, shifts)
        leaky = LeakyRelu <alpha = 0.2> (c)
        gate = Sigmoid(leaky)
        gated = Mul(leaky, gate)
        total = Add(gated, leaky)
        means = AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (total)
        peaks = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (gated)
        joined = Concat <axis = 1> (means, peaks)
        pooled = GlobalAveragePool(joined)
        rows = Flatten(pooled)
        scores = Gemm <transB = 1> (rows, matrix, bias)
        logits = Relu(scores)
        y = Softmax(logits)
    }"""
    weights = {"filters": normal(4, 3, 3, 3) / 4, "shifts": normal(4), "matrix": normal(5, 8)}
    return model_of(graph, **weights, bias=normal(5))


def text_model():
    graph = """g (int64[t, n] ids) => (float[t, 1, n, 24] y) {
        words = Gather(table, ids)
        mixed = MatMul(words, first)
        states = LSTM <hidden_size = 32> (mixed, w, r)
        scores = MatMul(states, second)
        y = Add(scores, bias)
    }"""
    matrices = {"first": (64, 16), "w": (1, 128, 16), "r": (1, 128, 32), "second": (32, 24)}
    weights = {name: normal(*shape) / 6 for name, shape in matrices.items()}
    return model_of(graph, opset=21, table=normal(9, 64), bias=normal(24), **weights)


def operators(model):
    return {node.op_type for node in model.graph.node}


def optimized(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "fused.onnx")


def check_model(model, feed, *written):
    assert set(written) <= operators(model)
    for run in runners(model):
        assert_same(run(feed), reference(model, feed))


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([IMAGES])

    def get_next(self):
        return next(self.feeds, None)


def quantized_images(folder, form, activations, **extra_options):
    quantization.quantize_static(
        image_model(),
        folder / "model.onnx",
        Samples(),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType[activations],
        extra_options=extra_options,
    )
    return onnx.load(folder / "model.onnx")


def test_static_operators(tmp_path):
    written = "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Softmax"
    model = quantized_images(tmp_path, "QOperator", "QUInt8")
    check_model(model, IMAGES, "QGemm", *("QLinear" + name for name in written))


def test_static_qdq_and_its_optimised_form(tmp_path):
    model = quantized_images(tmp_path, "QDQ", "QUInt8")
    check_model(model, IMAGES, "DequantizeLinear")
    check_model(optimized(model, tmp_path), IMAGES, "QGemm", "QLinearAdd")


def test_static_qdq_of_16_bits(tmp_path):
    model = quantized_images(tmp_path, "QDQ", "QUInt16", UseQDQContribOps=True)
    assert "com.microsoft" in {node.domain for node in model.graph.node}
    want = reference(model, IMAGES)[0]
    for run in runners(model):  # Float sums in another order may end a step or two away.
        assert abs(run(IMAGES)[0] - want).max() < 2.5 * want.max() / 65535


def test_dynamic_and_its_optimised_form(tmp_path):
    quantization.quantize_dynamic(text_model(), tmp_path / "model.onnx", reduce_range=True)
    model = onnx.load(tmp_path / "model.onnx")
    check_model(model, TOKENS, "DynamicQuantizeLSTM", "MatMulInteger")
    check_model(optimized(model, tmp_path), TOKENS, "DynamicQuantizeMatMul")


def test_optimised_floats(tmp_path):
    check_model(optimized(image_model(), tmp_path), IMAGES, "FusedConv", "FusedGemm")


def test_a_layer_normalization_that_was_fused_at_an_old_opset(tmp_path):
    graph = """g (float[n, 8] x) => (float[n, 8] y) {
        mean = ReduceMean <axes = [-1]> (x)
        centred = Sub(x, mean)
        squares = Pow(centred, two)
        variance = ReduceMean <axes = [-1]> (squares)
        positive = Add(variance, epsilon)
        deviation = Sqrt(positive)
        unit = Div(centred, deviation)
        scaled = Mul(unit, w)
        y = Add(scaled, w)
    }"""
    model = model_of(graph, opset=13, two=np.float32(2), epsilon=np.float32(0.01), w=normal(8))
    check_model(optimized(model, tmp_path), {"x": normal(3, 8)}, "LayerNormalization")


def stored_dtypes(model):
    """The dtypes of the codes that each `qnn.dequantize` of constants alone decodes."""
    calls = (e for e in post_order(relayvm.import_model(model)["main"]) if isinstance(e, Call))
    decoders = (call for call in calls if call.op is dequantize)
    return [c.args[0].dtype for c in decoders if all(isinstance(x, Constant) for x in c.args)]


# Rows of a 4-bit table lie halfway between int8 steps so often that level 4 may round them apart.
@pytest.mark.parametrize(
    ("is_symmetric", "level", "quantized", "written"),
    [
        (True, 4, ("MatMul",), "MatMulNBits"),
        (False, None, ("MatMul", "Gather"), "GatherBlockQuantized"),
    ],
)
def test_blocks_of_4_bits(is_symmetric, level, quantized, written):
    quantizers = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    quantizer = quantizers.MatMulNBitsQuantizer(
        text_model(),
        block_size=32,
        is_symmetric=is_symmetric,
        accuracy_level=level,
        op_types_to_quantize=quantized,
    )
    quantizer.process()
    check_model(quantizer.model.model, TOKENS, written)
    assert [dtypes.bits(dtype) for dtype in stored_dtypes(quantizer.model.model)] == [4] * (
        1 + len(quantized)
    )


@pytest.mark.parametrize("kind", ["FP4", "NF4"])
def test_bnb4(kind):
    quantizers = pytest.importorskip("onnxruntime.quantization.matmul_bnb4_quantizer")
    quantizer_type = quantizers.MatMulBnb4Quantizer
    quantizer = quantizer_type(text_model(), getattr(quantizer_type, kind), 64)
    quantizer.process()
    check_model(quantizer.model.model, TOKENS, "MatMulBnb4")
    assert stored_dtypes(quantizer.model.model) == ["uint4"] * 2


def codes(*shape):
    return integers("uint8", *shape)


def scales(*shape):
    return np.ones(shape, "float32")


ONE = scales(), codes()
N_BITS = {"K": 32, "N": 5, "block_size": 16}
# For each operator: its domain, sound inputs, attributes, and what may not replace each input.
SOUND = {
    "QuantizeLinear": (
        "",
        [normal(2, 6), scales(6), codes(6)],
        {},
        {1: [scales(5), scales(2, 6)], 2: [codes(2)]},
    ),
    "DequantizeLinear": (
        "",
        [codes(2, 6), scales(2, 2), codes(2, 2)],
        {"block_size": 4},
        {1: [scales(2, 3), scales(2)], 2: [codes(2, 1), np.zeros((2, 2), "int8")]},
    ),
    "QLinearConv": (
        "",
        [
            codes(1, 2, 4, 4),
            *ONE,
            codes(3, 2, 2, 2),
            scales(3),
            codes(3),
            *ONE,
            np.int32([1, 2, 3]),
        ],
        {},
        {
            1: [scales(2)],
            2: [codes(3)],
            3: [codes(3, 3, 2, 2)],
            4: [scales(2), scales(3, 1)],
            5: [codes(2), np.zeros(3, "int8")],
            6: [scales(3)],
            7: [codes(3)],
            8: [np.int32([1, 2])],
        },
    ),
    "QLinearMatMul": (
        "",
        [codes(1, 4), *ONE, codes(4, 1), *ONE, *ONE],
        {},
        {
            1: [scales(4)],
            2: [codes(4)],
            4: [scales(4), scales(4, 1)],
            5: [codes(3)],
            6: [scales(2)],
        },
    ),
    "QGemm": (
        "com.microsoft",
        [codes(1, 4), *ONE, codes(4, 3), scales(3), codes(3), np.int32([1, 2, 3])],
        {},
        {3: [codes(5, 3)], 4: [scales(4)], 5: [codes(4)], 6: [np.zeros((2, 3), "int32")]},
    ),
    "QLinearAdd": (
        "com.microsoft",
        [codes(2, 3), *ONE, codes(3), *ONE, *ONE],
        {},
        {1: [scales(3)], 5: [codes(3), np.int8(0)], 6: [scales(3)]},
    ),
    "MatMulNBits": (
        "com.microsoft",
        [
            normal(3, 32),
            codes(5, 2, 8),
            scales(5, 2),
            codes(5, 1),
            np.arange(32, dtype="int32") % 2,
        ],
        N_BITS,
        {
            0: [normal(3, 31)],
            1: [codes(5, 2, 16), codes(2, 5, 8), codes(79), integers("int8", 5, 2, 8)],
            2: [scales(2, 5), scales(5), scales(1)],
            3: [codes(5, 2), scales(5, 1)],
            4: [np.zeros(31, "int32"), np.full(32, 2, "int32"), np.full(32, -1, "int32")],
        },
    ),
    "MatMulBnb4": (
        "com.microsoft",
        [normal(3, 32), codes(80), scales(10)],
        {**N_BITS, "quant_type": 1},
        {0: [normal(3, 31)], 1: [codes(160)], 2: [scales(5), scales(1)]},
    ),
    "GatherBlockQuantized": (
        "com.microsoft",
        [codes(5, 16), ints(1), scales(5, 2), codes(5, 1)],
        {"block_size": 16},
        {0: [codes(5, 32)], 2: [scales(5, 1), scales(10)], 3: [codes(5, 2)]},
    ),
}


@pytest.mark.parametrize("op_type", SOUND)
def test_operands_that_do_not_fit_are_blamed_on_their_node(op_type):
    domain, sound, attributes, faults = SOUND[op_type]

    def imported(first, *others):
        model, _ = node_model(op_type, first, *map(Fixed, others), domain=domain, **attributes)
        return relayvm.import_model(model)

    imported(*sound)
    for at, values in faults.items():
        for value in values:
            with pytest.raises(relayvm.TypeCheckError, match=f'at node "the node" .*{op_type}'):
                imported(*sound[:at], value, *sound[at + 1 :])
