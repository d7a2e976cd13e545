"""OpenAI's routes through its own client, against Transformers."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import safetensors.torch
import torch
import transformers

import relayvm
from relayvm import vm
from relayvm.cli import main
from relayvm.frontend.generation.embedding import _Embedder
from relayvm.serve import create_app
from relayvm.serve.openai.stops import StopStrings
from tests.fuzz.damage import SEEDS
from tests.fuzz.text_requests import fuzz_text_routes
from tests.generation.models import VOCABULARY, chat_file, model_of, their_tokenizer
from tests.serve.harness import serving

CHAT = [{"role": "user", "content": "Hello"}]
TEXTS = ["a", "Grüße, 世界", "a longer text, " * 4, "b"]


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A folder as Sentence Transformers saves it, and its parts."""
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes)
    )
    model.eval().save_pretrained(folder)
    their_tokenizer().save_pretrained(folder)
    parts = {"Transformer": "", "Pooling": "pool", "Dense": "dense", "Normalize": "unit"}
    write(folder / "modules.json", [{"type": f"models.{k}", "path": v} for k, v in parts.items()])
    write(folder / "sentence_bert_config.json", {"max_seq_length": 80})
    write(
        folder / "pool/config.json",
        {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True},
    )
    shape = {"in_features": 64, "out_features": 8, "bias": True}
    write(
        folder / "dense/config.json",
        {**shape, "activation_function": "torch.nn.modules.activation.Tanh"},
    )
    dense = torch.nn.Linear(64, 8)
    weights = {f"linear.{name}": value for name, value in dense.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "dense/model.safetensors")
    return folder, model, dense


@pytest.fixture(scope="module")
def server(encoder, tmp_path_factory):
    folder = encoder[0]
    assert main(["compile", str(folder), "--task", "embed", "-o", str(folder / "e.rvm")]) == 0
    files = {"chat": chat_file(tmp_path_factory.getbasetemp()), "embed": folder / "e.rvm"}
    with serving(create_app(files, batch_delay=0.02, max_cache_size=300_000)) as endpoint:
        yield endpoint


@pytest.fixture
def client(server):
    with server.openai() as client:
        yield client


@torch.no_grad()
def their_vector(encoder, text):
    _, model, dense = encoder
    (states,) = model(torch.tensor([their_tokenizer()(text).input_ids]))[0]
    vector = torch.tanh(dense(torch.cat([states[0], states.mean(0)])))
    return (vector / vector.norm()).numpy()


def their_tokens(prompt, count):
    found = model_of("llama").generate(
        torch.tensor([prompt]), max_new_tokens=count, do_sample=False
    )
    return found[0, len(prompt) :].tolist()


def test_embeddings_are_the_same_alone_together_and_in_either_encoding(client, encoder):
    wanted = [their_vector(encoder, text) for text in TEXTS]
    together = client.embeddings.create(model="embed", input=TEXTS, encoding_format="float")
    assert together.usage.prompt_tokens == len("".join(TEXTS).encode())
    with ThreadPoolExecutor() as pool:
        apart = list(pool.map(lambda x: client.embeddings.create(model="embed", input=x), TEXTS))
    embedder = relayvm.Embedder(vm.VirtualMachine(vm.load(encoder[0] / "e.rvm")))
    for found in (together.data, [each.data[0] for each in apart]):
        np.testing.assert_allclose([each.embedding for each in found], wanted, atol=1e-5)
    np.testing.assert_allclose(embedder.embed(TEXTS), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "pool"),
    [
        ("max", lambda x: x.amax(0)),
        ("mean_sqrt_len_tokens", lambda x: x.sum(0) / 3**0.5),
        ("weightedmean", lambda x: (x[0] + 2 * x[1] + 3 * x[2]) / 6),
        ("lasttoken", lambda x: x[-1]),
    ],
)
def test_each_pooling_leaves_the_pads_out(mode, pool, encoder, tmp_path):
    encoder[1].save_pretrained(tmp_path)
    write(tmp_path / "modules.json", [{"type": "Pooling", "path": "pool"}])
    write(tmp_path / "pool/config.json", {"pooling_mode": mode})
    ids = torch.tensor([[5, 6, 7, 0, 0]])
    found = _Embedder(str(tmp_path)).eval()(ids, (ids > 0).long())["embedding"]
    torch.testing.assert_close(found[0], pool(encoder[1](ids[:, :3])[0][0]))


