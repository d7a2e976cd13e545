"""What can be told about typed text before it is parsed."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from relayvm.errors import InputError, ParseError
from relayvm.ir.text.scanner import Scanner

_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_CONTINUERS = {"=", "->", "+", "-", "*", "/", "<", "<=", ">", ">=", "==", "!=", "else"}


class Outline(NamedTuple):
    """The tokens that are outside all brackets, with the outermost brackets themselves."""

    tokens: list[str]
    depth: int  # How many brackets are still open.
    is_in_comment: bool = False

    @staticmethod
    def of(text: str) -> Outline:
        tokens, depth = [], 0
        try:
            for token in _tokens(text):
                depth -= token in _CLOSERS
                tokens += [token] * (depth <= 0)
                depth += token in _OPENERS
        except ParseError:
            return Outline(tokens, depth, is_in_comment=True)
        return Outline(tokens, depth)

    @property
    def is_open(self) -> bool:
        return self.depth > 0 or self.is_in_comment

    @property
    def defines(self) -> bool:
        return bool(self.tokens) and self.tokens[0] in ("def", "type", "extern", "#")

    def after(self, keyword: str) -> list[str]:
        pairs = zip(self.tokens, self.tokens[1:], strict=False)
        return [following for token, following in pairs if token == keyword]

    @property
    def ends_in_let(self) -> bool:
        tokens = self.tokens[:-1] if self.tokens[-1:] == [";"] else self.tokens
        marks = [token for token in tokens if token in ("let", ";")]
        return marks[-1:] == ["let"]


def is_command(text: str) -> bool:
    return text.lstrip().startswith(":")


def is_unfinished(text: str) -> bool:
    """Whether more lines must follow."""
    if is_command(text):
        return False
    outline = Outline.of(text)
    tokens = outline.tokens
    if outline.is_open or not tokens:
        return outline.is_open
    heads = [n for n, token in enumerate(tokens) if token in ("def", "type", "if", "match", "else")]
    lacks_body = heads and "}" not in tokens[heads[-1] :] and "extern" not in tokens
    lacks_else = tokens.count("if") > tokens.count("else")
    return bool(lacks_body or lacks_else or tokens[-1] in _CONTINUERS)


def words(text: str) -> list[str]:
    """A command's arguments, quoted as in a shell. Spaces in square brackets separate nothing."""
    try:
        parts = shlex.split(text)
    except ValueError as error:
        raise InputError(f"the arguments cannot be read: {str(error).lower()}") from None
    found: list[str] = []
    for part in parts:
        if found and "=" in found[-1] and found[-1].count("[") > found[-1].count("]"):
            found[-1] += " " + part
        else:
            found.append(part)
    return found


def _tokens(text: str) -> Iterator[str]:
    scanner = Scanner(text, "input")
    while scanner.kind != "end":
        yield scanner.advance()
