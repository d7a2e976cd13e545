import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf
from tests.frontend.tensorflow.test_convolution import channel_first


def planar(x):
    return [
        tf.nn.max_pool2d(x, (3, 2), (2, 3), "SAME"),
        tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 0], [2, 1], [0, 0]]),
        tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        tf.nn.avg_pool2d(x, (3, 4), 2, "SAME"),
        tf.nn.avg_pool2d(x, 2, 1, "VALID"),
    ]


def with_argmax(x):
    return [
        tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=flag)
        for flag in (False, True)
    ]


def given_window(x, ksize):
    return tf.raw_ops.MaxPoolV2(input=x, ksize=ksize, strides=[1, 2, 1, 1], padding="SAME")


CASES = [
    case("MaxPool AvgPool", planar, normal(2, 8, 7, 4) - 2),
    case(
        "AvgPool",
        lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME", "NCHW"),
        normal(2, 3, 6, 5),
        reference=channel_first(lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME")),
    ),
    case(
        "MaxPool3D AvgPool3D",
        lambda x: [tf.nn.max_pool3d(x, 2, 2, "SAME"), tf.nn.avg_pool3d(x, (3, 1, 2), 2, "SAME")],
        normal(1, 4, 3, 5, 2),
    ),
    case("MaxPoolWithArgmax", with_argmax, normal(2, 6, 5, 3)),
    case("MaxPoolV2", lambda x: given_window(x, [1, 3, 2, 1]), normal(2, 6, 5, 3)),
]


@each(CASES)
def test_pooling(case):
    case.check()


def test_a_window_may_come_at_run_time():
    good, other, bad = (
        [normal(2, 6, 5, 3), np.int32(ksize)]
        for ksize in ([1, 3, 2, 1], [1, 1, 4, 1], [2, 1, 1, 1])
    )
    check(given_window, good, other, fixed=[1], refused=[bad])
