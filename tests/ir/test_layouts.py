"""Calls in layouts that no definition knows, against the same calls in plain ones."""

import numpy as np
import pytest

import relayvm as relay

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.normal(size=(1, 8, 5, 6)).astype("float32")
FILTERS = RANDOM.normal(size=(4, 8, 3, 3)).astype("float32")


def run(expr, kind="debug"):
    return relay.create_executor(kind).evaluate(expr).numpy()


def in_blocks(image):
    batch, channels, height, width = image.shape
    return np.moveaxis(image.reshape(batch, channels // 4, 4, height, width), 2, -1)


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        (relay.nn.max_pool2d, {"pool_size": 2, "strides": 2}),
        (relay.nn.global_avg_pool2d, {}),
        (relay.image.resize2d, {"size": (7, 3)}),
    ],
)
def test_an_image_in_blocks(op, attrs):
    found = run(op(relay.const(in_blocks(IMAGE)), layout="NCHW4c", **attrs))
    np.testing.assert_allclose(found, in_blocks(run(op(relay.const(IMAGE), **attrs))), atol=1e-6)


def test_a_convolution_in_blocks_from_text():
    module = relay.parse("""
        def @main(%x: Tensor[(?, 2, 5, 6, 4), float32], %w: Tensor[(2, 8, 3, 3, 2), float32]) {
          nn.conv2d(%x, %w, data_layout="NCHW4c", kernel_layout="OIHW2o")
        }""")
    filters = np.moveaxis(FILTERS.reshape(2, 2, 8, 3, 3), 1, -1)
    found = relay.create_executor("vm", module).evaluate()(in_blocks(IMAGE), filters).numpy()
    plain = run(relay.nn.conv2d(IMAGE, FILTERS))
    np.testing.assert_allclose(found, in_blocks(plain), atol=1e-5)


def test_depthwise_filters_with_their_outputs_along_i():
    filters = FILTERS.transpose(2, 3, 1, 0)  # Four for each of the eight channels.
    found = relay.nn.conv2d(IMAGE, relay.const(filters), groups=8, kernel_layout="HWOI")
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ijcm->ncmhw", windows, filters).reshape(1, 32, 3, 4)
    np.testing.assert_allclose(run(found), expected, atol=1e-5)
