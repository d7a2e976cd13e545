"""`relayvm.torch.compile` gives a module that can stand in for the original."""

import copy
import inspect
import subprocess
import sys

import pytest

import relayvm
from relayvm import vm
from tests.frontend.torch.oracle import normal, torch

nn, close = torch.nn, torch.testing.assert_close
X, MASK = normal(4, 3), normal(4, 1) > 0


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(3, 5)

    def forward(self, x, mask=None, *, scale=2, **extras):
        y = self.dense(x) * scale + extras["shift"][0]
        return {"y": y if mask is None else y * mask, "more": (None, x.sum(1), x.shape[0])}


@pytest.fixture(scope="module")
def pair():
    head = Head().requires_grad_(False)
    return head, relayvm.torch.compile(head, {"shift": [torch.ones(5)], "mask": MASK, "x": X})


def test_it_is_called_like_the_original_at_any_size(pair):
    head, fast = pair
    assert isinstance(fast, nn.Module)
    assert inspect.signature(fast.forward) == inspect.signature(head.forward)
    for rows in (4, 1, 0, 9):
        x, mask, shift = normal(3, rows).t(), normal(rows, 1) > 0, [normal(5)]
        close(fast(x, mask, shift=shift), head(x, mask, shift=shift))
        close(fast(mask=mask, scale=2, shift=shift, x=x), head(x, mask, shift=shift))


def test_a_call_that_it_was_not_compiled_for_is_refused(pair):
    fast, shift = pair[1], [torch.ones(5)]
    mistakes = {
        'without "scale"': lambda: fast(X, MASK, scale=3, shift=shift),
        '"shift" is missing': lambda: fast(X, MASK),
        "not built like": lambda: fast(X, MASK, shift=shift * 2),
        "mask": lambda: fast(X, shift=shift),
        "float32": lambda: fast(X.double(), MASK, shift=shift),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(relayvm.InputError, match=message):
            mistake()
    with pytest.warns(UserWarning, match="gradients do not flow"):
        fast(X.clone().requires_grad_(), MASK, shift=shift)


def test_tensors_cross_without_copies(monkeypatch):
    fast, seen = relayvm.torch.compile(nn.ReLU(), [X]), []

    class Watching(vm.VirtualMachine):
        def _convert_input(self, entry, index, given):
            seen.append(vm.arrays.dense_array(given, None, "").ctypes.data)
            return super()._convert_input(entry, index, given)

        def run(self, *inputs):
            result = super().run(*inputs)
            seen.append(result.numpy().ctypes.data)
            return result

    monkeypatch.setattr(fast._runner, "_machine", Watching(fast.executable, threads=1))
    result = fast(X)
    assert seen == [X.data_ptr(), result.data_ptr()]


def test_it_replaces_a_submodule_and_survives_copying_and_saving(tmp_path):
    model = nn.Sequential(nn.Linear(3, 8), nn.Sequential(nn.Linear(8, 8), nn.GELU()), nn.Tanh())
    want = model.requires_grad_(False)(X)
    model[1] = relayvm.torch.compile(model[1], [normal(2, 8)])
    close(copy.deepcopy(model)(X), want)
    torch.save((model, X, want), tmp_path / "model.pt")
    model[1].save(tmp_path / "part.rvm")
    assert vm.load(tmp_path / "part.rvm").inputs[0].shape[1] == 8
    script = """if True:
        import sys, torch
        model, x, want = torch.load(sys.argv[1], weights_only=False)
        torch.testing.assert_close(model(x), want)
        assert "llvmlite" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.pt"], check=True)


def test_bfloat16():
    """Small integers keep every sum exact, so the order of rounding does not matter."""
    layer, x = nn.Linear(3, 2).requires_grad_(False), torch.arange(12).reshape(4, 3).bfloat16()
    layer.weight.copy_(torch.tensor([[1, -2, 3], [0.5, 4, -1]]))
    layer.bias.copy_(torch.tensor([2, -3]))
    layer = layer.bfloat16()
    close(relayvm.torch.compile(layer, [x])(x), layer(x))
