import numpy as np
import pytest

import relayvm
from tests.frontend.tensorflow.oracle import case, check, each, normal, tf, traced

PADS = [[0, 0], [2, 0], [1, 3], [0, 0]]


def first(x):
    return tf.transpose(x, [0, 3, 1, 2])


def channel_first(function):
    """What `function` would give with channels first, for which the CPU may have no kernel."""
    return lambda x: first(function(tf.transpose(x, [0, 2, 3, 1])))


def plain(x):
    w = normal(3, 2, 4, 5)
    return [
        tf.nn.conv2d(x, w, (2, 3), "SAME"),
        tf.nn.conv2d(x, w, 1, PADS),
        tf.nn.conv2d(x, w, 1, "SAME", dilations=(2, 3)),
        tf.nn.conv2d(x, normal(1, 1, 2, 6), 2, "VALID"),
    ]


def depthwise(x):
    def convolve(multiplier, strides, padding, **more):
        return tf.raw_ops.DepthwiseConv2dNative(
            input=x, filter=normal(3, 2, 4, multiplier), strides=strides, padding=padding, **more
        )

    return [
        convolve(1, [1, 2, 2, 1], "SAME"),
        convolve(2, [1] * 4, "EXPLICIT", explicit_paddings=np.ravel(PADS).tolist()),
    ]


def transposed(x, like):
    sizes = tf.raw_ops.Shape(input=like)
    spread = tf.raw_ops.Conv2DBackpropInput
    common = {"out_backprop": x, "strides": [1, 2, 2, 1]}
    return [
        spread(input_sizes=sizes, filter=normal(3, 4, 2, 4), padding="SAME", **common),
        spread(input_sizes=[6, 7], filter=normal(2, 1, 3, 4), padding="VALID", **common),
        tf.raw_ops.DepthwiseConv2dNativeBackpropInput(
            input_sizes=sizes, filter=normal(3, 3, 2, 2), padding="SAME", **common
        ),
    ]


def spread_by(filters, dilation):
    return lambda x: tf.nn.conv2d_transpose(x, filters, [2, 5, 6, 2], 1, "SAME", dilations=dilation)


def with_gaps(filters):
    """The filters that a dilation of 2 stands for."""
    return np.kron(filters, np.float32([[1, 0], [0, 0]])[..., None, None])[:-1, :-1]


def generic(x):
    return tf.raw_ops.Conv(
        input=x, filter=normal(3, 2, 4, 5), strides=[1, 2, 1, 1], padding="SAME", batch_dims=2
    )


def patches(x):
    return [
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME"),
        tf.image.extract_patches(x, [1, 3, 3, 1], [1, 3, 3, 1], [1] * 4, "VALID"),
    ]


CASES = [
    case(
        "BiasAdd BiasAddV1",
        lambda x, b: [
            tf.nn.bias_add(x, b),
            tf.nn.bias_add(x, b, "NCHW"),
            tf.raw_ops.BiasAddV1(value=x, bias=b),
        ],
        normal(2, 3, 4, 3),
        normal(3),
    ),
    case("Conv2D", plain, normal(2, 8, 7, 4), fixed=[(0, 3)]),
    case(
        "Conv2D",
        lambda x: tf.nn.conv2d(x, normal(3, 2, 4, 5), 2, "SAME", "NCHW"),
        normal(2, 4, 6, 7),
        reference=channel_first(lambda x: tf.nn.conv2d(x, normal(3, 2, 4, 5), 2, "SAME")),
    ),
    case(
        "Conv3D",
        lambda x, w: tf.nn.conv3d(x, w, [1, 2, 1, 2, 1], "SAME"),
        normal(1, 4, 3, 5, 2),
        normal(2, 3, 2, 2, 3),
        fixed=[1],
    ),
    case("Conv", generic, normal(2, 3, 6, 5, 4)),
    case("DepthwiseConv2dNative", depthwise, normal(2, 8, 7, 4)),
    case(
        "Conv2DBackpropInput DepthwiseConv2dNativeBackpropInput",
        transposed,
        normal(2, 3, 4, 4),
        normal(2, 5, 8, 2),
    ),
    case(
        "Conv2DBackpropInput",
        spread_by(normal(3, 2, 2, 4), 2),
        normal(2, 5, 6, 4),
        reference=spread_by(with_gaps(normal(3, 2, 2, 4)), 1),
    ),
    case(
        "Conv3DBackpropInputV2",
        lambda x: tf.nn.conv3d_transpose(x, normal(2, 3, 1, 3, 2), [1, 4, 5, 2, 3], 2, "SAME"),
        normal(1, 2, 3, 1, 2),
    ),
    case(
        "Dilation2D",
        lambda x: tf.nn.dilation2d(x, normal(3, 2, 3), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
        normal(2, 6, 5, 3) - 4,
    ),
    case("ExtractImagePatches", patches, normal(2, 7, 8, 3)),
    case(
        "ExtractVolumePatches",
        lambda x: tf.extract_volume_patches(x, [1, 2, 1, 3, 1], [1, 2, 1, 2, 1], "SAME"),
        normal(1, 3, 2, 6, 2),
    ),
]


@pytest.mark.sample(6)
@each(CASES)
def test_convolution(case):
    case.check()


def test_same_padding_follows_each_size():
    feeds = [[normal(1, height, width, 2)] for height, width in [(1, 2), (6, 7), (8, 9)]]
    check(lambda x: tf.nn.conv2d(x, normal(4, 2, 2, 3), (2, 3), "SAME"), *feeds)


def test_a_transposed_convolution_refuses_sizes_that_do_not_fit():
    def spread(x, sizes):
        return tf.nn.conv2d_transpose(x, normal(3, 3, 2, 4), sizes, 2, "SAME")

    def feed(*sizes):
        return [normal(1, 3, 2, 4), np.int32(sizes)]

    wrong = [feed(1, 7, 4, 2), feed(2, 6, 4, 2), feed(1, 6, 4, 3)]
    check(spread, feed(1, 6, 4, 2), feed(1, 5, 3, 2), fixed=[1], refused=wrong)


def test_a_stride_over_the_batch_is_refused():
    def convolve(x):
        return tf.nn.conv2d(x, normal(1, 1, 2, 2), [2, 1, 1, 1], "VALID")

    with pytest.raises(relayvm.Error, match="strides must be 1 for the batch"):
        relayvm.import_model(traced(convolve, [normal(2, 3, 3, 2)], dynamic=True))
