"""Cutting Relay text into tokens, one at a time, and pointing at places in it."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator

from relayvm.errors import Error, ParseError
from relayvm.ir.expr import Span
from relayvm.ir.text.literals import NUMBER

MAX_NESTING = 100

STRING = r'"(?:[^"\\\n]|\\.)*+"'
_WORD = r"[^\W\d]\w*"
# TVM prints a framework's names as they are: fc.weight, input:0, onnx::Add_7, /block-1/out.
_NAME = rf"(?:{_WORD}(?:(?:[.-]|::|:(?=[0-9])|/(?![/*]))++\w+)*|{STRING})"
# A dump has a comment on each line. Those that cannot nest are passed over with the spaces.
_GAP = r"\s*+(?:/\*[^*/]*+\*/\s*+)*+"
_TOKEN = re.compile(
    rf"""{_GAP}(?:
      (?P<mark>[()\[\],:;{{}}.+*?\#]|=[=>]?|->?|[<>]=?|!=|/(?![/*]))
    | (?P<local>%{_NAME})
    | (?P<graph>%[0-9]+)
    | (?P<number>{NUMBER})
    | (?P<word>{_WORD}(?:\.{_WORD})*)
    | (?P<comment>/\*|//[^\n]*)
    | (?P<string>{STRING})
    | (?P<global>@{_NAME})
    | (?P<symbol>[$~](?:{_WORD}|{STRING}))
    | (?P<end>\Z)
    | (?P<other>.)
    )""",
    re.VERBOSE,
)
_LINE_END = re.compile(r"\r\n?")
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_METADATA = "#[metadata]"
# The ? takes a string that is never closed too, so that its line is passed only once.
_METADATA_OR_COVER = re.compile(rf"{STRING}?|//[^\n]*|/\*|{re.escape(_METADATA)}")
_ASSIGNMENT = re.compile(r"\s*=(?![=>])")
_WRONG_QUOTES = frozenset("'`\N{LEFT DOUBLE QUOTATION MARK}\N{LEFT SINGLE QUOTATION MARK}")
_EXCERPT_REACH = 60  # Characters on either side of a caret.
_LONGEST_MESSAGE = 2000  # One may quote a name or a type of any length.


class Scanner:
    """Stands on one token: its `kind` and `text`, from `start` to `end`.

    The comments before that token lie between `gap` and `start`.
    """

    def __init__(self, source: str, source_name: str) -> None:
        self.source = _LINE_END.sub("\n", source.removeprefix("\ufeff"))
        self.source_name = source_name
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", self.source))]
        self.metadata_start = self._find_metadata()
        self._limit = len(self.source) if self.metadata_start is None else self.metadata_start
        self._depth = 0
        self.kind = self.text = ""
        self.gap = self.start = self.end = 0
        self.advance()

    def advance(self) -> str:
        """Move to the next token, and return the text of the one that is left behind."""
        passed = self.text
        position = self.gap = self.end
        while True:
            found = _TOKEN.match(self.source, position, self._limit)
            assert found is not None and found.lastgroup is not None
            kind = self.kind = found.lastgroup
            self.text = found[kind]
            self.start, self.end = found.span(kind)
            if kind != "comment":
                return passed
            position = self._comment_end(self.start) if self.text == "/*" else self.end

    def jump(self, position: int) -> None:
        """Move to the first token from `position` on."""
        self.end = position
        self.advance()

    def accept(self, text: str) -> bool:
        if self.text != text:
            return False
        self.advance()
        return True

    def expect(self, text: str) -> None:
        if self.text != text:
            raise self.unexpected(f"'{text}'")
        self.advance()

    def items(self, opener: str, closer: str) -> Iterator[None]:
        """Stops before each item of a list with commas, for the caller to read it."""
        self.expect(opener)
        while self.text != closer:
            yield
            if self.text == ",":
                self.advance()
            elif self.text != closer:
                raise self.unexpected(f"',' or '{closer}'")
        self.advance()

    def name(self, what: str) -> str:
        """Read a word or a string."""
        if self.kind not in ("word", "string"):
            raise self.unexpected(what)
        return self.unquoted()

    def unquoted(self, sigil: str = "") -> str:
        """Read a token, and return what follows its sigil without any quotes."""
        text = self.text[len(sigil) :]
        try:
            name = str(json.loads(text, strict=False)) if text.startswith('"') else text
        except ValueError:
            raise self.error(r"this string has a bad escape; write a backslash as \\") from None
        self.advance()
        return name

    def at_assignment(self) -> bool:
        """Whether `=` follows this token."""
        return _ASSIGNMENT.match(self.source, self.end) is not None

    def skip_brackets(self) -> None:
        """Pass over a bracket, all that it holds, and its partner."""
        start, depth = self.start, 0
        while self.kind != "end":
            if self.text == '"':
                raise self.unexpected("a string")
            depth += (self.text in ("(", "[", "{")) - (self.text in (")", "]", "}"))
            self.advance()
            if depth == 0:
                return
        raise self.error("this bracket is never closed", start)

    def descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.error(
                f"this is nested more than {MAX_NESTING} deep; name its parts with let"
            )

    def ascend(self) -> None:
        self._depth -= 1

    @property
    def metadata(self) -> str:
        """The text after `#[metadata]`."""
        return self.source[self._limit + len(_METADATA) :]

    def span(self, position: int) -> Span:
        line = bisect_right(self._line_starts, position)
        return Span(self.source_name, line, position - self._line_starts[line - 1] + 1)

    def unexpected(self, wanted: str) -> Error:
        if self.text == '"':
            return self.error("this string is not closed on its line")
        if self.text in _WRONG_QUOTES:
            return self.error("a string is written in plain double quotes")
        if self.kind == "end":
            return self.error(f"expected {wanted}, but the text ends", self.gap)
        message = f"expected {wanted}, but found {self.text[:_EXCERPT_REACH]!r}"
        # What is missing at the end of a line is best shown there.
        is_missing_mark = wanted.startswith("'") and "\n" in self.source[self.gap : self.start]
        return self.error(message, self.gap if is_missing_mark else self.start)

    def error(
        self, message: str, position: int | None = None, kind: type[Error] = ParseError
    ) -> Error:
        """An error with the file, line and column, and a caret under the text there."""
        position = self.start if position is None else position
        return kind(f"{self.span(position)}: {_abridged(message)}\n{self._excerpt(position)}")

    def with_caret(self, message: str) -> str:
        """`message`, followed by the text at the place in this source that it names, if any."""
        place = re.search(rf"at {re.escape(self.source_name)}:([0-9]+):([0-9]+)", message)
        message = _abridged(message)
        if place is None or not 0 < int(place[1]) <= len(self._line_starts):
            return message
        position = self._line_starts[int(place[1]) - 1] + int(place[2]) - 1
        return f"{message}\n{self._excerpt(position)}"

    def _excerpt(self, position: int) -> str:
        span = self.span(position)
        before = self.source[position - min(span.column - 1, _EXCERPT_REACH) : position]
        after = self.source[position : position + _EXCERPT_REACH].partition("\n")[0]
        excerpt = "".join(c if c.isprintable() else " " for c in before + after).rstrip()
        return f"  {excerpt}\n  {' ' * len(before)}^"

    def _comment_end(self, start: int) -> int:
        depth = 0
        for edge in _COMMENT_EDGE.finditer(self.source, start):
            depth += 1 if edge[0] == "/*" else -1
            if depth == 0:
                return edge.end()
        raise self.error("this comment is never closed", start)

    def _find_metadata(self) -> int | None:
        """Where the section starts. It is read first, since the code refers to it."""
        if _METADATA not in self.source:
            return None
        position = 0
        while found := _METADATA_OR_COVER.search(self.source, position):
            if found[0] == _METADATA:
                return found.start()
            position = self._comment_end(found.start()) if found[0] == "/*" else found.end()
        return None


def _abridged(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}...{message[-half:]}"