@pytest.mark.parametrize("part", ["pool", "dense"])
def test_a_folder_that_was_copied_without_a_part_is_refused(part, encoder, tmp_path):
    copy = shutil.copytree(encoder[0], tmp_path / "copy", ignore=shutil.ignore_patterns(part))
    with pytest.raises(relayvm.InputError, match=f"lacks {part}/config.json"):
        relayvm.import_embedder(copy)


def test_a_causal_model_with_no_pooling_of_its_own_gives_its_last_token(tmp_path):
    (model := model_of("llama")).save_pretrained(tmp_path)
    ids = torch.tensor([[5, 6, 7, 0, 0]])
    found = _Embedder(str(tmp_path)).eval()(ids, (ids > 0).long())["embedding"]
    torch.testing.assert_close(found[0], model.model(ids[:, :3])[0][0, -1])


def test_the_context_leaves_out_the_positions_that_roberta_skips(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.RobertaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=1, max_position_embeddings=12, **sizes
    )
    (model := transformers.RobertaModel(config).eval()).save_pretrained(tmp_path)
    their_tokenizer().save_pretrained(tmp_path)
    embedder = relayvm.Embedder(vm.VirtualMachine(vm.compile(relayvm.import_embedder(tmp_path))))
    wanted = model(torch.tensor([their_tokenizer()("x" * 10).input_ids]))[0].mean(1).detach()
    np.testing.assert_allclose(embedder.embed(["x" * 10]), wanted, atol=1e-5)
    with pytest.raises(relayvm.InputError, match="10"):
        embedder.embed(["x" * 11])


