"""Resizing and grid sampling."""

import numpy as np
import pytest

import relayvm
from tests.frontend.onnx.nodes import Fixed, check_node, floats, integers
from tests.frontend.oracle import ints, model_of, normal

TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.sample(8)
def test_resize_by_scales(mode, transform):
    scales = Fixed(floats(1, 1, 0.7, 2.5))
    check_node(
        "Resize",
        normal(1, 2, 10, 5),
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode=transform,
    )


@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_by_whole_factors(rounding, transform):
    x, scales = integers("uint8", 1, 2, 5, 4), Fixed(floats(1, 1, 2, 4))
    check_node(
        "Resize", x, None, scales, nearest_mode=rounding, coordinate_transformation_mode=transform
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_to_sizes_given_at_run_time(mode):
    check_node("Resize", normal(1, 2, 23, 6), None, None, ints(1, 2, 5, 9), mode=mode, antialias=1)


def test_opset_11_leaves_inputs_out_by_making_them_empty():
    nothing = Fixed(floats())
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    check_node(
        "Resize", normal(1, 2, 4, 5), nothing, nothing, ints(1, 2, 7, 3), opset=11, **attributes
    )


@pytest.mark.parametrize("stored", [Fixed, lambda scales: scales])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_10(mode, stored):
    check_node("Resize", normal(1, 2, 7, 5), stored(floats(1, 1, 0.6, 1.5)), mode=mode, opset=10)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample(mode):
    check_node("Upsample", normal(1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
    check_node("Upsample", normal(1, 2, 3, 4), floats(1, 1, 3, 2), mode=mode, opset=9)


def test_simple_scales_keep_sizes_symbolic():
    graph = 'g (float[n, 3, h, w] x) => (float[] y) { y = Resize(x, "", scales) }'
    module = relayvm.import_model(model_of(graph, scales=floats(1, 1, 2, 0.5)))
    n, _, h, w = module["main"].params[0].shape
    assert module["main"].body.shape == (n, 3, 2 * h, w // 2)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.sample(9)
def test_grid_sample(mode, padding_mode, align_corners):
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_node("GridSample", normal(2, 2, 5, 4), normal(2, 3, 6, 2), opset=16, **attributes)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_linear_resizing_truncates_integers(dtype):
    x = integers(dtype, 1, 2, 4, 5, low=0 if dtype == "uint8" else -100, high=100)
    check_node("Resize", x, None, Fixed(floats(1, 1, 2, 4)), mode="linear")


@pytest.mark.parametrize("stored", [Fixed, np.asarray])
@pytest.mark.parametrize("width", [5, 12])
def test_scales_that_change_no_size_change_nothing(width, stored):
    check_node(
        "Resize", normal(1, 1, 4, width), None, stored(floats(1, 1, 1.1, 1.1)), mode="linear"
    )
