import numpy as np
import pytest

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

raw = tf.raw_ops


def i32(*values):
    return np.array(values, np.int32)


def scatters(x, indices, updates):
    given = {"indices": indices, "updates": updates}
    kinds = ("Update", "Add", "Sub", "Min", "Max")
    written = [getattr(raw, f"TensorScatter{kind}")(tensor=x, **given) for kind in kinds]
    fresh = tf.scatter_nd(indices, updates, tf.shape(x))
    return written, fresh, raw.ScatterNdNonAliasingAdd(input=x, **given)


def dense(indices, values, validate=True):
    return raw.SparseToDense(
        sparse_indices=indices,
        output_shape=[3, 4][-max(len(indices.shape), 1) :],
        sparse_values=values,
        default_value=-1.0,
        validate_indices=validate,
    )


def from_sparse(indices, values):
    vectors = dense(indices[:, 1], 2.0, validate=False), dense(indices[0, 0], values[0])
    moved = raw.SparseReshape(input_indices=indices, input_shape=[3, 4], new_shape=[-1, 2])
    return dense(indices, values), vectors, moved


def histograms(x, weights, size):
    return [
        raw.Bincount(arr=x, size=size, weights=weights),
        raw.Bincount(arr=x, size=size, weights=weights[:0]),
        raw.DenseBincount(input=x, size=size, weights=weights),
        raw.DenseBincount(input=x[1], size=6, weights=tf.zeros([0], tf.int32)),
        raw.DenseBincount(input=x, size=size, weights=weights[:0], binary_output=True),
    ]


def partitions(x, ids):
    parts = tf.dynamic_partition(x, ids, 3)
    places = tf.dynamic_partition(tf.range(tf.size(ids)), tf.reshape(ids, [-1]), 3)
    later_wins = tf.dynamic_stitch([ids, 1], [x, x[0, 0]])
    return parts, raw.ParallelDynamicStitch(indices=places, data=parts), later_wins


CASES = [
    case(
        "ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin "
        "TensorScatterMax ScatterNdNonAliasingAdd",
        *(scatters, normal(3, 4, 2), i32((2, 0), (0, 3), (2, 0)), normal(3, 2)),
    ),
    case("InvertPermutation", tf.math.invert_permutation, i32(3, 4, 0, 2, 1)),
    case("SparseToDense SparseReshape", from_sparse, np.int64([[0, 3], [2, 1]]), normal(2)),
    case(
        "Bincount DenseBincount", histograms, i32((0, 2, 2), (5, 1, 3)), normal(2, 3), np.int32(4)
    ),
    case(
        "DynamicPartition DynamicStitch ParallelDynamicStitch",
        *(partitions, normal(2, 3, 2), i32((0, 2, 0), (2, 2, 0))),
    ),
]


@each(CASES)
def test_scattering(case):
    case.check()


@pytest.mark.parametrize(
    ("function", "wrong"),
    [
        (lambda i: tf.scatter_nd(i[:, None], i, [2]), [i32(0, -1), i32(0, 2)]),
        (tf.math.invert_permutation, [i32(0, -1), i32(0, 2), i32(1, 1)]),
        (lambda i: dense(i, 1.0), [i32(-1, 0), i32(0, 4), i32(1, 0), i32(1, 1)]),
        (lambda i: tf.dynamic_partition(i, i, 2), [i32(0, -1), i32(0, 2)]),
        (tf.math.bincount, [i32(1, -1)]),
    ],
)
def test_wrong_indices_fail_as_in_tensorflow(function, wrong):
    for indices in wrong:
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(tf.constant(indices))
    check(function, [i32(0, 1)], [i32()], refused=[[indices] for indices in wrong])
