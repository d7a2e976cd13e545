import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf


def casts(x):
    return [tf.cast(x, to) for to in ("bool", "int8", "int64", "float16", "float32", "float64")]


def bitcasts(x):
    return [tf.bitcast(x, to) for to in ("int32", "uint8", "int16", "int64")]


CASES = [
    case("Cast", casts, np.float32([-100.7, -0.9, 0, 0.4, 1.5, 2.5, 127])),
    case("Cast", casts, np.int32([-300, -1, 0, 128, 2049])),
    case("Cast", casts, np.array(True)),
    case("Cast", lambda x: tf.cast(tf.cast(x, "bfloat16"), "float32"), normal(9)),
    case("Bitcast", bitcasts, normal(3, 2)),
    case("Bitcast", lambda x: tf.bitcast(x, "float32"), np.uint8([0, 0, 192, 191])),
]


@each(CASES)
def test_casts(case):
    case.check()


def test_a_wider_dtype_needs_all_its_bytes():
    feed, short = np.ones((2, 4), "uint8"), np.ones((2, 1), "uint8")
    check(lambda x: tf.bitcast(x, "int32"), [feed], refused=[[short]])
