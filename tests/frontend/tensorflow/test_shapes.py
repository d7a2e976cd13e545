import numpy as np
import pytest

import relayvm
from relayvm.ir.blocks import split_block
from relayvm.ir.expr import Call
from tests.frontend.tensorflow.oracle import case, check, each, normal, runners, tf, traced


def i32(*values):
    return np.array(values, np.int32)


def measures(x, scalar):
    shapes = tf.raw_ops.ShapeN(input=[x, scalar], out_type=tf.int64)
    return tf.shape(x), shapes, tf.size(x), tf.size(scalar), tf.raw_ops.Rank(input=x)


def reshapes(x):
    batch = tf.shape(x)[0]
    merged = tf.reshape(x, [batch, -1])
    single = tf.reshape(x[:1, :1, :1], [])
    return merged, tf.reshape(x, [-1, 2]), single, tf.reshape(single, [1, -1])


def unit_axes(x, axis):
    return tf.expand_dims(x, -1), tf.expand_dims(x, axis), tf.squeeze(x, [-2])


CASES = [
    case("Shape ShapeN Size Rank", measures, normal(2, 0, 3), normal()),
    case("Reshape", reshapes, normal(2, 3, 4)),
    case("ExpandDims Squeeze", unit_axes, normal(2, 1, 3), np.int32(-3)),
    case("Squeeze", tf.squeeze, normal(1, 2, 1), fixed=[0]),
    case("BroadcastTo", tf.broadcast_to, normal(3, 1), i32(2, 3, 4), fixed=[1]),
    case("BroadcastArgs", tf.broadcast_dynamic_shape, i32(2, 1, 0), i32(5, 1), fixed=[0, 1]),
]


@each(CASES)
def test_shapes(case):
    case.check()


@pytest.mark.parametrize("measure", [tf.shape, tf.size, lambda x, **how: tf.shape_n([x], **how)[0]])
def test_a_size_that_int32_cannot_hold_fails(measure):
    def measured(out_type):
        return lambda n: measure(tf.broadcast_to(0.0, [n]), out_type=out_type)

    # Only compiled code is run, which never fills the tensor.
    narrow, wide = (
        runners(traced(measured(dtype), [np.int64(1)], dynamic=True))[1]
        for dtype in (tf.int32, tf.int64)
    )
    assert narrow(np.int64(2**31 - 1))[0] == 2**31 - 1
    assert wide(np.int64(2**31))[0] == 2**31
    with pytest.raises(relayvm.Error, match="cannot give 2147483648 as int32"):
        narrow(np.int64(2**31))


def test_a_shape_from_data_may_hold_one_minus_one():
    x = normal(2, 6)
    feeds = [(x, i32(3, -1)), (x, i32(-1, 12)), (normal(0, 6), i32(0, -1)), (x[:0], i32(-1, 2))]
    refused = [(x, i32(-1, -1)), (x, i32(5, -1)), (x, i32(0, -1)), (x, i32(-2, -6))]
    check(tf.reshape, *feeds, fixed=[1], refused=refused)


def test_an_empty_batch_keeps_its_other_sizes():
    check(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), [normal(2, 3, 4)], [normal(0, 3, 4)])


def test_shapes_that_do_not_broadcast_fail():
    check(tf.broadcast_dynamic_shape, (i32(2), i32(1)), fixed=[0, 1], refused=[(i32(2), i32(3))])


def test_a_shape_of_unknown_length_is_refused():
    with pytest.raises(relayvm.Error, match="length of a list of sizes"):
        relayvm.import_model(traced(tf.reshape, [normal(6), i32(2, 3)], dynamic=True))


def heads(x):
    shape = tf.shape(x)
    batch, length = tf.unstack(shape[:2])
    return tf.reshape(x, tf.concat([tf.stack([batch, shape[1] * 1]), [2, -1]], 0)), length


def test_shape_arithmetic_leaves_no_kernel():
    source = traced(lambda x: heads(x)[0], [normal(2, 3, 8)], dynamic=True, fixed=[(0, 2)])
    main = relayvm.import_model(source)["main"]
    steps, result = split_block(main.body)
    last = dict(steps)[result]
    assert isinstance(last, Call)
    assert (last.op.name, last.args) == ("reshape", tuple(main.params))
    assert result.shape == (*main.params[0].shape[:2], 2, 4)


def free_axes_by_hand(x, w):
    free, _ = tf.raw_ops.ListDiff(x=tf.range(tf.raw_ops.Rank(input=x)), y=[2])
    order = tf.concat([free, [2]], 0)
    return tf.reshape(tf.transpose(x, order), tf.concat([tf.gather(tf.shape(x), free), [-1]], 0))


@pytest.mark.parametrize("function", [lambda x, w: tf.tensordot(x, w, 1), free_axes_by_hand])
def test_products_over_axes_keep_their_symbols(function):
    inputs = [normal(2, 3, 4), normal(4, 4)]
    main = relayvm.import_model(traced(function, inputs, dynamic=True, fixed=[(0, 2), 1]))["main"]
    assert split_block(main.body)[1].shape == main.params[0].shape


def test_a_squeeze_without_axes_checks_the_sizes_that_it_keeps():
    def pooled(x):
        return tf.squeeze(tf.reduce_mean(x, 1, True))

    check(pooled, [normal(2, 3, 4)], [normal(5, 1, 2)], refused=[[normal(1, 3, 4)]])


def test_squeeze_may_name_an_axis_from_both_ends():
    check(lambda x: tf.squeeze(x, [0, -3]), [normal(1, 3, 1)])
