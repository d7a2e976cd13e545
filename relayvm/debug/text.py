"""Results as text that cannot flood a screen or drive a terminal."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar, overload

from relayvm.ir.display import Displayed, Language, highlighted, shortened

_Item = TypeVar("_Item")

_LEAST_WIDTH = 20
_NOT_PLAIN = re.compile(r"[^\n -~]")


def safe(text: str) -> str:
    """`text` with its control characters spelled out, except for line breaks."""
    return _NOT_PLAIN.sub(lambda c: c[0] if c[0].isprintable() else repr(c[0])[1:-1], text)


def one_line(name: str) -> str:
    return safe(name).replace("\n", r"\n")


def matcher(pattern: str) -> Callable[[str], object]:
    """Tests whether a name holds `pattern`, in which `*` stands for anything."""
    parts = map(re.escape, pattern.split("*"))
    return re.compile("".join(f"(?>.*?{part})" for part in parts), re.DOTALL).match


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    listed = ", ".join(map(one_line, names[:most]))
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def clipped(text: str, width: int) -> str:
    """Both ends are kept, since the names in a model tend to share their beginnings."""
    start = (width - 3) // 2
    return text if len(text) <= width else f"{text[:start]}...{text[start + 3 - width :]}"


class Report(Displayed):
    """A result that reads as prose or as a table. On a terminal, a table is narrowed to fit."""

    _language: Language = "plain"

    def _table(self) -> Table | None:
        return None

    def _fitted(self, columns: int | None) -> str:
        table = self._table()
        return table._fitted(columns) if table else str(self)

    def __str__(self) -> str:
        return str(self._table() or "(none)")

    def __repr__(self) -> str:
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        return shortened(self._fitted(columns))


class Table(Report):
    """Aligned columns under an optional heading. Those at the positions `right` hold numbers."""

    def __init__(
        self, rows: Iterable[Sequence[str]], right: Container[int] = (), heading: str = ""
    ) -> None:
        self._rows = [[one_line(cell) for cell in row] for row in rows]
        self._right, self.heading = right, heading

    def _fitted(self, columns: int | None) -> str:
        widths = [max(map(len, column)) for column in zip(*self._rows, strict=True)]
        most = min(max(widths, default=0), columns or sys.maxsize)
        while columns and most > _LEAST_WIDTH and sum(min(w, most) + 2 for w in widths) > columns:
            most -= 1
        widths = [min(width, most) for width in widths]
        lines = [self.heading] if self.heading else []
        for row in self._rows:
            cells = (
                (str.rjust if position in self._right else str.ljust)(clipped(cell, width), width)
                for position, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            lines.append("  ".join(cells).rstrip())
        return "\n".join(lines) or "(none)"

    def __str__(self) -> str:
        return self._fitted(None)


class Text(Displayed, str):
    """A string that a prompt shows as its lines, and only a screenful of those."""

    def __new__(cls, text: str, language: Language = "code") -> Text:
        made = super().__new__(cls, safe(text.expandtabs()).rstrip("\n"))
        made._language = language
        return made

    def __str__(self) -> str:
        return str.__str__(self)


class Listing(Report, Sequence[_Item]):
    """A sequence that reads as a table."""

    def __init__(self, items: Iterable[_Item], layout: Callable[[Sequence[_Item]], Table]) -> None:
        self._items, self._layout = tuple(items), layout

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> Listing[_Item]: ...
    def __getitem__(self, index: int | slice) -> Any:
        found = self._items[index]
        return Listing(self._items[index], self._layout) if isinstance(index, slice) else found

    def _table(self) -> Table | None:
        return self._layout(self._items) if self._items else None


def language_of(shown: object) -> Language:
    return shown._language if isinstance(shown, Displayed) else "plain"


def show(shown: object) -> None:
    """Print a module, an expression, a type or any result whole, in colour on a terminal."""
    text = safe(str(shown)).rstrip("\n")
    print(highlighted(text, language_of(shown)) if sys.stdout.isatty() else text)
