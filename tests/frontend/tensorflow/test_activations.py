import numpy as np

from tests.frontend.tensorflow.oracle import case, check, each, normal, tf

EDGES = np.float32([-np.inf, -90, -7, -3, -0.5, 0, 0.5, 3, 7, 90, np.inf, np.nan])
NAMES = "Elu Relu Relu6 Selu Softplus Softsign"


def activations(x):
    named = [getattr(tf.raw_ops, name)(features=x) for name in NAMES.split()]
    return [*named, tf.nn.leaky_relu(x, 0.3), tf.nn.leaky_relu(x, 2.0), tf.nn.silu(x)]


def of_keras(x):
    names = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
        log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus
        softsign sparse_plus sparse_sigmoid squareplus tanh tanh_shrink"""
    return [getattr(tf.keras.activations, name)(x) for name in names.split()]


def softmaxes(x):
    return [tf.nn.softmax(x), tf.nn.log_softmax(x)]


def losses(logits, shares, labels):
    return [
        *tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=logits, labels=shares),
        tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels)[0],
    ]


CASES = [
    case(f"{NAMES} LeakyRelu", activations, EDGES),
    case("Relu Relu6", lambda x: [tf.nn.relu(x), tf.nn.relu6(x)], np.int32([-4, 0, 5, 9])),
    case("Erfc Softplus", of_keras, 3 * normal(3, 8), fixed=[(0, 1)]),
    case("Softmax LogSoftmax", softmaxes, 40 * normal(2, 3, 5)),
    case("Softmax", softmaxes, normal(0, 4)),
    case(
        "SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
        losses,
        normal(3, 4),
        np.float32([[0, 1, 0, 0], [0.5, 0, 0.5, 0], [0.1, 0.2, 0.3, 0.4]]),
        np.int64([3, 0, 2]),
    ),
]


@each(CASES)
def test_activations(case):
    case.check()


def test_a_negative_label_is_refused():
    def loss(logits, labels):
        return tf.raw_ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels)[0]

    check(loss, [normal(2, 3), [0, 2]], refused=[[normal(2, 3), [0, -1]]])
