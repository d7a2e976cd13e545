import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

raw = tf.raw_ops


def i32(*values):
    return np.array(values, np.int32)


def reorders(x, axes):
    transposes = tf.transpose(x, [1, 2, 0]), raw.ConjugateTranspose(x=x, perm=[0, 2, 1])
    legacy = raw.Reverse(tensor=x, dims=[True, False, True])
    return transposes, tf.reverse(x, [-1, 0]), tf.reverse(x, axes), legacy


def rolls(x, shift):
    return tf.roll(x, shift, -1), tf.roll(x, [1, -7, 1], [0, 1, 0]), tf.roll(x[:0], 1, 0)


def pads(x, widths):
    mirrored = tf.pad(x, [[1, 2], [0, 3]], "REFLECT"), tf.pad(x, widths, "SYMMETRIC")
    return tf.pad(x, widths), tf.pad(x, [[0, 1], [2, 0]], constant_values=-1.5), mirrored


def blocks(x, widths):
    batched = tf.space_to_batch_nd(x, [3], widths)
    square = raw.SpaceToBatch(input=x, paddings=[[0, 0], [1, 1]], block_size=2)
    cropped = raw.BatchToSpace(input=square, crops=[[1, 0], [0, 2]], block_size=2)
    return batched, tf.batch_to_space(batched, [3], [[0, 1]]), square, cropped


def depths(x, layout="NHWC"):
    return [move(x, 2, data_format=layout) for move in (tf.nn.space_to_depth, tf.nn.depth_to_space)]


def channels_first_by_hand(x):
    return [tf.transpose(y, [0, 3, 1, 2]) for y in depths(tf.transpose(x, [0, 2, 3, 1]))]


CASES = [
    case(
        "Transpose ConjugateTranspose Reverse ReverseV2",
        *(reorders, normal(2, 3, 4), i32(-2)),
        fixed=[1],
    ),
    case(
        "Tile",
        lambda x, counts: (tf.tile(x, counts), tf.tile(x, [0, 1])),
        *(normal(2, 3), i32(3, 2)),
        fixed=[1],
    ),
    case("Roll", rolls, normal(3, 5), np.int32(-8)),
    case(
        "ReverseSequence",
        lambda x, lengths: tf.reverse_sequence(x, lengths, 0, 1),
        *(normal(4, 3, 2), i32(0, 4, 2)),
    ),
    case("Pad PadV2 MirrorPad", pads, normal(3, 4), i32((3, 0), (1, 2)), fixed=[1]),
    case(
        "SpaceToBatchND BatchToSpaceND SpaceToBatch BatchToSpace",
        *(blocks, normal(2, 4, 6, 2), i32((2, 0))),
        fixed=[1],
    ),
    case("SpaceToDepth DepthToSpace", depths, normal(2, 4, 6, 8)),
    case(
        "SpaceToDepth DepthToSpace",
        *(lambda x: depths(x, "NCHW"), normal(2, 8, 4, 6)),
        reference=channels_first_by_hand,
    ),
]


@each(CASES)
def test_arranging(case):
    case.check()


def test_padding_that_tensorflow_refuses_fails():
    x = normal(3)
    refused = [(x, i32((3, 0))), (x, i32((0, -1)))]
    check(lambda x, n: tf.pad(x, n, "REFLECT"), (x, i32((2, 2))), fixed=[1], refused=refused)


def test_a_length_must_fit_its_sequence():
    x = normal(1, 3)
    refused = [(x, i32(4)), (x, i32(-1))]
    check(lambda x, n: tf.reverse_sequence(x, n, 1, 0), (x, i32(3)), refused=refused)
