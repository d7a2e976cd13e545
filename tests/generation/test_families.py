"""Each family generates and scores as Transformers does."""

import numpy as np
import pytest
import torch
import transformers

import relayvm
from relayvm import vm
from relayvm.frontend.generation.settings import Settings
from tests.generation.models import (
    FAMILIES,
    assert_greedy,
    machine_of,
    model_of,
    module_of,
    prompt,
    scores_of,
)

# Each of these is much like another family that every run has.
ALIKE = ("qwen3", "gpt2", "t5")


@pytest.mark.parametrize(
    "family", [pytest.param(x, marks=[pytest.mark.full] * (x in ALIKE)) for x in FAMILIES]
)
def test_a_family(family):
    model, generator = model_of(family), relayvm.Generator(machine_of(family))
    prompts = [prompt(length) for length in (1, 7, 270)]
    if not generator.takes_tokens:
        prompts = list(np.random.default_rng(0).standard_normal((2, 8, 40), np.float32))
    alone = [list(generator.stream(each, max_new_tokens=12, stop=())) for each in prompts]
    for given, tokens in zip(prompts, alone, strict=True):
        assert len(tokens) == 12
        assert_greedy(model, given, tokens)
    assert generator.generate(prompts, max_new_tokens=12, stop=()) == alone
    source, text = prompts[-1] if generator.has_encoder else None, prompt(150)
    np.testing.assert_allclose(
        generator.score(text, source), scores_of(model, text, source), 1e-3, 1e-3
    )


def test_the_module_is_ordinary_relay():
    module = relayvm.parse(module_of("llama").astext())
    arguments = [np.array([prompt(5)]), np.zeros(1, "int64"), np.int64(3), np.float32(0.7)]
    arguments += [np.int64(5), np.float32(0.9), np.int64(1), np.array([2])]
    interpreted = relayvm.create_executor("debug", mod=module).evaluate()(*arguments)
    assert interpreted.numpy().tolist() == machine_of().run(*arguments).numpy().tolist()


def test_the_cache_grows_in_place_and_is_halved_with_fewer_bits():
    plan = str(relayvm.debug.plan(module_of("llama"), precision=16))
    extends = [line for line in plan.splitlines() if "extend(" in line]
    assert len(extends) > 8 and all("in place" in line for line in extends)
    assert sum("softmax" in line and line.count("matmul") == 2 for line in plan.splitlines()) == 2
    for bits, dtype in [({}, "float32"), ({"precision": 16}, "float16")]:
        assert {field.dtype for field in machine_of(**bits).invoke("initial_state")} == {dtype}
    found = relayvm.Generator(machine_of(precision=16)).score(prompt(200))
    np.testing.assert_allclose(found, scores_of(model_of("llama"), prompt(200)), atol=0.05)


def test_the_callers_model_is_left_as_it_was():
    config = transformers.AutoConfig.for_model(
        "gpt2", **FAMILIES["gpt2"] | {"num_hidden_layers": 1}
    )
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    generator = relayvm.Generator(vm.VirtualMachine(vm.compile(relayvm.import_generator(model))))
    assert model.training and model.config._attn_implementation == "sdpa"
    assert not model.get_output_embeddings()._forward_pre_hooks
    assert_greedy(model.eval(), [5], list(generator.stream([5], max_new_tokens=3)))


def test_a_speech_model_names_its_language_and_task_first():
    config = {"is_encoder_decoder": True, "decoder_start_token_id": 0, "is_multilingual": True}
    config |= {"lang_to_id": {"a": 1, "b": 2}, "task_to_id": {"translate": 7, "transcribe": 3}}
    config |= {"no_timestamps_token_id": 4, "suppress_tokens": [5], "begin_suppress_tokens": [6]}
    allowed = [np.flatnonzero(~row).tolist() for row in Settings(config).forbidden(8)[1:]]
    assert allowed == [[1, 2], [3], [4], [0, 1, 2, 3, 4, 7], [0, 1, 2, 3, 4, 6, 7]]


def test_what_cannot_generate_is_refused(tmp_path):
    with pytest.raises(relayvm.InputError, match="cannot generate from a Linear"):
        relayvm.import_generator(torch.nn.Linear(1, 1))
    with pytest.raises(relayvm.InputError, match="cannot load"):
        relayvm.import_generator(tmp_path)
    config = transformers.MambaConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1)
    with pytest.raises(relayvm.UnsupportedError, match="a cache of keys and values"):
        relayvm.import_generator(transformers.MambaForCausalLM(config))


def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = '{"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}'
    (tmp_path / "config.json").write_text(f'{{"model_type": "own", "auto_map": {classes}}}')
    with pytest.raises(relayvm.InputError, match="custom code"):
        relayvm.import_generator(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small", "openai/whisper-tiny"]
)
def test_a_published_model_gives_the_tokens_of_generate(name):
    generator = relayvm.Generator(vm.VirtualMachine(vm.compile(relayvm.import_generator(name))))
    given = generator.tokenizer.encode("Translate to German: The house by the river is old.")
    kind = "AutoModelForSeq2SeqLM" if generator.has_encoder else "AutoModelForCausalLM"
    if not generator.takes_tokens:
        sound, kind = np.sin(np.arange(48_000) ** 1.2 / 50), "AutoModelForSpeechSeq2Seq"
        features = transformers.AutoFeatureExtractor.from_pretrained(name)
        given = features(sound, sampling_rate=16_000).input_features[0]
    model = getattr(transformers, kind).from_pretrained(name, dtype="float32")
    how = {"do_sample": False, "max_new_tokens": 20, "return_dict_in_generate": True}
    found = model.generate(torch.tensor(np.array([given])), **how).sequences[0].tolist()
    wanted = found[1 if generator.has_encoder else len(given) :]
    assert list(generator.stream(given, max_new_tokens=len(wanted))) == wanted
