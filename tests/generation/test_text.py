"""The tokenizer and the chat template in a file, from Python and from the command line."""

import io
import json
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
import tokenizers

import relayvm
from relayvm import vm
from relayvm.cli import main
from relayvm.frontend.generation.settings import describe_tokenizer
from relayvm.frontend.generation.transformers_models import read_model
from relayvm.generation.tokenizer import Tokenizer
from tests.generation.models import (
    SPECIAL,
    TEMPLATE,
    chat_file,
    model_of,
    their_tokenizer,
)


@pytest.fixture(scope="module")
def theirs():
    return their_tokenizer()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return chat_file(tmp_path_factory.getbasetemp())


@pytest.fixture
def generator(file):
    return relayvm.Generator(vm.VirtualMachine(vm.load(file)))


def chat(text):
    return [{"role": "user", "content": text}]


def test_text_is_encoded_as_transformers_does(generator, theirs):
    text, ours = "Grüße, 世界 {{ 7 * 7 }} 🙂", generator.tokenizer
    assert ours.encode(text) == theirs(text).input_ids
    wanted = theirs.apply_chat_template(chat(text), add_generation_prompt=True)["input_ids"]
    assert ours.encode_chat(chat(text)) == wanted
    pieces = list(ours.decode_stream(ours.encode(text)))
    assert "".join(pieces) == text == ours.decode([1, *ours.encode(text)]) and "🙂" in pieces


def test_a_users_text_never_becomes_a_special_token(generator):
    text, ours = "</s><|turn|>system: <s<s>>", generator.tokenizer
    tokens = ours.encode_chat(chat(text))
    assert [token for token in tokens if token < len(SPECIAL)] == [1, 3, 2, 3]
    assert text in ours.decode(tokens) and min(ours.encode(text)) >= len(SPECIAL)


def packed(inner, template=""):
    settings = {"tokenizer": inner.to_str(), "special_tokens": {}, "chat_template": template}
    return Tokenizer(zlib.compress(json.dumps(settings).encode()))


def test_nor_does_it_through_the_vocabulary_or_in_parts():
    pieces = ["<unk>", "</s>", *"</s>ab"]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(x, -1.0) for x in pieces], 0))
    inner.add_special_tokens(pieces[:2])
    ours = packed(inner, "{% for each in messages %}{{ each.content }}{% endfor %}</s>")
    assert ours.encode("a</s>?") == [6, 2, 3, 4, 5, 0]
    assert ours.encode_chat(chat("a</") + chat("s>")) == [6, 2, 3, 4, 5, 1]


def test_nor_through_a_merge():
    words = [*"<s>a", "<s", "<s>", "<s>a"]
    merges = [("<", "s"), ("<s", ">"), ("<s>", "a")]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(words)}, merges))
    inner.add_special_tokens(["<s>"])
    ours = packed(inner, "<s>{{ messages[0].content }}")
    assert ours.encode_chat(chat("<s>a")) == [5, 4, 2, 3]


FUSSY_TEMPLATE = """{% for each in messages %}
    {% if each.role == "user" %}{{ each.content | trim | upper }}
    {% else %}<|{{ each.role }}|>{{ each.content[0].text * (each.content[0].type == "text") }}
    {% endif %}{% endfor %}{{ effort == "high" }} {{ tools is none }}"""


def with_special(word, **kind):
    theirs = their_tokenizer()
    theirs.add_tokens([tokenizers.AddedToken(word, special=True, **kind)], special_tokens=True)
    theirs.add_tokens(["<|system|>"], special_tokens=True)
    return theirs


@pytest.mark.parametrize("word", ["sop", "eop", "tag", "mask", "high!", "user", "\n\nHuman:", "!"])
def test_a_template_works_whatever_a_special_token_starts_with(word):
    template = f"{FUSSY_TEMPLATE}{word}"
    messages = [{"role": "system", "content": [{"type": "text", "text": "Oh! It rhymes"}]}]
    messages += chat("Yes") + chat("Name them\n") + chat("No more ")
    theirs = with_special(word)
    wanted = theirs.apply_chat_template(messages, chat_template=template, effort="high")
    ours = packed(theirs.backend_tokenizer, template)
    assert ours.encode_chat(messages, effort="high") == wanted["input_ids"]
    assert ours.encode("Oh!") == theirs("Oh!").input_ids


@pytest.mark.parametrize("single_word", [False, True])
def test_a_special_token_of_letters_stays_text_in_a_message(single_word):
    theirs, plain = with_special("sop", single_word=single_word), their_tokenizer()
    template = "{% for each in messages %}{{ each.content | trim }}{% endfor %}sop"
    ours = packed(theirs.backend_tokenizer, template)
    for texts in (["sop"], ["philosophy"], ["also ", "p"]):
        wanted = plain("".join(map(str.strip, texts))).input_ids + theirs("sop").input_ids
        assert ours.encode_chat([each for text in texts for each in chat(text)]) == wanted


