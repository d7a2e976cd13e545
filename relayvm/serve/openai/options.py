"""A request's options. Each is either honoured or refused by name."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from relayvm.errors import InputError
from relayvm.serve.limits import MAX_CHARACTERS, MAX_TEXT, MAX_TOKEN_LENGTH
from relayvm.serve.refusals import shown
from relayvm.serve.requests import parse_json

# Clients often send these with the values that ask for nothing.
_NEUTRAL: dict[str, Any] = {"n": 1, "best_of": 1, "frequency_penalty": 0, "presence_penalty": 0}
_NEUTRAL |= {"echo": False, "logit_bias": {}, "store": False, "tools": [], "tool_calls": []}
_NEUTRAL |= {"tool_choice": "none", "response_format": {"type": "text"}, "annotations": []}
_LABELS = ("user", "metadata", "safety_identifier")  # They say who asks, and change no answer.
_KINDS = {str: "a string", int: "an integer", float: "a number", bool: "true or false"}
_KINDS |= {list: "an array", dict: "an object"}


class Options:
    """The members of a JSON object, which are taken out as they are read. Null means absent."""

    def __init__(self, members: object, what: str = "the request") -> None:
        if not isinstance(members, dict):
            raise InputError(f"{what} must be a JSON object, but is {shown(members)}")
        self._what = what
        self._members = {name: value for name, value in members.items() if value is not None}

    @classmethod
    def parse(cls, body: bytes | bytearray) -> Options:
        if len(body) > MAX_TEXT:
            raise InputError(f"a request with text may have {MAX_TEXT} bytes, not {len(body)}")
        return cls(parse_json(body))

    def get(self, name: str, *kinds: type, default: Any = None) -> Any:
        value = self._members.pop(name, default)
        if value is not None and type(value) not in (*kinds, *[int] * (float in kinds)):
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise InputError(f'"{name}" of {self._what} must be {wanted}, but is {shown(value)}')
        if type(value) is int and value.bit_length() > 64:  # A later refusal would quote it all.
            raise InputError(f'"{name}" of {self._what} has over 64 bits: {shown(value)}')
        return value

    def require(self, name: str, *kinds: type) -> Any:
        if (value := self.get(name, *kinds)) is None:
            raise InputError(f'{self._what} lacks "{name}"')
        return value

    def texts(self, name: str, most: int) -> list[str]:
        """Token ids are refused, since clients make them with OpenAI's tokenizer."""
        given = self.get(name, str, list, default=[])
        texts = [given] if isinstance(given, str) else given
        if len(texts) > most or not all(isinstance(text, str) and text for text in texts):
            many = f", or an array of up to {most} of those" if most > 1 else ""
            raise InputError(f'"{name}" must be a string that is not empty{many}')
        return texts

    def refuse_others(self) -> None:
        for name, value in self._members.items():
            is_neutral = _NEUTRAL.get(name) == value or (name == "logprobs" and value is False)
            if not (is_neutral or name in _LABELS):
                raise InputError(f"{self._what} has {shown(name)}, which this server cannot honour")


def require_short(texts: Iterable[str], context: int) -> None:
    """Tokenising takes hundreds of bytes for a character, so what cannot fit is refused before."""
    length, limit = sum(map(len, texts)), min(context * MAX_TOKEN_LENGTH, MAX_CHARACTERS)
    if length > limit:
        raise InputError(f"a text has {length} characters, but this model's limit is {limit}")
