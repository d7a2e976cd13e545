"""Text to tokens and back, by the tokenizer and the chat template that a file holds."""

from __future__ import annotations

import json
import re
import secrets
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from relayvm.errors import InputError, UnsupportedError

try:
    import tokenizers
    from jinja2 import Template, TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment
except ModuleNotFoundError as error:
    raise UnsupportedError(
        f'text needs {error.name}: install relayvm with its extra "generate"'
    ) from error


class Tokenizer:
    """A caller's text stays text: what spells a special token in it does not become that token."""

    def __init__(self, packed: bytes) -> None:
        self._settings = json.loads(zlib.decompress(packed))
        self._tokenizer = tokenizers.Tokenizer.from_str(self._settings["tokenizer"])
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True

    @property
    def has_chat_template(self) -> bool:
        return bool(self._settings["chat_template"])

    def encode(self, text: str) -> list[int]:
        """The tokens of a text, with any that the model expects around one."""
        return list(self._tokenizer.encode(_checked(text)).ids)

    def encode_chat(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """The prompt for the next answer. Each message has a `role` and a `content`."""
        if not self.has_chat_template:
            raise UnsupportedError("the model has no chat template; use encode")
        if isinstance(messages, str) or not all(isinstance(x, Mapping) for x in messages):
            raise InputError('messages are a list such as [{"role": "user", "content": "Hello"}]')
        marks = self._marks
        given = marks.hidden({"add_generation_prompt": True, **variables, "messages": messages})
        try:
            text = self._template.render(self._settings["special_tokens"] | given)
        except (TemplateError, TypeError) as error:
            raise InputError(f"the chat template cannot take these messages: {error}") from error
        return marks.encode(text)

    def decode(self, tokens: Iterable[int]) -> str:
        """The text, without special tokens."""
        return str(self._tokenizer.decode(list(tokens)))

    def decode_stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yields text as soon as its characters are whole. It continues that of `after`."""
        stream = tokenizers.decoders.DecodeStream(list(after), skip_special_tokens=True)
        return filter(None, (stream.step(self._tokenizer, token) for token in tokens))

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

    @cached_property
    def _marks(self) -> _Marks:
        return _Marks(self._settings["tokenizer"])


class _Marks:
    """Tells a template's special tokens from the same characters in a message.

    Those in messages are broken by a mark while the template runs. The rest then become aliases,
    which are the only way to a special token for this copy of the tokenizer.
    """

    def __init__(self, description: str) -> None:
        self._tokenizer = tokenizer = tokenizers.Tokenizer.from_str(description)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True
        special = {n: x for n, x in tokenizer.get_added_tokens_decoder().items() if x.special}
        self._mark, secret = secrets.token_hex(16), secrets.token_hex(16)
        self._aliases = {token.content: f"<{secret}{n}>" for n, token in special.items()}
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(
                    self._aliases[x.content],
                    lstrip=x.lstrip,
                    rstrip=x.rstrip,
                    normalized=x.normalized,
                )
                for x in special.values()
            ]
        )
        self._real = {
            tokenizer.token_to_id(self._aliases[x.content]): n for n, x in special.items()
        }
        longest_first = sorted(self._aliases, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._starts = re.compile(f"(?={self._pattern.pattern})(.)", re.DOTALL)

    def hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._starts.sub(lambda first: first[1] + self._mark, _checked(value))
        if isinstance(value, Mapping):
            return {self.hidden(key): self.hidden(item) for key, item in value.items()}
        return list(map(self.hidden, value)) if isinstance(value, list | tuple) else value

    def encode(self, rendered: str) -> list[int]:
        text = self._pattern.sub(lambda found: self._aliases[found[0]], rendered)
        found = self._tokenizer.encode(text.replace(self._mark, ""), add_special_tokens=False)
        return [self._real.get(token, token) for token in found.ids]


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
