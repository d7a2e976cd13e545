"""How long texts appear at a prompt: cut short, and in colour where the prompt can show it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

from relayvm import dtypes

Language: TypeAlias = Literal["code", "diff", "plain"]

MAX_LINES, MAX_COLUMNS = 24, 200
_LAST_LINES = 4

_KEYWORDS = "def type extern let free_var fn if else match fatal ref ref_read ref_write"
_KEYWORDS += " for in while define declare"  # Those of nests and of LLVM.
_STRING = r'"(?:[^"\\\n]|\\.)*+"'

# Each group is named after the colour of what it matches.
_PATTERNS = {
    "code": re.compile(
        rf"""(?P<brightblack>/\*.*?\*/|//.*)
        | (?P<cyan>%(?:{_STRING}|\w+))
        | (?P<yellow>@(?:{_STRING}|\w+)|{_STRING})
        | \b(?P<magenta>(?:{"|".join(_KEYWORDS.split())})\b)
        | \b(?P<green>(?:Tensor|{"|".join(dtypes.ALL)})\b)
        | \b(?P<blue>(?:True|False|[0-9][\w.]*(?:(?<=e)[-+]\w+)?)\b)""",
        re.VERBOSE,
    ),
    "diff": re.compile(r"(?P<red>^-.*)|(?P<green>^\+.*)|(?P<cyan>^@@.*)", re.MULTILINE),
    "plain": re.compile(r"(?P<red>\b[0-9,]+ (?:NaN|infinite)\b)"),
}
_CODES = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
_CODES |= {"brightblack": 90}


class Displayed:
    """`str` gives the whole text, and `repr` a screenful of it, which IPython and rich colour."""

    _language: Language = "code"

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return shortened(str(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(highlighted(repr(self), self._language))

    def __rich__(self) -> Any:
        from rich.text import Text

        return Text.from_ansi(highlighted(repr(self), self._language))


def shortened(text: str) -> str:
    lines = text.rstrip("\n").split("\n")
    if len(lines) > MAX_LINES:
        first = MAX_LINES - _LAST_LINES - 1
        gap = f"... {len(lines) - first - _LAST_LINES:,} more lines, which print() shows ..."
        lines[first:-_LAST_LINES] = [gap]
    return "\n".join(x if len(x) <= MAX_COLUMNS else x[: MAX_COLUMNS - 3] + "..." for x in lines)


def coloured_parts(text: str, language: Language) -> Iterator[tuple[str, str]]:
    """`text` in pieces, each after the name of its colour, which may be empty."""
    end = 0
    for found in _PATTERNS[language].finditer(text):
        yield "", text[end : found.start()]
        yield found.lastgroup or "", found[0]
        end = found.end()
    yield "", text[end:]


def highlighted(text: str, language: Language) -> str:
    """`text` with a terminal's colour codes, unless NO_COLOR is set."""
    if os.environ.get("NO_COLOR"):
        return text
    parts = coloured_parts(text, language)
    return "".join(f"\x1b[{_CODES[colour]}m{x}\x1b[0m" if colour else x for colour, x in parts)
