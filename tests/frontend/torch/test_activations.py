from tests.frontend.torch.oracle import case, each, normal, torch

CASES = [
    case("relu", torch.relu, normal(3, 5)),
    case("leaky_relu", lambda x: torch.nn.functional.leaky_relu(x, 0.3), normal(3, 5)),
    case("relu", lambda x: torch.relu(x).relu_(), normal(3, 5)),
]


@each(CASES)
def test_activations(case):
    case.check()