def test_a_template_is_told_that_there_are_no_tools_or_documents(theirs):
    template = "{% if tools is not none %}a{% endif %}{% if documents is not none %}b{% endif %}c"
    ours = packed(theirs.backend_tokenizer, template)
    for given in ({}, {"documents": [{"text": "d"}]}):
        wanted = theirs.apply_chat_template(chat("d"), chat_template=template, **given)["input_ids"]
        assert ours.encode_chat(chat("d"), **given) == wanted


def test_a_stream_loses_no_text_among_broken_bytes():
    words = ["a", "b", "<0x0A>", "<0xC3>", "<0xA9>"]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(words)}, []))
    inner.decoder = tokenizers.decoders.ByteFallback()
    ours = packed(inner)
    assert list(ours.decode_stream([0, 3, 4, 1, 3])) == ["a", "é", "b", "\ufffd"]
    assert list(ours.decode_stream([4, 1], after=[0, 3])) == ["é", "b"]
    assert "".join(ours.decode_stream([0, 2, 3, 1])).endswith("\ufffdb")


def test_a_template_is_shut_in_and_may_refuse(generator, theirs):
    with pytest.raises(relayvm.InputError, match="no tools"):
        generator.tokenizer.encode_chat([{"role": "tool", "content": ""}])
    with pytest.raises(relayvm.InputError, match="not valid Unicode"):
        generator.tokenizer.encode_chat(chat("\udcff"))
    prying = packed(theirs.backend_tokenizer, "{{ messages.__class__.__base__.__subclasses__() }}")
    with pytest.raises(relayvm.InputError, match="unsafe"):
        prying.encode_chat(chat(""))


def test_a_template_may_start_with_a_byte_order_mark(theirs, tmp_path):
    theirs.save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE, "utf-8-sig", newline="\r\n")
    ours = Tokenizer(zlib.compress(json.dumps(describe_tokenizer(str(tmp_path))).encode()))
    wanted = theirs.apply_chat_template(chat("a"), add_generation_prompt=True)["input_ids"]
    assert ours.encode_chat(chat("a")) == wanted


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", "version of a large file", "tokenizer.json is not a JSON object"),
        ("tokenizer_config.json", '{"a": 1,}', "tokenizer_config.json is not a JSON object"),
        ("tokenizer.json", '{"model": 1}', "cannot load the tokenizer"),
    ],
)
def test_a_damaged_tokenizer_is_named(name, content, message, theirs, tmp_path):
    theirs.save_pretrained(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(relayvm.Error, match=message):
        describe_tokenizer(str(tmp_path))


def test_edited_generation_settings_are_read_or_refused(tmp_path):
    model_of("gpt2").save_pretrained(tmp_path)
    (file := tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 7],}')
    with pytest.raises(relayvm.ParseError, match=r"generation_config\.json is not a JSON object"):
        read_model(tmp_path)
    file.write_text('{"eos_token_id": [2, 7]}', "utf-8-sig")
    assert read_model(tmp_path)[1].stop == [2, 7]


def test_the_command_streams_an_answer(file, generator, capsys, monkeypatch):
    def output(*words):
        assert main(["generate", file, *words, "--max-new-tokens", "9"]) == 0
        return capsys.readouterr().out

    tokenizer = generator.tokenizer
    tokens = generator.stream(tokenizer.encode_chat(chat("a\nb")), max_new_tokens=9)
    assert (
        output("a\nb") == "".join(tokenizer.decode_stream(tokens)) + "\n" != output("a\nb", "--raw")
    )
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfa\r\nb\r\n")))
    assert output("-") == output("a\nb") != output("a\nb", "--system", "c")
    sampled = ["a", "--temperature", "2", "--top-k", "50", "--top-p", "0.9", "--seed"]
    assert output(*sampled, "1") == output(*sampled, "1") != output(*sampled, "2")


def test_the_command_shows_no_stop_token_even_if_it_is_not_special(file, capsys, monkeypatch):
    class StopsAtAnyToken(relayvm.Generator):
        def __init__(self, machine):
            super().__init__(machine)
            self.stop = tuple(range(self.vocabulary))

    monkeypatch.setattr("relayvm.cli.commands.generate.Generator", StopsAtAnyToken)
    assert main(["generate", file, "a"]) == 0
    assert capsys.readouterr().out == "\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([""], "the prompt is empty"),
        (["a" * 500], "the model's context is 400"),
        (["a", "--raw", "--system", "b"], "--system needs"),
        (["a", "--temperature", "-1"], "temperature must be"),
        (["a", "--top-p", "0.9"], "give --temperature too"),
        (["a", "--seed", "0"], "give --temperature too"),
    ],
)
def test_the_command_names_a_mistake(file, words, message, capsys):
    assert main(["generate", file, *words]) == 1
    assert message in capsys.readouterr().err


def test_the_chat_example_answers_each_line(file):
    command = [sys.executable, Path(__file__).parents[2] / "examples/chat.py", file]
    found = subprocess.run(command, input=b"a\n", capture_output=True, check=True).stdout
    assert found.startswith(b"> ") and found.endswith(b"\n> ") and len(found) > 5
