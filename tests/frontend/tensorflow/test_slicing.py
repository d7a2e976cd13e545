import numpy as np
import pytest

from tests.frontend.oracle import assert_same
from tests.frontend.tensorflow.oracle import (
    case,
    check,
    each,
    expected,
    interpreted,
    normal,
    runners,
    tf,
    traced,
)


def i32(*values):
    return np.array(values, np.int32)


def joins(x, y, axis):
    legacy = tf.raw_ops.Concat(concat_dim=1, values=[x, y[:, :0], y])
    return tf.stack([x, y], -1), tf.stack([axis, axis]), tf.concat([x, y], axis), legacy


def splits(x, lengths):
    by_sizes = tf.split(x, [1, -1, 0], 1), tf.split(x, lengths, -1, num=2)
    return tf.unstack(x, 2, -2), tf.split(x, 3, -1), by_sizes


def updates(x, row, at):
    def update(begin, end, strides, value, **masks):
        return tf.raw_ops.TensorStridedSliceUpdate(
            input=x, begin=begin, end=end, strides=strides, value=value, **masks
        )

    return (
        update([0, at], [0, 0], [1, 1], row[:3], ellipsis_mask=1, shrink_axis_mask=2),
        update([0, 0], [0, 0], [1, -2], row[None], begin_mask=2, end_mask=2, new_axis_mask=1),
        update([1], [3], [1], row[0]),
    )


CASES = [
    case("Pack Concat ConcatV2", joins, normal(2, 3), -normal(2, 3), np.int32(-1)),
    case("Unpack Split SplitV", splits, normal(3, 2, 6), i32(-1, 4), fixed=[1]),
    case(
        "Slice",
        lambda x, begin, size: (tf.slice(x, begin, size), tf.slice(x, [4, 1], [-1, 2])),
        *(normal(4, 5), i32(1, 2), i32(2, -1)),
        fixed=[1, 2],
    ),
    case(
        "StridedSlice",
        lambda x, i: (x[i], x[..., ::-1], x[None, 1:, i:], x[:, 9:], x[-1, -2, 0]),
        *(normal(3, 4, 2), np.int32(-2)),
    ),
    case("TensorStridedSliceUpdate", updates, normal(3, 4), normal(4), np.int32(-1)),
]


@each(CASES)
def test_slicing(case):
    case.check()


def test_bounds_may_come_at_run_time():
    x = normal(5)
    feeds = [(x, *i32(*b)) for b in [(0, 9, 2), (-1, -9, -1), (-9, 0, -1), (3, 1, 1), (9, 1, -3)]]
    check(lambda x, a, b, c: (x[a:b:c], x[::c]), *feeds, refused=[(x, *i32(0, 1, 0))])


def test_an_integer_index_must_be_in_range():
    x = normal(3)
    check(lambda x, i: x[i], (x, np.int32(-3)), refused=[(x, np.int32(3)), (x, np.int32(-4))])


def test_slice_does_not_clamp():
    x = normal(3)
    wrong = [(2, 2), (-1, 1), (4, -1), (2**63 - 1, 9)]
    good, *refused = [(x, np.int64([begin]), np.int64([size])) for begin, size in [(3, 0), *wrong]]
    check(tf.slice, good, fixed=[1, 2], refused=refused)


def test_the_number_of_parts_is_checked():
    check(lambda x: tf.unstack(x, 2), [normal(2)], refused=[[normal(3)]])


def random_slices(seed, x, count):
    """Arguments of StridedSlice that TensorFlow accepts, with masks that overlap."""
    random, found = np.random.default_rng(seed), []
    while len(found) < count:
        length = int(random.integers(1, 5))
        begin, end = random.integers(-6, 7, (2, length)).tolist()
        strides = random.choice([1, 1, 2, -1, -2, 3], length).tolist()
        chances = {"begin": 0.4, "end": 0.4, "ellipsis": 0.15, "new_axis": 0.2, "shrink_axis": 0.25}
        masks = {
            f"{name}_mask": sum(1 << at for at in range(length) if random.random() < chance)
            for name, chance in chances.items()
        }
        arguments = {"begin": begin, "end": end, "strides": strides, **masks}
        try:
            tf.raw_ops.StridedSlice(input=x, **arguments)
        except tf.errors.OpError:
            continue
        found.append(arguments)
    return found


@pytest.mark.parametrize(("dynamic", "count"), [(False, 120), (True, 20)])
def test_random_masks(dynamic, count):
    x = normal(4, 3, 5)
    slices = random_slices(count, x, count)
    source = traced(
        lambda x: [tf.raw_ops.StridedSlice(input=x, **each) for each in slices],
        [x],
        dynamic=dynamic,
    )
    run = runners(source)[1] if dynamic else interpreted(source)
    assert_same(run(x), expected(source, [x]))
