"""Convolution and pooling, in forms that the standard's own tests leave out."""

import numpy as np
import pytest

from tests.frontend.onnx.nodes import Fixed, check_node, floats
from tests.frontend.oracle import ints, normal


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((3, 3), {"strides": [2, 2], "pads": [1, 0, 1, 2], "output_padding": [1, 0]}),
        ((2, 3), {"strides": [3, 2], "dilations": [2, 2], "group": 2}),
        ((3, 4), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((3, 4), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((3, 3), {"strides": [2, 3], "output_shape": [10, 19]}),
        ((3, 2), {"dilations": [2, 1], "pads": [1, 1, 5, 0], "group": 4}),
    ],
)
def test_conv_transpose(kernel, attributes):
    bias = normal(3 * attributes.get("group", 1))
    weight = Fixed(normal(4, 3, *kernel))
    check_node("ConvTranspose", normal(2, 4, 5, 6), weight, Fixed(bias), **attributes)


def test_deform_conv_with_groups_and_a_mask():
    inputs = normal(2, 4, 5, 6), normal(6, 2, 2, 3), normal(2, 24, 5, 2), normal(6)
    attributes = {"group": 2, "offset_group": 2, "pads": [1, 0, 0, 0], "strides": [1, 2]}
    check_node("DeformConv", *inputs, normal(2, 12, 5, 2), **attributes)


def test_col2im():
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check_node("Col2Im", normal(2, 12, 12), ints(6, 5), ints(3, 2), **attributes)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices_count_over_batch_and_channels(storage_order):
    attributes = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    x = np.round(normal(2, 3, 6, 5))
    check_node("MaxPool", x, outputs=2, storage_order=storage_order, **attributes)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "SAME_UPPER", "ceil_mode": 1},
        {"auto_pad": "VALID"},
        {"auto_pad": "VALID", "ceil_mode": 1},
        {"auto_pad": "VALID", "ceil_mode": 1, "dilations": [2, 2]},
        {"pads": [1, 1, 0, 1], "ceil_mode": 1},
    ],
)
def test_pools(op_type, attributes):
    check_node(op_type, normal(2, 3, 7, 8), kernel_shape=[3, 3], strides=[2, 2], **attributes)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", {"outputs": 2}),
        ("LpPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1, "opset": 11}),
        ("AveragePool", {"count_include_pad": 1, "pads": [0, 1, 0, 0]}),
    ],
)
def test_a_window_may_overhang_an_axis_that_is_too_short(op_type, attributes):
    check_node(op_type, normal(2, 3, 2, 1), kernel_shape=[3, 3], strides=[2, 3], **attributes)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_strides_that_are_longer_than_the_window(auto_pad):
    x, attributes = normal(1, 2, 15, 16), {"strides": [8, 8], "auto_pad": auto_pad}
    check_node("Conv", x, Fixed(normal(3, 2, 2, 2)), **attributes)
    check_node("AveragePool", x, kernel_shape=[2, 2], **attributes)
    check_node("MaxPool", x, kernel_shape=[2, 2], outputs=2, **attributes)


def test_max_roi_pool():
    rois = floats([0, 1, 1, 9, 12], [1, -4, 3, 5.5, 30], [1, 40, 40, 50, 50])
    check_node(
        "MaxRoiPool", normal(2, 3, 8, 7), rois, pooled_shape=[2, 3], spatial_scale=0.5, opset=13
    )


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize(
    "attributes", [{"sampling_ratio": 2}, {}, {"mode": "max", "sampling_ratio": 1}]
)
def test_roi_align_changes_its_default_with_the_opset(opset, attributes):
    rois = floats([1, 1, 9, 12], [-4, 3, 5.5, 30], [3, 3, 3.5, 3.2])
    sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    check_node(
        "RoiAlign", normal(2, 3, 8, 7), rois, ints(1, 0, 1), opset=opset, **sizes, **attributes
    )
