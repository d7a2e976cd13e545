"""Text to tokens and back, by the tokenizer and the chat template that a file holds."""

from __future__ import annotations

import itertools
import json
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from numbers import Integral
from typing import Any, NoReturn

from relayvm._lazy import needing
from relayvm.errors import InputError, UnsupportedError

with needing("generate"):
    import tokenizers
    from jinja2 import Template, TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment

_LONG_TEXT = 1 << 14
# Transformers always defines these, and to a template an undefined variable "is not none".
_TEMPLATE_DEFAULTS = {"add_generation_prompt": True, "tools": None, "documents": None}


class Tokenizer:
    """Turns text into tokens and back. A special token's name in a text stays plain text."""

    def __init__(self, packed: bytes) -> None:
        self._settings = json.loads(zlib.decompress(packed))
        description = json.loads(self._settings["tokenizer"])
        self._marks = _Marks(description, self._settings["chat_template"] or "")
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    @property
    def has_chat_template(self) -> bool:
        return bool(self._settings["chat_template"])

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with any that the model expects around one."""
        text = _checked(text).lower() if self._settings.get("is_lowered") else _checked(text)
        return self._ids(text, add_special_tokens=True)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """The prompt for the next answer. Each message has a `role` and a `content`."""
        if not self.has_chat_template:
            raise UnsupportedError("the model has no chat template; use encode")
        if not (isinstance(messages, Sequence) and all(isinstance(x, Mapping) for x in messages)):
            raise InputError('messages are a list such as [{"role": "user", "content": "Hello"}]')
        marks = self._marks
        variables = {**_TEMPLATE_DEFAULTS, **variables, "messages": messages}
        given = {name: marks.hidden(value) for name, value in variables.items()}
        try:
            text = self._template.render(self._settings["special_tokens"] | given)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the chat template cannot take these messages: {error}") from error
        return self._ids(marks.resolved(text), add_special_tokens=False)

    def _ids(self, text: str, **how: bool) -> list[int]:
        """Only a batch lets other threads run meanwhile, but it starts threads of its own."""
        if len(text) > _LONG_TEXT:
            return list(self._tokenizer.encode_batch_fast([text], **how)[0].ids)
        return list(self._tokenizer.encode(text, **how).ids)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text, without special tokens, or ids that only pad the model's vocabulary."""
        ids = list(tokens)
        if not all(isinstance(token, Integral) and 0 <= token < 2**31 for token in ids):
            raise InputError("token ids are integers that are not negative")
        return str(self._tokenizer.decode(ids))

    def decode_stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yields text as soon as its characters are whole. It continues that of `after`."""
        pieces = map(self.decoder(after).add, itertools.chain(tokens, [None]))
        return filter(None, pieces)

    def decoder(self, after: Sequence[int] = ()) -> Decoder:
        return Decoder(self.decode, after)

    @cached_property
    def _template(self) -> Template:
        """With the settings and the functions that Transformers gives its templates."""
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
        sandbox.globals |= {"raise_exception": _refuse, "strftime_now": _now}
        # This tag only marks text for training.
        source = re.sub(
            r"(\{%-?\s*)(end)?generation(\s*-?%\})",
            lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}",
            self._settings["chat_template"],
        )
        return sandbox.from_string(source)


class Decoder:
    """A token's text depends on the one before it, so each is decoded after some that are shown."""

    def __init__(self, decode: Callable[[list[int]], str], after: Sequence[int]) -> None:
        self._decode, self._shown, self._pending = decode, list(after), list[int]()

    def add(self, token: int | None) -> str:
        """The text whose characters are now whole. None ends the text, and gives what is left."""
        self._pending += [] if token is None else [token]
        before, text = self._decode(self._shown), self._decode(self._shown + self._pending)
        piece = text[len(os.path.commonprefix([before, text])) :]  # noqa: RUF071
        if not piece or (token is not None and piece.endswith("\N{REPLACEMENT CHARACTER}")):
            return ""
        self._shown, self._pending = self._pending, []
        return piece


class _Marks:
    """Tells a template's special tokens from the same characters in a caller's text.

    The tokenizer knows them only by secret aliases. Those in messages are broken by a mark while
    the template runs, and the rest are then replaced by their aliases. Roles, and the words that
    the template may look up or compare with, get no mark.
    """

    def __init__(self, description: dict[str, Any], template: str) -> None:
        """Renames the special tokens in the tokenizer's description."""
        # A single character, such as "!" for a pad, may have no other token.
        special = [x for x in description["added_tokens"] if x["special"] and len(x["content"]) > 1]
        secret = secrets.token_hex(16)
        self._mark = str(secrets.randbits(128))  # Digits outlast a change of case.
        self._aliases = aliases = {x["content"]: f"<{secret}{x['id']}>" for x in special}
        for token in special:
            token |= {"content": aliases[token["content"]], "normalized": False}
            token["single_word"] = False  # An alias that did not match would be read as text.
        model = description["model"]
        if isinstance(words := model["vocab"], dict):
            model["vocab"] = {aliases.get(word, word): number for word, number in words.items()}
        else:
            model["vocab"] = [[aliases.get(word, word), score] for word, score in words]
        if merges := model.get("merges"):
            model["merges"] = [x for x in merges if aliases.keys().isdisjoint([*x, "".join(x)])]
        if model.get("unk_token") in aliases:
            model["unk_token"] = aliases[model["unk_token"]]
        longest_first = sorted(aliases, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._starts = re.compile(f"(?={self._pattern.pattern})(.)", re.DOTALL)
        self._beginnings = tuple({word[:end] for word in aliases for end in range(1, len(word))})
        self._words = {x for x in re.findall(r"\w+", template) if not self._pattern.search(x)}

    def hidden(self, value: Any, key: object = None) -> Any:
        """`key` is the one that the value has in its mapping."""
        if isinstance(value, str):
            if value in self._words or (key == "role" and value.isidentifier()):
                return value
            text = self._starts.sub(lambda first: first[1] + self._mark, _checked(value))
            body = text.rstrip()  # The template may trim it, and what follows may finish a token.
            return body + self._mark * body.endswith(self._beginnings) + text[len(body) :]
        if isinstance(value, Mapping):
            return {self.hidden(name): self.hidden(item, name) for name, item in value.items()}
        return list(map(self.hidden, value)) if isinstance(value, list | tuple) else value

    def resolved(self, rendered: str) -> str:
        text = self._pattern.sub(lambda found: self._aliases[found[0]], rendered)
        return text.replace(self._mark, "")


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"expected text, but got a {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode at position {error.start}") from None
    return text


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)
