"""Small Hugging Face models and an LSTM agree with eager at three shapes, after one compile."""

import logging

import pytest
from torch.utils import _pytree as pytree

import relayvm
from benchmarks.torch_models import MODELS
from benchmarks.turns import relative_error
from relayvm.integrations.torch import segments
from tests.frontend.torch.oracle import torch


def agrees(fast, module, feed):
    got, want = fast(**feed), module(**feed)
    assert type(got) is type(want)
    for pair in zip(pytree.tree_leaves(got), pytree.tree_leaves(want), strict=True):
        assert relative_error(*pair) < 1e-4


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
@pytest.mark.sample(3)
def test_as_a_module(name):
    module, feeds = MODELS[name](True)
    fast = relayvm.torch.compile(module, feeds[0])
    for feed in [*feeds, {key: value[:1] for key, value in feeds[1].items()}]:
        agrees(fast, module, feed)
    # Attention is one kernel, and every product with a weight runs on packed panels.
    names = [k.name for k in relayvm.vm.VirtualMachine(fast.executable).profile(**feeds[1]).kernels]
    assert all(
        ("softmax" in kernel) == ("matmul" in kernel.replace("packed_matmul", ""))
        for kernel in names
    )


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
@pytest.mark.sample(2)
def test_as_a_back_end(name, monkeypatch, caplog):
    builds, compile_module = [], segments.compile
    monkeypatch.setattr(
        segments, "compile", lambda m, **bits: builds.append(m) or compile_module(m, **bits)
    )
    torch.compiler.reset()
    module, feeds = MODELS[name](True)
    fast, counts = torch.compile(module, backend="relayvm", dynamic=True), set()
    with caplog.at_level(logging.WARNING, "relayvm.torch"):
        for feed in feeds:
            agrees(fast, module, feed)
            counts.add(len(builds))
    # Dynamo gives no back end a function that calls nn.LSTM.
    has_lstm = any(isinstance(part, torch.nn.LSTM) for part in module.modules())
    assert counts == {0 if has_lstm else 1}
    assert not [record.getMessage() for record in caplog.records if record.name == "relayvm.torch"]
