import numpy as np
import pytest

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

raw = tf.raw_ops
TABLE = tf.Variable(normal(2, 4, 3))


def i32(*values):
    return np.array(values, np.int32)


def gathers(x, indices, axis):
    batched = [raw.GatherV2(params=x, indices=indices, axis=2, batch_dims=n) for n in (1, -1)]
    legacy = raw.Gather(params=x, indices=indices)
    return tf.gather(x, indices, axis=axis), tf.gather(x, 1, axis=-1), batched, legacy


def gathers_nd(x, indices):
    return [tf.gather_nd(x, each) for each in (indices, indices[0], indices[:, :0], indices[:0])]


def from_variable(indices):
    batched = raw.ResourceGather(
        resource=TABLE.handle, indices=indices, dtype=tf.float32, batch_dims=1
    )
    return TABLE.sparse_read(indices), TABLE.gather_nd(indices), batched


def differences(x, y):
    return raw.ListDiff(x=x, y=y), raw.ListDiff(x=x, y=y[:0], out_idx=tf.int64)


CASES = [
    case("Gather GatherV2", gathers, normal(2, 4, 3), i32((1, 0, 1), (0, 0, 1)), np.int32(-2)),
    case("GatherNd", gathers_nd, normal(2, 4, 3), i32((1, 3), (0, 2)), fixed=[(1, 1)]),
    case("ResourceGather ResourceGatherNd", from_variable, i32((1, 0), (0, 1)), fixed=[(0, 1)]),
    case("Where", lambda x: [tf.where(y) for y in (x > 0, x, x > 9, x[0])], normal(3, 4)),
    case("ListDiff", differences, np.float32([5, 1, np.nan, 3, 5]), np.float32([3, np.nan, 1, 1])),
    case("UnravelIndex", tf.unravel_index, i32(0, 22, 41), i32(7, 6), fixed=[1]),
]


@each(CASES)
def test_gathering(case):
    case.check()


@pytest.mark.parametrize("gather", [tf.gather, lambda x, i: tf.gather_nd(x, i[:, None])])
def test_an_index_out_of_range_fails_as_in_tensorflow(gather):
    refused = [(normal(3), i32(-1)), (normal(3), i32(3))]
    for feed in refused:
        with pytest.raises(tf.errors.InvalidArgumentError):
            gather(*feed)
    check(gather, (normal(3), i32(2, 0)), refused=refused)
