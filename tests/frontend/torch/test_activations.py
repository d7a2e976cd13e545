from math import inf, nan

from tests.frontend.torch.oracle import case, each, normal, torch

F, aten = torch.nn.functional, torch.ops.aten
EDGES = torch.tensor([-90, -7, -3, -0.5, -0.2, 0, 0.5, 3, 7, 90, nan])


def plain(x):
    names = "relu relu6 selu silu mish hardsigmoid hardswish logsigmoid softsign tanhshrink"
    return [getattr(F, name)(x) for name in names.split()]


def with_parameters(x):
    return [
        F.leaky_relu(x, 0.3),
        F.rrelu(x),
        F.elu(x, 0.7),
        aten.elu(x, 0.7, 2, 0.5),
        F.celu(x, 2),
        F.gelu(x),
        F.gelu(x, approximate="tanh"),
        F.softplus(x),
        F.softplus(x, 2, 1),
        F.threshold(x, 0.5, -9),
        F.hardtanh(x, -2, 0.25),
        F.hardshrink(x),
        F.softshrink(x, 0.3),
    ]


def by_channel(x, slopes):
    return [F.prelu(x, slopes), F.prelu(x, torch.tensor([0.25])), F.glu(x), F.glu(x, 0)]


def softmaxes(x):
    return [
        x.softmax(-1),
        x.softmax(0, torch.float64),
        x.log_softmax(0),
        aten._softmax(x, 0, False),
        aten._log_softmax(x, -1, False),
        aten._safe_softmax(x, -1),
    ]


SOFTMAXES = "softmax.int log_softmax.int _softmax _log_softmax _safe_softmax"
CASES = [
    case("relu relu6 selu silu mish hardsigmoid hardswish log_sigmoid", plain, EDGES),
    case(
        "leaky_relu rrelu elu celu gelu softplus threshold hardtanh hardshrink softshrink",
        with_parameters,
        EDGES,
    ),
    case("relu", lambda x: torch.relu(x).relu_(), torch.tensor([-4, 0, 5])),
    case("prelu glu", by_channel, normal(2, 3, 4), normal(3)),
    case(SOFTMAXES, softmaxes, torch.tensor([[-inf, -inf, -inf], [1, -inf, 0], [99, 98, -5]])),
    case(SOFTMAXES, softmaxes, normal()),
]


@each(CASES)
def test_activations(case):
    case.check()
