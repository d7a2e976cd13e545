"""Results as text that cannot flood a screen or drive a terminal."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar, overload

from relayvm._text import aligned, escaped
from relayvm.ir.display import Displayed, Language, highlighted, shortened

_Item = TypeVar("_Item")


def matcher(pattern: str) -> Callable[[str], object]:
    """Tests whether a name holds `pattern`, in which `*` stands for anything."""
    parts = map(re.escape, pattern.split("*"))
    return re.compile("".join(f"(?>.*?{part})" for part in parts), re.DOTALL).match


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
        self._rows = list(rows)
        self._right, self.heading = right, heading

    def _fitted(self, columns: int | None) -> str:
        lines = [self.heading] if self.heading else []
        lines += aligned(self._rows, self._right, columns or 0)
        return "\n".join(lines) or "(none)"

    def __str__(self) -> str:
        return self._fitted(None)


class Text(Displayed, str):
    """A string that a prompt shows as its lines, and only a screenful of those."""

    def __new__(cls, text: str, language: Language = "code") -> Text:
        made = super().__new__(cls, escaped(text.expandtabs()).rstrip("\n"))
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
    text = escaped(str(shown)).rstrip("\n")
    print(highlighted(text, language_of(shown)) if sys.stdout.isatty() else text)
