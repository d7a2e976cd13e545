"""Transformers models take and give their caches with no wrapper."""

import subprocess
import sys
from functools import partial

import pytest

import relayvm
from tests.frontend.torch.oracle import Wrapped, torch

transformers = pytest.importorskip("transformers")
close = torch.testing.assert_close
SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 24}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}


def build(name, **settings):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**SMALL, **settings)).eval().requires_grad_(False)


def tokens(*shape):
    return torch.randint(3, 50, shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize(
    "model",
    [
        lambda: build("LlamaForCausalLM", **HEADS),
        pytest.param(
            lambda: build("MistralForCausalLM", **HEADS, sliding_window=4), marks=pytest.mark.full
        ),
        pytest.param(lambda: build("MambaForCausalLM", state_size=4), marks=pytest.mark.full),
    ],
)
def test_the_original_goes_on_from_the_cache_that_comes_back(model):
    model = model()
    fast = relayvm.torch.compile(model, [tokens(2, 7)])
    got, want = fast(tokens(3, 7)), model(tokens(3, 7))
    assert type(got.cache) is type(want.cache)
    close(got.logits, want.logits)
    close(*(model(tokens(3, 1), cache=result.cache).logits for result in (got, want)))
    assert any(port.name.startswith("cache.layers.0.") for port in fast.executable.outputs)


@pytest.mark.full
def test_a_given_cache_is_updated_and_the_module_loads_in_a_new_process(tmp_path):
    model = build("LlamaForCausalLM", **HEADS)
    example = model(tokens(2, 5)).cache
    step = relayvm.torch.compile(model, {"input_ids": tokens(2, 1), "cache": example})
    assert example.get_seq_length() == 5
    ours, theirs = (model(tokens(3, 2)).cache for _ in range(2))
    for _ in range(3):
        got = step(tokens(3, 1), cache=ours)
        close(got.logits, model(tokens(3, 1), cache=theirs).logits)
    close(ours.layers[0].keys, theirs.layers[0].keys)

    torch.save((step, tokens(3, 1), ours), tmp_path / "step.pt")
    script = """if True:
        import sys, torch
        step, ids, cache = torch.load(sys.argv[1], weights_only=False)
        assert step(ids, cache=cache).cache.get_seq_length() == 6"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "step.pt"], check=True)


@pytest.mark.full
def test_a_cache_that_does_not_come_back_is_refused():
    model = build("LlamaForCausalLM", **HEADS)
    logits = Wrapped(lambda ids, cache: model(ids, cache=cache).logits)
    with pytest.raises(relayvm.UnsupportedError, match="must return it"):
        relayvm.torch.compile(logits, [tokens(2, 1), model(tokens(2, 5)).cache])


@pytest.mark.full
def test_an_encoder_and_a_decoder_give_both_their_caches():
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes))
    model = model.eval().requires_grad_(False)
    fast = relayvm.torch.compile(
        model, {"input_ids": tokens(2, 7), "decoder_input_ids": tokens(2, 3)}
    )
    step = partial(model, input_ids=tokens(3, 5), decoder_input_ids=tokens(3, 1))
    caches = [
        run(input_ids=tokens(3, 5), decoder_input_ids=tokens(3, 2)).cache for run in (fast, model)
    ]
    close(*(step(cache=cache).logits for cache in caches))
