"""Normalisations, softmax and dropout, at the opsets where their meanings differ."""

import numpy as np
import pytest

import relayvm
from tests.frontend.onnx.nodes import Fixed, check_node
from tests.frontend.oracle import check, model_of, normal


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization_scales_groups_and_later_channels(opset, count):
    weights = normal(2, count)
    check_node("GroupNormalization", normal(2, 6, 3, 4), *weights, num_groups=2, opset=opset)


@pytest.mark.parametrize(("shape", "attributes"), [((3,), {}), ((3, 4), {"spatial": 0})])
def test_batch_normalization_7(shape, attributes):
    check_node(
        "BatchNormalization", normal(2, 3, 4), *abs(normal(4, *shape)), opset=7, **attributes
    )


@pytest.mark.parametrize("opset", [7, 9])
def test_five_outputs_meant_training_even_if_they_are_not_read(opset):
    x, weights = normal(4, 2, 3), abs(normal(4, 2))
    check_node("BatchNormalization", x, *map(Fixed, weights), outputs=5, opset=opset)
    graph = (
        "g (float[n, 2, 3] x) => (float[] y) { y, a, b, c, d = BatchNormalization(x, s, t, m, v) }"
    )
    check(model_of(graph, opset, **dict(zip("stmv", weights, strict=True))), {"x": x})


@pytest.mark.parametrize("opset", [7, 10, 12])
def test_the_mask_of_dropout(opset):
    check_node("Dropout", normal(2, 3), outputs=2, opset=opset)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_flattens_before_opset_13(op_type, opset):
    check_node(op_type, normal(2, 3, 4), axis=1, opset=opset)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_keeps_a_row_of_zeros(p):
    check_node("LpNormalization", normal(3, 4) * np.float32([[1], [0], [1]]), p=p, opset=13)


def test_lrn():
    check_node("LRN", normal(2, 7, 3, 3), size=3, alpha=0.7, bias=1.5, opset=13)


def test_simplified_layer_normalization():
    check_node("SimplifiedLayerNormalization", normal(2, 3, 8), normal(8), epsilon=0.1, opset=14)


def test_dropout_in_training_is_refused():
    graph = "g (float[n] x) => (float[n] y) { y = Dropout(x, ratio, training) }"
    with pytest.raises(relayvm.UnsupportedError, match="evaluation mode"):
        relayvm.import_model(model_of(graph, ratio=np.float32(0.5), training=True))
