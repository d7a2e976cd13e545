"""Both wrappers take `precision` and its relatives."""

import pytest

import relayvm
from relayvm import vm
from relayvm.integrations.torch import segments
from tests.frontend.torch.oracle import normal, torch

nn = torch.nn
X = normal(100, 128)


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


class Scaled(nn.Linear):
    def forward(self, x, *, scale=1.0, extras):
        return {"y": super().forward(x + extras["shift"]) * scale}


def test_samples_are_the_modules_own_arguments():
    model, example = Scaled(128, 192), {"extras": {"shift": normal(128)}, "x": X, "scale": 2.0}
    samples = ({**example, "x": X[:rows].clone().requires_grad_()} for rows in (100, 30))
    fast = relayvm.torch.compile(model, example, tolerance=1e-3, samples=samples)
    stats = fast.executable.stats
    assert stats["precision"] == 16
    assert 1e-5 < error(fast(**example)["y"], model(**example)["y"]) < stats["error"] + 1e-6 < 1e-3
    with pytest.raises(relayvm.InputError, match=r'sample 2: .*"scale" of 2.0 only'):
        wrong = {**example, "scale": 3.0}
        relayvm.torch.compile(model, example, tolerance=1e-3, samples=[example, wrong])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.sample(1)
def test_recurrent_layers_run_rounded(kind):
    model, x = kind(128, 128).eval(), X.reshape(50, 2, 128)
    fast = relayvm.torch.compile(model, [x], precision=16)
    assert 1e-6 < error(fast(x)[0], model(x)[0]) < 1e-3
    kernels = vm.VirtualMachine(fast.executable).profile(x).kernels
    work = 2 * len(X) * (model.weight_ih_l0.numel() + model.weight_hh_l0.numel())
    assert sum(kernel.flops for kernel in kernels if kernel.format == "int16") >= work


def test_the_back_end_frozen_or_not(monkeypatch):
    made, original = [], segments.compile
    monkeypatch.setattr(
        segments, "compile", lambda *a, **k: made.append(original(*a, **k)) or made[-1]
    )
    model = nn.Linear(128, 192)
    for options, least, most in [
        ({"precision": 16}, 1e-5, 1e-3),
        ({"precision": 8}, 1e-5, 1e-3),
        ({"precision": 16, "freezing": True}, 1e-5, 1e-3),
        ({"weight_bits": 4, "freezing": True}, 1e-2, 0.1),
    ]:
        fast = torch.compile(model, backend="relayvm", options=options)
        assert least < error(fast(X), model(X)) < most, options
        if "freezing" not in options:
            model.weight.neg_()
            assert error(fast(X), model(X)) < most
    assert len(made) == 4 and made[-1].stats["constant_bytes"] < 0.2 * 4 * model.weight.numel()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_bits": 4}, 'needs the option "freezing"'),
        ({"tolerance": 1e-2}, "use relayvm.torch.compile"),
        ({"precision": 12}, "precision is 32, 16 or 8"),
        ({"bits": 8}, 'only options are "freezing", "precision"'),
    ],
)
def test_what_the_back_end_cannot_do_is_refused(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        torch.compile(nn.Linear(128, 2), backend="relayvm", options=options)(X)
