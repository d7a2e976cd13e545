"""Opset 6 and before, and the experimental operators of that time."""

import numpy as np
import pytest

from tests.frontend.onnx.nodes import check_node, floats, node_model
from tests.frontend.oracle import assert_same, ints, normal, reference, runners

IMAGES = normal(2, 3, 4, 3)
CHANNELS = [normal(3) + shift for shift in (0, 1, 2, 5)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, -1.0, 3.0]}),
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 3.0}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": -3.0}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 1, 0, 0], "scale": [2, 1]}),
        ("DynamicSlice", [ints(1), ints(-1), ints(2)], {}),
        ("MeanVarianceNormalization", [], {"across_channels": 0, "normalize_variance": 1}),
        ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 0}),
    ],
)
def test_experimental_operators(op_type, inputs, attributes):
    check_node(op_type, IMAGES, *inputs, opset=7, **attributes)


def same(op_type, inputs, old, opset=6, new_inputs=None, **new):
    """An old node, and the node of opset 9 that means the same."""
    before = node_model(op_type, *inputs, opset=opset, **old)
    return pytest.param(
        before, node_model(op_type, *new_inputs or inputs, opset=9, **new), id=op_type
    )


ALONG_CHANNELS = {"broadcast": 1, "axis": 1}
BY_CHANNEL = [IMAGES, normal(3)[:, None, None]]
RECURRENT = [normal(5, 2, 3), normal(1, 8, 3), normal(1, 8, 2)]
PADS = [0, 0, 1, 2, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        same("Sub", [IMAGES, normal(3)], ALONG_CHANNELS, new_inputs=BY_CHANNEL),
        same("Less", [IMAGES, normal(3)], ALONG_CHANNELS, new_inputs=BY_CHANNEL),
        same("Pow", [IMAGES, floats(1, 2, 3)], {"broadcast": 1}),
        same("Mul", [IMAGES, floats(2)], {"broadcast": 1, "consumed_inputs": [0, 0]}, opset=1),
        same("PRelu", [IMAGES, normal(3)], {}, new_inputs=BY_CHANNEL),
        same("Gemm", [normal(2, 3), normal(3, 4), normal(4)], {"broadcast": 1}),
        same("BatchNormalization", [IMAGES, *CHANNELS], {"is_test": 1}),
        same("Dropout", [IMAGES], {"is_test": 1, "ratio": 0.3}),
        same("LSTM", RECURRENT, {"hidden_size": 2, "output_sequence": 1}, hidden_size=2),
        same("Cast", [IMAGES], {"to": "INT32"}, opset=5, to=6),
        same("Concat", [IMAGES, IMAGES], {}, opset=3, axis=1),
        same("Pad", [IMAGES], {"paddings": PADS, "value": 2.0}, opset=1, pads=PADS, value=2.0),
        same(
            "Upsample",
            [IMAGES],
            {"height_scale": 2.0, "width_scale": 3.0},
            new_inputs=[IMAGES, np.float32([1, 1, 2, 3])],
        ),
    ],
)
def test_an_early_form_means_what_the_later_one_does(old, new):
    model, feed = old
    for run in runners(model):
        assert_same(run(feed), reference(*new))
