"""Draws cannot equal TensorFlow's, so each case compares facts that hold of any large sample."""

import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, runners, tf, traced

MANY = np.zeros((2, 20000), "float32")


def rounded(statistic):
    """Each statistic here is a multiple of 0.25, and over ten standard errors from a tie."""
    return tf.round(4 * statistic)


def moments(draws):
    draws = tf.cast(draws, "float32")
    return [tf.shape(draws), rounded(tf.reduce_mean(draws)), rounded(tf.reduce_mean(draws**2))]


def uniform(x):
    first, second = (tf.random.uniform(tf.shape(x), seed=seed) for seed in (1, 2))
    is_inside = tf.reduce_all((first >= 0) & (first < 1))
    return [is_inside, rounded(tf.reduce_mean(first)), rounded(tf.reduce_mean(first * second))]


def integers(x):
    small = tf.random.uniform(tf.shape(x), -2, 2, "int32")
    wide = tf.random.uniform(tf.shape(x), -(2**63), 2**63 - 1, "int64")
    return [tf.reduce_min(small), tf.reduce_max(small), *moments(small), *moments(wide % 2)]


def shuffled(x):
    ordered = tf.range(tf.shape(x)[1])
    drawn = tf.random.shuffle(ordered)
    return [tf.sort(drawn), tf.reduce_all(drawn == ordered)]


def classes(x):
    drawn = tf.random.categorical(tf.math.log([[1.0, 0, 3], [2, 2, 0]]), tf.shape(x)[1])
    return [rounded(tf.reduce_mean(tf.cast(drawn == k, "float32"), 1)) for k in range(3)]


CASES = [
    case("RandomUniform", uniform, MANY),
    case("RandomStandardNormal", lambda x: moments(tf.random.normal(tf.shape(x))), MANY),
    case("RandomUniformInt", integers, MANY),
    case("RandomShuffle", shuffled, MANY[:, :50]),
    case("Multinomial", classes, MANY),
]


@each(CASES)
def test_random(case):
    case.check()


def test_each_run_draws_anew():
    for run in runners(
        traced(lambda x: tf.random.uniform([8], seed=1) + x, [np.float32(0)], dynamic=True)
    ):
        assert not np.array_equal(run(np.float32(0)), run(np.float32(0)))


def test_equal_seeds_draw_alike_and_move_on_in_a_loop():
    def iteration(_):
        return tf.stack([tf.random.shuffle(tf.range(30.0), seed=seed) for seed in (1, 1, 2)])

    def likeness(x):
        rows = tf.reshape(tf.map_fn(iteration, x), [-1, 30])
        return tf.reduce_all(rows[:, None] == rows, -1)

    check(likeness, [np.zeros(3, "float32")])
