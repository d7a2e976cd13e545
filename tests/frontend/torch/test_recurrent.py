import pytest

import relayvm
from relayvm.frontend.torch.exporting import export
from tests.frontend.torch.oracle import Wrapped, case, check, each, normal, torch

nn, aten = torch.nn, torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")
torch.manual_seed(0)


def direct(kind, gates):
    """ATen's own operators, as programs that others exported have them."""
    weights = [normal(gates * 3, 4), normal(gates * 3, 3), *normal(2, gates * 3)]

    def run(x, h, *weights):
        start, old = ([h, h], [h[0], h[0]]) if kind == "lstm" else (h, h[0])
        whole = getattr(aten, kind).input(x, start, weights, True, 1, 0.0, False, False, False)
        return whole, getattr(aten, f"{kind}_cell")(x[0], old, *weights)

    return case(f"{kind}.input {kind}_cell", run, normal(2, 5, 4), normal(1, 5, 3), *weights)


CASES = [
    case(
        "relayvm::recurrent",
        nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, proj_size=3),
        normal(2, 6, 4),
    ),
    case("relayvm::recurrent", nn.LSTM(4, 5, bias=False, proj_size=2), normal(6, 4)),
    case("relayvm::recurrent", nn.GRU(4, 3, bidirectional=True), normal(6, 2, 4), normal(2, 2, 3)),
    case("relayvm::recurrent", nn.RNN(4, 3, 2, "relu", bias=False), normal(6, 2, 4)),
    *map(direct, ("lstm", "gru", "rnn_tanh", "rnn_relu"), (4, 3, 1, 1)),
]


@pytest.mark.sample(3)
@each(CASES)
def test_recurrent(case):
    case.check()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_batch_and_length_stay_dynamic(kind):
    feeds = [[normal(*shape, 4)] for shape in [(2, 6), (3, 11), (1, 1)]]
    check(kind(4, 5, batch_first=True), *feeds)


def test_the_exported_program_still_runs_in_pytorch():
    layer, x = nn.LSTM(4, 5, batch_first=True).eval(), normal(3, 9, 4)
    exported = export(layer, [normal(2, 6, 4)], None).module()
    torch.testing.assert_close(exported(x), layer(x))


def test_dropout_between_layers_is_refused():
    with pytest.raises(relayvm.Error, match="eval mode"):
        relayvm.frontend.from_pytorch(Wrapped(nn.GRU(4, 3, 2, dropout=0.5)), [normal(2, 2, 4)])
