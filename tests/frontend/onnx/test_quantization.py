"""Quantised operators. Integer results must equal ONNX Runtime's."""

import ml_dtypes
import numpy as np
import pytest

from relayvm import import_model, vm
from tests.frontend.onnx.nodes import SEVEN_BITS, Fixed, check_node, floats, integers
from tests.frontend.oracle import model_of, normal


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_quantize_rounds_halves_to_even_and_saturates(dtype):
    x = np.concatenate([np.arange(-9, 9, dtype="float32") / 4, floats(-1e6, 1e6)])
    check_node("QuantizeLinear", x, np.float32(0.5), np.array(3, dtype))


def test_a_last_block_may_be_short():
    scale, zero = abs(normal(3, 3, 2)) + 0.1, integers("int8", 3, 3, 2)
    attributes = {"axis": 1, "block_size": 4}
    check_node("QuantizeLinear", normal(3, 10, 2) * 9, scale, zero, **attributes)
    check_node("DequantizeLinear", integers("int8", 3, 10, 2), scale, zero, **attributes)


def test_stored_4_bit_weights():
    weight, zero = (
        integers("int8", *shape, low=-8, high=8).astype(ml_dtypes.int4) for shape in ((5, 3), (5,))
    )
    check_node("DequantizeLinear", Fixed(weight), normal(5), Fixed(zero), axis=0)


@pytest.mark.parametrize(
    ("nodes", "codes", "scales"),
    [
        ("w = DequantizeLinear(codes, scales)  y = MatMul(x, w)", (512, 512), (512,)),
        (
            "y = com.microsoft.MatMulNBits<K=512, N=512, block_size=32>(x, codes, scales)",
            (512, 16, 16),
            (512, 16),
        ),
    ],
)
def test_dequantised_float16_weights_take_two_bytes_each(nodes, codes, scales):
    model = model_of(
        f"g (float16[n, 512] x) => (float16[n, 512] y) {{ {nodes} }}",
        opset=21,
        codes=integers("uint8", *codes),
        scales=normal(*scales, dtype="float16"),
    )
    assert len(vm.compile(import_model(model)).save()) < 2.5 * 512 * 512


@pytest.mark.parametrize("x", [normal(3, 50), abs(normal(7)), -abs(normal(7)), floats(0, 0)])
def test_dynamic_quantize_linear(x):
    check_node("DynamicQuantizeLinear", x, outputs=3)


@pytest.mark.parametrize(
    ("left", "right", "zero"),
    [
        ((2, 5, 70), (70, 19), (19,)),
        ((2, 5, 9), (2, 9, 3), ()),
        ((9,), (9, 3), ()),
        ((4, 9), (9,), ()),
    ],
)
def test_mat_mul_integer(left, right, zero):
    b, b_zero = (Fixed(integers("int8", *shape, **SEVEN_BITS)) for shape in (right, zero))
    check_node("MatMulInteger", integers("uint8", *left), b, np.uint8(131), b_zero)


def test_q_linear_mat_mul_with_a_scale_for_each_column():
    a = integers("uint8", 2, 5, 9), np.float32(0.02), np.uint8(120)
    b = integers("int8", 9, 4, **SEVEN_BITS), floats(0.01, 0.02, 0.03, 0.04), np.zeros(4, "int8")
    check_node("QLinearMatMul", *a, *map(Fixed, b), np.float32(0.07), np.uint8(128))


def test_conv_integer_pads_with_the_zero_point():
    x, weight = integers("uint8", 2, 4, 5, 6), integers("uint8", 6, 2, 3, 3)
    check_node(
        "ConvInteger", x, Fixed(weight), np.uint8(77), np.uint8(130), pads=[1, 2, 1, 0], group=2
    )


def test_q_linear_conv_with_a_scale_for_each_filter():
    x = integers("uint8", 1, 3, 6, 6), np.float32(0.02), np.uint8(120)
    weight = integers("int8", 2, 3, 3, 3, **SEVEN_BITS), floats(0.01, 0.03), np.zeros(2, "int8")
    rest = np.float32(0.09), np.uint8(128), np.int32([900, -4000])
    check_node("QLinearConv", *x, *map(Fixed, weight + rest), auto_pad="SAME_UPPER", strides=[2, 1])
