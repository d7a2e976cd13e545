"""Tiny seeded models of Transformers' families, and what that library makes of them."""

from functools import cache

import numpy as np
import tokenizers
import torch
import transformers

import relayvm
from relayvm import vm
from relayvm.cli import main

VOCABULARY, CONTEXT = 300, 400
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _TOKENS | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.2,
}
_GROUPED = _DECODER | {"num_key_value_heads": 2}
_SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_BOTH = _TOKENS | {"d_model": 64, "decoder_start_token_id": 3, "init_std": 0.3}
_BOTH |= {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 64}.items()
}
_FACTORS = {"short_factor": [1.5] * 8, "long_factor": [4.0] * 8}
_LONG_ROPE = {"original_max_position_embeddings": 300}
_LONG_ROPE |= {"rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, **_FACTORS}}
_T5 = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
FAMILIES = {
    "llama": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 16},
    "gemma2": _GROUPED | _SLIDING | {"head_dim": 16, "num_key_value_heads": 1},
    "phi3": _GROUPED | _LONG_ROPE,
    "gpt2": _DECODER,
    "mixtral": _GROUPED | {"num_hidden_layers": 1, "num_local_experts": 4},
    "roberta": _DECODER | {"num_hidden_layers": 1, "is_decoder": True},  # It cannot take pads.
    "t5": _TOKENS | _T5 | {"decoder_start_token_id": 0, "initializer_factor": 2.0},
    "bart": _BOTH | {"forced_eos_token_id": None},
    "whisper": _BOTH
    | {"num_mel_bins": 8, "max_source_positions": 20, "begin_suppress_tokens": None},
}


@cache
def model_of(family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    kind = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        is_speech = hasattr(config, "num_mel_bins")
        kind = getattr(transformers, f"AutoModelFor{'SpeechSeq2Seq' if is_speech else 'Seq2SeqLM'}")
    return kind.from_config(config, attn_implementation="eager").eval()


@cache
def module_of(family):
    return relayvm.import_generator(model_of(family))


@cache
def machine_of(family="llama", **bits):
    return vm.VirtualMachine(vm.compile(module_of(family), **bits))


def prompt(length, seed=0):
    return np.random.default_rng([length, seed]).integers(3, VOCABULARY, length).tolist()


@torch.no_grad()
def logits_of(model, tokens, source=None):
    """After each of the tokens, from one pass with no cache."""
    ids = torch.tensor([tokens])
    if source is None:
        return model(ids).logits[0]
    return model(torch.tensor(np.array([source])), decoder_input_ids=ids).logits[0]


def assert_greedy(model, given, tokens):
    if model.config.is_encoder_decoder:
        logits = logits_of(model, [model.config.decoder_start_token_id, *tokens[:-1]], given)
    else:
        logits = logits_of(model, [*given, *tokens[:-1]])[len(given) - 1 :]
    assert tokens == logits.argmax(-1).tolist()


def scores_of(model, tokens, source=None):
    return (
        logits_of(model, tokens, source).log_softmax(-1)[range(len(tokens) - 1), tokens[1:]].numpy()
    )


TEMPLATE = """{{ bos_token }}
{% for message in messages %}
    {% if message.role == "tool" %}{{ raise_exception("no tools") }}{% endif %}
<|turn|>{{ message.role }}: {% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"""
SPECIAL = ["<pad>", "<s>", "</s>", "<|turn|>"]


def their_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [*SPECIAL, *alphabet]
    words += [f"Ġw{number}" for number in range(VOCABULARY - len(words))]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(words)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


@cache
def chat_file(root):
    (folder := root / "chat").mkdir()
    their_tokenizer().save_pretrained(folder)
    model_of("llama").save_pretrained(folder)
    assert main(["compile", str(folder), "--task", "generate", "-o", str(folder / "m.rvm")]) == 0
    return str(folder / "m.rvm")
