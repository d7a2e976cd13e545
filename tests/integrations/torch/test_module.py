"""`relayvm.torch.compile` gives a module that can stand in for the original."""

import copy
import inspect
import subprocess
import sys

import pytest

import relayvm
from relayvm import vm
from tests.frontend.torch.oracle import Wrapped, normal, torch

nn, close = torch.nn, torch.testing.assert_close
X, MASK = normal(4, 3), normal(4, 1) > 0


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(3, 5)

    def forward(self, x, mask=None, *, scale=2, **extras):
        y = self.dense(x) * scale + extras["shift"][0]
        return {
            "y": y if mask is None else y * mask,
            "more": (None, x.sum(1), x.shape[0], x.shape[0] > 3),
        }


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


def test_a_gradient_through_it_is_refused(pair):
    (head, fast), x, shift = pair, X.clone().requires_grad_(), [torch.ones(5)]
    close(result := fast(x, MASK, shift=shift), head(x, MASK, shift=shift))
    with pytest.raises(relayvm.UnsupportedError, match="gradients do not flow"):
        (result["y"].sum() + x.sum()).backward()


def test_a_fixed_number_keeps_its_kind():
    counts = torch.arange(3)
    fast = relayvm.torch.compile(Wrapped(torch.mul), [counts, 2])
    close(fast(counts, 2), counts * 2)
    with pytest.raises(relayvm.InputError, match="of 2 only"):
        fast(counts, 2.0)


def test_tensors_cross_without_copies(monkeypatch):
    fast, seen = relayvm.torch.compile(nn.ReLU(), [X]), []

    class Watching(vm.VirtualMachine):
        def run(self, *inputs):
            seen.append(vm.arrays.dense_array(inputs[0], None, "").ctypes.data)
            result = super().run(*inputs)
            seen.append(result.numpy().ctypes.data)
            return result

    monkeypatch.setattr(fast._runner, "_machine_for", lambda _: Watching(fast.executable))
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


def test_later_writes_to_the_module_change_nothing():
    layers = nn.Embedding(5, 3), nn.Linear(3, 2), nn.BatchNorm1d(2)
    scale = torch.tensor([2.0, 5.0])
    model = nn.Sequential(*layers, Wrapped(lambda x: x * scale)).eval().requires_grad_(False)
    want, program = model(ids := torch.tensor([1, 4])), torch.export.export(model, (ids,))
    fast = relayvm.torch.compile(model, [ids])
    modules = relayvm.import_model(program), relayvm.frontend.from_pytorch(model, [ids])
    for tensor in (*model.state_dict().values(), scale):
        tensor.numpy()[...] = 3
    close(fast(ids), want)
    for module in modules:
        close(torch.from_dlpack(vm.VirtualMachine(vm.compile(module)).run(ids)), want)
