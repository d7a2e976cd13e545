import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

TIES = np.int32([[3, -1, 3, 0, 7], [2, 2, 2, -5, 2]])
ROWS = np.float32([[-1, 0, 0, 4], [1, 2, 3, 3]])
SCORES = np.float32([[1, 3, 3], [1, 2, 3], [1, np.nan, 0], [3, 2, 1], [3, 2, 1], [1, 1, 1]])


def orders(x):
    nth = tf.raw_ops.NthElement
    return [
        *tf.math.top_k(x, 3),
        *tf.math.top_k(x, 0, index_type=tf.int64),
        tf.sort(x, 0),
        tf.argsort(x, direction="DESCENDING"),
        nth(input=x, n=1),
        nth(input=x, n=0, reverse=True),
    ]


def searches(rows, values):
    return [
        tf.searchsorted(rows, values),
        tf.searchsorted(rows, values, "right", tf.int64),
        tf.raw_ops.Bucketize(input=values, boundaries=[0, 2.5, 3]),
        tf.raw_ops.Bucketize(input=tf.cast(values, "int32"), boundaries=[0, 2.5, 3]),
    ]


def in_top(scores, targets):
    return [tf.math.in_top_k(targets, scores, k) for k in (1, 2)]


def distinct_values(x):
    along_none = tf.raw_ops.UniqueV2(x=x, axis=tf.constant([], "int32"))
    return [*tf.unique(x), *tf.unique_with_counts(x, tf.int64), *along_none]


def distinct_slices(x):
    return [*tf.raw_ops.UniqueV2(x=x, axis=[0]), *tf.raw_ops.UniqueWithCountsV2(x=x, axis=[-1])]


CASES = [
    case("TopKV2 NthElement", orders, TIES),
    case("LowerBound UpperBound Bucketize", searches, ROWS, np.float32([[0, -3, 2], [3, 9, 1]])),
    case("InTopKV2", in_top, SCORES, np.int32([2, 1, 0, 3, -1, 2])),
    case("Unique UniqueWithCounts UniqueV2", distinct_values, TIES[0]),
    case("UniqueV2 UniqueWithCountsV2", distinct_slices, TIES),
    case("Unique", tf.unique, normal(0)),
    case("Unique", tf.unique, np.float32([np.nan, 1, np.nan, 0, -0.0])),
]


@each(CASES)
def test_sorting(case):
    case.check()


def test_a_count_that_is_known_only_at_run_time():
    feeds = [[TIES, np.int32(k)] for k in (2, 0, 5, 6, -1)]
    check(tf.math.top_k, *feeds[:3], refused=feeds[3:])
