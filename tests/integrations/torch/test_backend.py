"""`torch.compile(model, backend="relayvm")` agrees with eager, whatever happens to the weights."""

import copy
import logging

import pytest

from relayvm.integrations.torch import segments
from tests.frontend.torch.oracle import normal, torch

nn, close = torch.nn, torch.testing.assert_close
X = normal(4, 3)


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The executables that have been compiled."""
    made, compile_module = [], segments.compile
    monkeypatch.setattr(segments, "compile", lambda m: made.append(compile_module(m)) or made[-1])
    torch.compiler.reset()
    with torch.no_grad():
        yield made


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2)).eval()


def test_one_build_serves_every_shape_with_its_weights_inside(builds):
    model = network()
    fast = torch.compile(model, backend="relayvm", dynamic=True)
    for x in (X, normal(9, 3), normal(2, 3)):
        close(fast(x), model(x))
    assert [len(exe.inputs) for exe in builds] == [1]


def test_changed_weights_never_give_stale_answers(builds):
    model = network()
    fast = torch.compile(model, backend="relayvm")
    changes = [
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[3], "bias", nn.Parameter(torch.ones(2))),
        lambda: setattr(model[3].weight, "data", torch.ones(2, 8)),
        lambda: model[1].running_mean[2:].add_(1),
        lambda: model.load_state_dict(network().state_dict()),
        lambda: model[0].bias.zero_(),
    ]
    for change in changes:
        change()
        close(fast(X), model(X))
    assert len(builds) == 5  # The last takes the weights as inputs.


def test_modules_of_one_kind_keep_their_own_weights(builds):
    models = [network() for _ in range(3)]
    with torch.inference_mode():
        made_for_inference = copy.deepcopy(models[0])
    for model in [*models, *models]:
        close(torch.compile(model, backend="relayvm")(X), model(X))
    assert len(builds) == 3
    with torch.inference_mode():
        fast = torch.compile(made_for_inference, backend="relayvm")
        for _ in range(2):
            made_for_inference[0].weight.mul_(2)
            close(fast(X), made_for_inference(X))


def test_operators_that_we_lack_stay_in_pytorch(builds, caplog):
    def function(x):
        q, r = torch.linalg.qr(x.exp())
        return (q @ r).log()[: x.shape[0] - 1] + torch.fft.fft(x[0]).abs()

    fast = torch.compile(function, backend="relayvm", dynamic=True)
    with caplog.at_level(logging.WARNING, "relayvm.torch"):
        for x in (X, normal(7, 3)):
            close(fast(x), function(x))
    (line,) = [record.getMessage() for record in caplog.records if record.name == "relayvm.torch"]
    assert "linalg_qr" in line and "_fft_r2c" in line and "exp" not in line
    assert len(builds) >= 2


def test_a_call_that_needs_gradients_falls_back(builds):
    model = nn.Linear(3, 2)
    fast = torch.compile(model, backend="relayvm")
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        fast(X).sum().backward()
    close(model.bias.grad, torch.full([2], 4.0))
    assert not builds
    close(fast(X), model(X))
    assert len(builds) == 1


def test_aliases_strides_and_changes_in_place_are_as_in_eager():
    def function(x, counter):
        counter.add_(1)
        doubled = x * 2
        return x[1:].t(), doubled[0], doubled.t(), x.t().exp(), torch.rand(3), x.shape[0] * 2

    results = []
    for run in (function, torch.compile(function, backend="relayvm", dynamic=True)):
        torch.manual_seed(0)
        x, counter = X.clone(), torch.zeros(2)
        view, row, whole, *others = run(x, counter)
        view.add_(1), row.zero_()
        results.append((x, counter, whole, others, others[0].stride()))
    close(*results)


def test_a_branch_and_a_float_argument():
    def function(x, scale):
        return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x - 1, (x,)) * scale

    fast = torch.compile(function, backend="relayvm", dynamic=True)
    for x, scale in ((X.abs(), 2.5), (-normal(5, 3).abs(), 0.5)):
        close(fast(x, scale), function(x, scale))
