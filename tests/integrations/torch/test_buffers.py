"""A module that changes its buffers keeps them as a state."""

import copy

import pytest
import torch

import relayvm

WRITES = {
    "index": lambda cache, places, x: cache.__setitem__((slice(None), places), x),
    "index_copy": lambda cache, places, x: cache.index_copy_(1, places, x),
    "slice": lambda cache, places, x: cache[:, 3].add_(x[:, 0]),
    "broadcast": lambda cache, places, x: cache.copy_(x[:1, :1].double()),
    "at one size": lambda cache, places, x: x.shape[1] == 1 and cache[:, 2].add_(x[:, 0]),
}


class Cached(torch.nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.register_buffer("cache", torch.ones(2, 20, 4))
        self.register_buffer("length", torch.tensor(0), persistent=False)

    def forward(self, x):
        self.write(self.cache, self.length + torch.arange(x.shape[1]), x)
        self.length += x.shape[1]
        return self.cache.sum(1)


@pytest.mark.parametrize("write", WRITES)
def test_a_cache_in_buffers_changes_as_in_eager(write):
    module, steps = Cached(WRITES[write]), [torch.randn(2, n, 4) for n in (3, 1, 2)]
    compiled = relayvm.torch.compile(module, steps[:1])
    assert module.length == 0
    assert " own " in compiled.executable.bytecode or write in ("broadcast", "at one size")
    twin, wanted = copy.deepcopy(compiled), [module(x) for x in steps]
    torch.testing.assert_close([compiled(x) for x in steps], wanted)
    with pytest.raises(relayvm.UnsupportedError, match="reset it"):
        copy.deepcopy(compiled)
    compiled.reset()
    torch.testing.assert_close([compiled(steps[0]), twin(steps[0])], [wanted[0]] * 2)


def test_batch_normalisation_in_training_mode_is_refused():
    with pytest.raises(relayvm.UnsupportedError, match="eval mode"):
        relayvm.torch.compile(torch.nn.BatchNorm1d(3), [torch.randn(4, 3)])