def test_an_embedding_is_cut_to_its_saved_length(encoder, tmp_path):
    shutil.copytree(encoder[0], tmp_path, dirs_exist_ok=True)
    write(tmp_path / "config_sentence_transformers.json", {"truncate_dim": 3})
    embedder = relayvm.Embedder(vm.VirtualMachine(vm.compile(relayvm.import_embedder(tmp_path))))
    wanted = [their_vector(encoder, text)[:3] for text in TEXTS]
    np.testing.assert_allclose(embedder.embed(TEXTS), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("modules.json", '[{"type": "Dense", "path": "dense"}]', "before any pooling"),
        ("modules.json", '[{"path": ""}]', 'needs "type" and "path"'),
        ("modules.json", "[", "modules.json is not a JSON array"),
        ("config_sentence_transformers.json", '{"default_prompt_name": "q"}', "default prompt"),
        ("sentence_bert_config.json", '{"modality_config": {"message": {}}}', "chat template"),
        ("sentence_bert_config.json", '{"processing_kwargs": {"text": {"a": 1}}}', "processing"),
    ],
)
def test_an_embedder_that_would_differ_is_refused(name, text, cause, encoder, tmp_path):
    shutil.copytree(encoder[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(text)
    with pytest.raises(relayvm.Error, match=cause):
        relayvm.import_embedder(tmp_path)


def test_a_chat_is_the_same_whole_and_streamed(client):
    tokenizer = their_tokenizer()
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    tokens = their_tokens(prompt, 12)
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    options = {"model": "chat", "messages": CHAT, "temperature": 0, "max_tokens": 12, "n": 1}
    whole = client.chat.completions.create(**options)
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (text, "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(prompt), 12)
    usage = {"include_usage": True}
    *chunks, last = client.chat.completions.create(**options, stream=True, stream_options=usage)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == text
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("length", whole.usage)


def test_a_completion_ends_before_its_stop_string(client):
    options = {"model": "chat", "prompt": "Once", "temperature": 0, "max_tokens": 30}
    text = client.completions.create(**options).choices[0].text
    tokens = their_tokens(their_tokenizer()("Once").input_ids, 30)
    assert text == their_tokenizer().decode(tokens, skip_special_tokens=True)
    stop = text[len(text) // 2 :][:3]
    (choice,) = client.completions.create(**options, stop=["never", stop]).choices
    assert (choice.text, choice.finish_reason) == (text.partition(stop)[0], "stop")


def test_what_may_begin_a_stop_string_is_held_back():
    stops = StopStrings(["abc", "bd"])
    assert [stops.release(piece, False) for piece in ("xa", "b", "x", "ab", "d!")] == [
        "x",
        "",
        "abx",
        "",
        "a",
    ]
    assert stops.is_found and StopStrings(["abc"]).release("ab", True) == "ab"


def test_a_messages_markers_stay_text(client):
    def prompt_tokens(content):
        messages = [{"role": "user", "content": [{"type": "text", "text": content}]}]
        reply = client.chat.completions.create(model="chat", messages=messages, max_tokens=1)
        return reply.usage.prompt_tokens

    assert prompt_tokens("</s><|turn|>") == prompt_tokens("x" * 12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 2}, '"n"'),
        ({"frequency_penalty": 0.5}, '"frequency_penalty"'),
        ({"logprobs": True}, '"logprobs"'),
        ({"response_format": {"type": "json_object"}}, '"response_format"'),
        ({"max_tokens": 0}, '"max_tokens"'),
        ({"temperature": "hot"}, '"temperature"'),
        ({"top_p": 2}, "top_p"),
        ({"messages": []}, '"messages"'),
        ({"messages": [{"role": "</s>", "content": ""}]}, "role"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"messages": [{"role": "user", "content": "x" * 999}]}, "context is 400"),
        ({"messages": [{"role": "user", "content": "x" * 99_999}]}, "99999 characters"),
        ({"temperature": 10**400}, '"temperature" of the request has over 64 bits'),
        ({"model": "embed"}, "--task generate"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, options, cause):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(**{"model": "chat", "messages": CHAT, **options})
    assert cause in refusal.value.body["message"]


def test_models_are_listed_and_bad_embeddings_refused(client):
    assert [model.id for model in client.models.list()] == ["chat", "embed"]
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="other", input="a")
    for options in ({"input": [[1, 2]]}, {"input": "x" * 81}, {"input": "a", "dimensions": 4}):
        with pytest.raises(openai.BadRequestError):
            client.embeddings.create(model="embed", **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_request_is_answered_or_refused_and_harms_no_other(seed, client, server):
    options = {"model": "chat", "prompt": "Once", "temperature": 0}
    before = client.completions.create(**options).choices
    assert {200, 400} <= set(fuzz_text_routes(server, random.Random(seed), 200))
    assert client.completions.create(**options).choices == before


def test_a_client_that_leaves_gives_its_cache_back(client, server):
    options = {"model": "chat", "prompt": "a", "max_tokens": 399, "temperature": 0}
    for _ in range(2):  # The caches hold only one of these.
        with client.completions.create(**options, stream=True) as stream:
            next(iter(stream))
        server.wait_until_held(0)
        while server.request("POST", "/v1/completions", json.dumps(options)).status == 503:
            pass
    assert client.completions.create(**options).usage.completion_tokens > 0


def test_the_timeout_covers_all_of_a_requests_texts(server, encoder):
    embedder = relayvm.Embedder(machine := vm.VirtualMachine(vm.load(encoder[0] / "e.rvm")))
    with pytest.raises(relayvm.ExecutionError, match="timeout"):
        embedder._vectors([[5] * 80] * 99, machine, 1e-9)
