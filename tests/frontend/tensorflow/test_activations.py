from tests.frontend.tensorflow.oracle import case, each, normal, tf

CASES = [
    case("Relu", tf.nn.relu, normal(3, 5)),
    case("LeakyRelu", lambda x: tf.nn.leaky_relu(x, 0.3), normal(3, 5)),
]


@each(CASES)
def test_activations(case):
    case.check()
