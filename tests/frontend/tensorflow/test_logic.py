import numpy as np

from tests.frontend.tensorflow.oracle import case, each, interpreted, normal, tf, traced
from tests.frontend.tensorflow.test_elementwise import EDGES, WHOLE, raw

TRUTHS = np.array([True, False])
COMPARISONS = "Equal NotEqual Less LessEqual Greater GreaterEqual"


def selections(rows, mask, x, y):
    old = [tf.raw_ops.Select(condition=each, x=x, y=y) for each in (rows, mask)]
    return [*old, tf.where(mask, x, 0.0), tf.where(rows, x, y)]


def near(x, y):
    return tf.raw_ops.ApproximateEqual(x=x, y=y, tolerance=0.5)


CASES = [
    raw(COMPARISONS, EDGES[:, None], EDGES),
    raw(COMPARISONS, WHOLE, np.int32(-1)),
    raw("IsFinite IsInf IsNan", EDGES),
    raw("LogicalAnd LogicalOr Equal NotEqual", TRUTHS[:, None], TRUTHS),
    raw("LogicalNot", TRUTHS),
    raw("Invert PopulationCount", WHOLE),
    raw("BitwiseAnd BitwiseOr BitwiseXor", WHOLE[:, None], WHOLE),
    raw("LeftShift RightShift", WHOLE[:, None], np.int32([-1, 0, 3, 31, 32, 40])),
    raw("LeftShift RightShift", np.uint8([[1], [200]]), np.uint8([0, 7, 8])),
    case("Equal NotEqual", lambda x, y: [x == y, x != y], WHOLE[:, None], WHOLE),
    case("ApproximateEqual", near, np.float32([1, 1, 1, np.nan]), np.float32([1.25, 1.5, 2, 0])),
    case("Select SelectV2", selections, TRUTHS, np.eye(2, dtype=bool), normal(2, 2), -normal(2, 2)),
]


@each(CASES)
def test_logic(case):
    case.check()


def test_shapes_that_do_not_broadcast_are_unequal():
    inputs = [normal(2), normal(3)]
    concrete = traced(lambda x, y: [x == y, x != y], inputs, dynamic=False)
    assert interpreted(concrete)(*inputs) == [x.numpy() for x in concrete(*inputs)] == [False, True]
