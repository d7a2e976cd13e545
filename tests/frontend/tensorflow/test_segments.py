import numpy as np
import pytest

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

raw = tf.raw_ops
KINDS = ("Sum", "Prod", "Min", "Max")
SORTED = [f"Segment{kind}" for kind in (*KINDS, "Mean")]
UNSORTED = [f"UnsortedSegment{kind}" for kind in KINDS]
COUNTED = [f"Segment{kind}V2" for kind in KINDS]
SPARSE = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]
SPARSE_COUNTED = [f"{name}WithNumSegments" for name in SPARSE]


def i32(*values):
    return np.array(values, np.int32)


def each_of(names, *parameters):
    def function(*inputs):
        return [getattr(raw, name)(**dict(zip(parameters, inputs, strict=True))) for name in names]

    return function


def named(names, parameters, *inputs, **options):
    return case(" ".join(names), each_of(names, *parameters), *inputs, **options)


PLAIN = ("data", "segment_ids")
WITH_COUNT = (*PLAIN, "num_segments")
IDS = i32(1, 1, 3, 3, 3)
CASES = [
    named(SORTED, PLAIN, normal(5, 2), IDS),
    named(SORTED, PLAIN, i32(-3, -4, 7, 1, 2), IDS),
    named(UNSORTED, WITH_COUNT, normal(2, 3, 2), i32((2, -1, 0), (2, 2, -5)), np.int32(4)),
    # The CPU has these only under XLA.
    named(
        *(COUNTED, WITH_COUNT, i32(-3, -4, 7, 1, 2), IDS, np.int32(5)),
        reference=tf.function(each_of(COUNTED, *WITH_COUNT), jit_compile=True),
    ),
    named(SPARSE, (*PLAIN, "indices"), normal(4, 2), IDS, i32(3, 0, 0, 1, 3)),
    named(
        SPARSE_COUNTED, (*WITH_COUNT, "indices"), normal(4, 2), IDS, np.int32(6), i32(3, 0, 0, 1, 3)
    ),
]


@each(CASES)
def test_segments(case):
    case.check()


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (tf.math.segment_sum, [i32(-1, 0), i32(1, 0)]),
        (lambda x, ids: tf.math.unsorted_segment_sum(x, ids, 2), [i32(0, 2)]),
    ],
)
def test_wrong_ids_fail_as_in_tensorflow(function, wrong):
    refused = [(normal(2), ids) for ids in wrong]
    for feed in refused:
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(*feed)
    check(function, (normal(2), i32(0, 1)), (normal(0), i32()), refused=refused)
