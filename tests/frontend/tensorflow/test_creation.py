import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

raw = tf.raw_ops


def filled(x, dims):
    empty = raw.Empty(shape=dims, dtype=tf.int32, init=True)
    alike = raw.ZerosLike(x=x), raw.OnesLike(x=x > 0)
    return tf.fill(dims, x[0, 0]), tf.fill(tf.shape(x)[:0], 7), empty, alike


def ranges(x, stop):
    length = tf.shape(x)[0]
    return tf.range(length), tf.range(length, -3, -2), tf.range(0.5, stop, 0.25), tf.range(2, 2)


def spaced(start, count):
    return [raw.LinSpace(start=start, stop=-1.0, num=n) for n in (count, 1)]


def one_hots(indices, depth):
    return tf.one_hot(indices, depth), tf.one_hot(indices, 3, 5, -5, axis=0)


CASES = [
    case("Fill Empty ZerosLike OnesLike", filled, normal(2, 3), np.int32([3, 2]), fixed=[1]),
    case("Range", ranges, normal(5), np.float32(2.1)),
    case("LinSpace", spaced, np.float32(2.5), np.int32(7)),
    case("OneHot", one_hots, np.int32([[0, -1], [3, 9]]), np.int32(4)),
]


@each(CASES)
def test_creation(case):
    case.check()


def test_a_range_must_lead_to_its_limit():
    refused = [np.int32([3, 0, 1]), np.int32([0, 3, -1]), np.int32([0, 3, 0])]
    check(tf.range, np.int32([0, 7, 3]), np.int32([4, 4, -1]), refused=refused)


def test_a_range_of_floats_has_tensorflows_length():
    feeds = [np.float32([0, tenths / 10, 0.1]) for tenths in range(30)]
    check(tf.range, *feeds, np.float32([1, -1, -0.3]))
