import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

ARITHMETIC = "Sum Prod Max Min Mean EuclideanNorm"
WHOLE = np.int32([[-7, 2, 2], [4, -3, 4]])
WITH_NAN = np.float32([[1, np.nan, 3], [-np.inf, 0, 2]])


def reductions(names, x, *axes):
    def function(x):
        return [
            getattr(tf.raw_ops, name)(input=x, axis=tf.constant(axis, "int32"), keep_dims=keep)
            for name in names.split()
            for axis, keep in zip(axes, (False, True, False), strict=False)
        ]

    return case(names, function, x)


def positions(x):
    return [tf.argmax(x, 1), tf.argmin(x, -2, "int32"), tf.argmin(x, 1)]


def totals(x):
    return [
        function(x, axis, exclusive=exclusive, reverse=reverse)
        for function in (tf.cumsum, tf.math.cumprod)
        for axis, exclusive, reverse in [(0, False, False), (-1, True, False), (1, True, True)]
    ]


def composed(x):
    return [
        tf.reduce_logsumexp(50 * x, 1),
        tf.math.reduce_variance(x, 0),
        tf.math.reduce_std(x),
        tf.norm(x, axis=1),
        tf.nn.l2_loss(x),
        tf.math.cumulative_logsumexp(x, 1, exclusive=True, reverse=True),
    ]


CASES = [
    reductions(ARITHMETIC, normal(2, 3, 4), -1, [2, 0], []),
    reductions(ARITHMETIC, WHOLE, 1),
    reductions(ARITHMETIC, np.float32(-2), []),
    reductions("Sum Prod Max Min Mean", normal(2, 0), 1),
    reductions("Max Min", WITH_NAN, 1),
    reductions("All Any", WHOLE > 0, 0, [0, 1], []),
    case("ArgMax ArgMin", positions, WHOLE),
    case("ArgMax ArgMin", positions, WITH_NAN),
    case("Cumsum Cumprod", totals, normal(3, 4)),
    case("Cumsum Cumprod", lambda x: [tf.cumsum(x), tf.math.cumprod(x, 1)], WHOLE),
    case("L2Loss CumulativeLogsumexp", composed, normal(3, 4)),
]


@each(CASES)
def test_reduction(case):
    case.check()


def test_axes_that_are_known_only_at_run_time():
    def function(x, axis, pair):
        return [tf.reduce_sum(x, pair), tf.argmax(x, axis), tf.cumsum(x, axis)]

    def feed(axis, *pair):
        return [normal(2, 3, 4), np.int32(axis), np.int32(pair)]

    check(function, feed(0, 1, 2), feed(-1, -1, 0), fixed=[2], refused=[feed(3, 0, 1)])
